/* What the parts of the UDP link share. */
#ifndef VERVE_UDP_INTERNAL_H
#define VERVE_UDP_INTERNAL_H

#include "base/compiler.h"
#include "base/list.h"
#include "udp/udp.h"

#include <pthread.h>
#include <stdalign.h>
#include <sys/socket.h>

#define UDP_SEND_SLOTS 64 /* also the most segments that every kernel takes in one datagram */
#define UDP_SLOT_SIZE  (LINK_MTU_MAX + CACHE_LINE)

/* With UDP_GRO the kernel may hand over a whole run of packets as one datagram. */
#define UDP_RECEIVE_BUFFERS LINK_BATCH
#define UDP_DATAGRAM_MAX    (64 * KIB)
#define UDP_BUFFER_SIZE     (UDP_DATAGRAM_MAX + CACHE_LINE)

/* Bytes of ancillary data: class, hop limit, source address and segment size. */
#define UDP_CONTROL_SIZE (3 * CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct in6_pktinfo)))

union ip_endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct udp_path {
    struct path path;
    union ip_endpoint peer;
    socklen_t peer_len;
    bool
        uses_defaults; /* the socket's defaults and the route's source suit it: no ancillary data */
    bool failed;
    uint8_t tos, hop_limit;
    struct in6_addr source;
    struct list unreported; /* on the link's list, from failing until the upcall */
};

/* Packets of one path that leave as one datagram; all but the last are `segment` bytes long. */
struct udp_run {
    struct udp_path *path;
    uint32_t segment, bytes;
    uint32_t first_vector, vectors;
};

struct udp_sender {
    char *slots;
    uint32_t slot; /* where link->packet is */
    uint32_t packet_count, run_count, vector_count;
    bool can_segment;
    struct udp_run runs[UDP_SEND_SLOTS];
    struct iovec vectors[2 * UDP_SEND_SLOTS];
    struct mmsghdr messages[UDP_SEND_SLOTS];
    alignas(struct cmsghdr) char control[UDP_SEND_SLOTS][UDP_CONTROL_SIZE];
};

struct udp_receiver {
    uint32_t next, count; /* messages[next] up to messages[count] are not yet wholly delivered */
    uint32_t offset;      /* bytes of messages[next] that are */
    bool busy;            /* the last read found something */
    struct mmsghdr messages[UDP_RECEIVE_BUFFERS];
    struct iovec vectors[UDP_RECEIVE_BUFFERS];
    alignas(struct cmsghdr) char control[UDP_RECEIVE_BUFFERS][UDP_CONTROL_SIZE];
    alignas(8) char realigned[LINK_MTU_MAX + LINK_SLACK];
};

struct udp_link {
    struct link link;
    struct link_upcalls upcalls;
    void *arg;
    struct list unreported; /* of udp_path */
    struct udp_sender sender;
    struct udp_receiver receiver;
    struct pages pages;
    bool has_ipv6;
    uint16_t port; /* network order */

    /* The first path makes its class the socket's default, for good. */
    pthread_mutex_t class_lock;
    bool class_set;
    uint8_t tos, hop_limit;
};

static inline struct udp_link *udp_link_of(struct link *link)
{
    return container_of(link, struct udp_link, link);
}

static inline struct udp_path *udp_path_of(struct path *path)
{
    return container_of(path, struct udp_path, path);
}

static inline int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

void udp_send(struct link *link, struct path *path, size_t len);
void udp_send_from(struct link *link, struct path *path, size_t len, const struct sge *payload);
void udp_flush(struct link *link);
void udp_transmit(struct udp_link *udp);

void udp_receiver_init(struct udp_receiver *receiver, char *buffers);
int udp_poll(struct link *link);

int udp_path_open(struct link *link, const struct path_options *options, struct path **path,
                  struct link_address *local);
int udp_path_connect(struct link *link, struct path *path, const struct link_address *remote);
void udp_path_free(struct udp_path *path);

/* Fails the path if its route no longer carries its MTU, so that reconnecting negotiates a new one.
 */
COLD void udp_path_check_mtu(struct udp_link *udp, struct udp_path *path);
COLD int udp_report_failures(struct udp_link *udp);

#endif
