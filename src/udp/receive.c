/* Reads datagrams, and splits those that the kernel coalesced (UDP_GRO) into packets again. */
#include "udp/internal.h"

#include <netinet/ip.h>
#include <netinet/udp.h>
#include <string.h>

struct arrival {
    uint32_t segment; /* bytes in each packet but the last */
    bool marked;
};

void udp_receiver_init(struct udp_receiver *receiver, char *buffers)
{
    for (size_t i = 0; i < UDP_RECEIVE_BUFFERS; i++) {
        receiver->vectors[i].iov_base = buffers + i * UDP_BUFFER_SIZE;
        receiver->vectors[i].iov_len = UDP_DATAGRAM_MAX;
        receiver->messages[i].msg_hdr = (struct msghdr){
            .msg_iov = &receiver->vectors[i],
            .msg_iovlen = 1,
            .msg_control = receiver->control[i],
            .msg_controllen = UDP_CONTROL_SIZE,
        };
    }
}

/* recvmmsg always tries for a second datagram, which would delay one that comes alone. */
static void read_socket(int fd, struct udp_receiver *receiver)
{
    int count;
    if (receiver->busy) {
        count = recvmmsg(fd, receiver->messages, UDP_RECEIVE_BUFFERS, 0, NULL);
    } else {
        ssize_t len = recvmsg(fd, &receiver->messages[0].msg_hdr, 0);
        receiver->messages[0].msg_len = (unsigned)len;
        count = len >= 0;
    }
    receiver->busy = count > 0;
    receiver->next = 0;
    receiver->count = MAX(count, 0);
}

static int control_value(const struct cmsghdr *header)
{
    int value;
    memcpy(&value, CMSG_DATA(header), sizeof(value));
    return value;
}

static struct arrival read_control(struct mmsghdr *message)
{
    struct arrival arrival = {.segment = message->msg_len};
    for (struct cmsghdr *header = CMSG_FIRSTHDR(&message->msg_hdr); header;
         header = CMSG_NXTHDR(&message->msg_hdr, header)) {
        if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_TOS)
            arrival.marked = IPTOS_ECN(*CMSG_DATA(header)) == IPTOS_ECN_CE;
        else if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_TCLASS)
            arrival.marked = IPTOS_ECN(control_value(header)) == IPTOS_ECN_CE;
        else if (header->cmsg_level == IPPROTO_UDP && header->cmsg_type == UDP_GRO)
            arrival.segment = (uint32_t)control_value(header);
    }
    return arrival;
}

/* Delivers up to `budget` packets of the next datagram, and returns how many. */
static int deliver(struct udp_link *udp, int budget)
{
    struct udp_receiver *receiver = &udp->receiver;
    struct mmsghdr *message = &receiver->messages[receiver->next];
    struct arrival arrival = read_control(message);
    int count = 0;
    do {
        const char *data = (char *)receiver->vectors[receiver->next].iov_base + receiver->offset;
        uint32_t len = MIN(arrival.segment, message->msg_len - receiver->offset);
        if (likely(len <= LINK_MTU_MAX)) {
            if (unlikely(receiver->offset % 8))
                data = memcpy(receiver->realigned, data, len);
            udp->upcalls.packet(udp->arg, data, len, arrival.marked);
        }
        receiver->offset += len;
    } while (++count < budget && receiver->offset < message->msg_len);

    if (receiver->offset == message->msg_len) {
        message->msg_hdr.msg_controllen = UDP_CONTROL_SIZE;
        receiver->offset = 0;
        receiver->next++;
    }
    return count;
}

int udp_poll(struct link *link)
{
    struct udp_link *udp = udp_link_of(link);
    struct udp_receiver *receiver = &udp->receiver;
    if (receiver->next == receiver->count)
        read_socket(link->fd, receiver);
    int count = 0;
    while (receiver->next < receiver->count && count < LINK_BATCH)
        count += deliver(udp, LINK_BATCH - count);
    if (unlikely(!list_empty(&udp->unreported)))
        count += udp_report_failures(udp);
    return count;
}
