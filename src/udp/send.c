/* Queues packets as runs, each of which crosses the kernel as one datagram (UDP_SEGMENT). */
#include "udp/internal.h"

#include <errno.h>
#include <netinet/udp.h>
#include <string.h>

#define RUN_BYTES_MAX 65000 /* leaves room for the headers in an IP datagram */

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t len)
{
    struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(len), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(header), data, len);
    message->msg_controllen += CMSG_SPACE(len);
}

static void add_class_and_source(struct msghdr *message, const struct udp_path *path)
{
    int tos = path->tos;
    int hop_limit = path->hop_limit;
    if (path->peer.any.sa_family == AF_INET) {
        struct in_pktinfo source = {.ipi_spec_dst.s_addr = path->source.s6_addr32[3]};
        add_control(message, IPPROTO_IP, IP_TOS, &tos, sizeof(tos));
        add_control(message, IPPROTO_IP, IP_TTL, &hop_limit, sizeof(hop_limit));
        add_control(message, IPPROTO_IP, IP_PKTINFO, &source, sizeof(source));
    } else {
        struct in6_pktinfo source = {path->source, path->peer.v6.sin6_scope_id};
        add_control(message, IPPROTO_IPV6, IPV6_TCLASS, &tos, sizeof(tos));
        add_control(message, IPPROTO_IPV6, IPV6_HOPLIMIT, &hop_limit, sizeof(hop_limit));
        add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof(source));
    }
}

static void describe_run(struct udp_sender *sender, uint32_t index)
{
    const struct udp_run *run = &sender->runs[index];
    struct msghdr *message = &sender->messages[index].msg_hdr;
    *message = (struct msghdr){
        .msg_name = &run->path->peer,
        .msg_namelen = run->path->peer_len,
        .msg_iov = &sender->vectors[run->first_vector],
        .msg_iovlen = run->vectors,
        .msg_control = sender->control[index],
    };
    if (!run->path->uses_defaults)
        add_class_and_source(message, run->path);
    if (run->bytes > run->segment) {
        uint16_t segment = (uint16_t)run->segment;
        add_control(message, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
    }
}

/* The run is lost, like any packet. Only errors that would repeat for ever need more. */
static COLD void note_send_error(struct udp_link *udp, const struct udp_run *run)
{
    if (errno == EIO && run->bytes > run->segment) /* the route cannot segment: IPsec, say */
        udp->sender.can_segment = false;
    else if (errno == EMSGSIZE || errno == EINVAL)
        udp_path_check_mtu(udp, run->path);
}

static NOINLINE void transmit_runs(struct udp_link *udp)
{
    struct udp_sender *sender = &udp->sender;
    for (uint32_t i = 0; i < sender->run_count; i++)
        describe_run(sender, i);
    for (uint32_t done = 0; done < sender->run_count;) {
        int sent = sendmmsg(udp->link.fd, &sender->messages[done], sender->run_count - done, 0);
        if (likely(sent > 0))
            done += (uint32_t)sent;
        else
            note_send_error(udp, &sender->runs[done++]);
    }
}

void udp_transmit(struct udp_link *udp)
{
    struct udp_sender *sender = &udp->sender;
    const struct udp_run *run = &sender->runs[0];
    if (sender->vector_count == 1 && run->path->uses_defaults) {
        if (unlikely(sendto(udp->link.fd, sender->vectors[0].iov_base, run->bytes, 0,
                            &run->path->peer.any, run->path->peer_len) < 0))
            note_send_error(udp, run);
    } else if (sender->vector_count) {
        transmit_runs(udp);
    }
    sender->packet_count = 0;
    sender->run_count = 0;
    sender->vector_count = 0;
}

static ALWAYS_INLINE struct udp_run *run_for(struct udp_sender *sender, struct udp_path *path,
                                             uint32_t len)
{
    if (sender->run_count && sender->can_segment) {
        struct udp_run *last = &sender->runs[sender->run_count - 1];
        if (last->path == path && len && len <= last->segment && last->bytes % last->segment == 0 &&
            last->bytes + len <= RUN_BYTES_MAX)
            return last;
    }
    struct udp_run *run = &sender->runs[sender->run_count++];
    *run = (struct udp_run){.path = path, .segment = len, .first_vector = sender->vector_count};
    return run;
}

static ALWAYS_INLINE void queue(struct udp_link *udp, struct udp_path *path, size_t len,
                                const struct sge *payload)
{
    if (unlikely(path->failed))
        return;
    struct udp_sender *sender = &udp->sender;
    uint32_t total = (uint32_t)len + (payload ? payload->len : 0);
    struct udp_run *run = run_for(sender, path, total);
    run->bytes += total;
    run->vectors += payload ? 2 : 1;
    sender->vectors[sender->vector_count++] = (struct iovec){udp->link.packet, len};
    if (payload)
        sender->vectors[sender->vector_count++] = (struct iovec){payload->base, payload->len};

    sender->slot = (sender->slot + 1) % UDP_SEND_SLOTS;
    udp->link.packet = sender->slots + (size_t)sender->slot * UDP_SLOT_SIZE;
    if (++sender->packet_count == UDP_SEND_SLOTS)
        udp_transmit(udp);
}

void udp_send(struct link *link, struct path *path, size_t len)
{
    queue(udp_link_of(link), udp_path_of(path), len, NULL);
}

void udp_send_from(struct link *link, struct path *path, size_t len, const struct sge *payload)
{
    link->posted++;
    queue(udp_link_of(link), udp_path_of(path), len, payload);
}

void udp_flush(struct link *link)
{
    udp_transmit(udp_link_of(link));
    link->completed = link->posted;
}
