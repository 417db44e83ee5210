/* Preloaded into iproute2's dcb or the real verve-roce, this puts the simulated interface behind
 * libmnl, and records each message that writes. */
#include "link.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <string.h>

static struct nlmsghdr answer[1024];
static size_t answer_len;

ssize_t mnl_socket_sendto(const struct mnl_socket *nl, const void *req, size_t siz)
{
    static char hex[16384];
    const struct nlmsghdr *header = req;
    const unsigned char *payload = mnl_nlmsg_get_payload(header);
    (void)nl;
    for (size_t i = 0; i < mnl_nlmsg_get_payload_len(header) && 2 * i + 2 < sizeof(hex); i++)
        snprintf(hex + 2 * i, 3, "%02x", payload[i]);
    if (header->nlmsg_type == RTM_SETDCB)
        sim_log("message length %u flags %u %s", header->nlmsg_len, header->nlmsg_flags, hex);
    answer_len = sim_dcb_answer(header, answer);
    return (ssize_t)siz;
}

ssize_t mnl_socket_recvfrom(const struct mnl_socket *nl, void *buf, size_t siz)
{
    (void)nl;
    size_t len = answer_len < siz ? answer_len : siz;
    memcpy(buf, answer, len);
    answer_len = 0;
    return (ssize_t)len;
}
