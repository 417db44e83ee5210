#include "transport/packet/send.h"

#include "transport/packet/rtt.h"

bool send_window_open(struct path_state *path)
{
    struct congestion *congestion = &path->congestion;
    int64_t now = path->scheduler->now;
    if (path->reliable)
        return true;
    if (path_in_flight(path) >= congestion_window(congestion)) {
        if (!path->blocked)
            path_wake_by(path, path->last_sent_at + rtt_pto(path));
        path->blocked = path->cwnd_limited = true;
        path->is_calm = false;
        return false;
    }
    if (congestion_paced(congestion) && now < congestion_next_send(congestion)) {
        path->paced = true;
        path_wake_by(path, congestion_next_send(congestion));
        return false;
    }
    return true;
}

/* The sender sets the pace of acknowledgements: two a window, and no more than it needs. */
uint8_t send_charge(struct path_state *path, bool is_last)
{
    if (path->reliable)
        return PACKET_NUMBERED;
    uint32_t window = congestion_window(&path->congestion);
    path->cwnd_limited = true;
    path->is_calm = false;
    congestion_pace(&path->congestion, path->scheduler->now, MIN(path->rtt, path->rtt_latest));
    /* The first packet is timed before those behind it, here or elsewhere, have built a queue. */
    bool is_first = !path->congestion.base_delay && path_in_flight(path) <= 1;
    if (++path->since_ack_now < MIN(window / 2, ACK_EVERY) && !is_last && !is_first)
        return PACKET_NUMBERED;
    path->since_ack_now = 0;
    return PACKET_NUMBERED | PACKET_ACK_NOW;
}

void send_track(struct path_state *path, struct frame *frame)
{
    if (path->local || !frame->ops->lost) {
        frame->state = FRAME_IDLE;
        frame->sent_before = true;
        frame->ops->acked(path, frame);
        return;
    }
    frame->state = FRAME_TRACKED;
    frame->number = path->header.number - 1;
    frame->sent_at = path->scheduler->now;
    list_append(&path->sent, &frame->link);
    path->is_calm = false;
    path_wake_by(path, frame->sent_at + rtt_pto(path));
}

void send_stamp(struct path_state *path, void *packet, size_t len, uint8_t flags)
{
    int64_t now = path->scheduler->now;
    struct packet_header *header = packet;
    send_write_header(path, packet, len, path->header.number, path->local);
    if (flags & PACKET_NUMBERED)
        path->last_sent_at = now;
    if (path->local)
        return;
    header->connection_id |= ID_WHOLE_HEADER;
    header->sack_bitmap = path->header.sack_bitmap;
    header->ack_delay = 0;
    header->ce_count = path->sent_ce_count = path->header.ce_count;
    path->header.number -= !(flags & PACKET_NUMBERED);
    header->flags = flags;
    uint64_t delay = ((uint64_t)(now - path->received_at) >> ACK_DELAY_SHIFT) + 1;
    if (path->unacknowledged && delay <= UINT16_MAX) {
        header->ack_delay = (uint16_t)delay;
        header->flags |= path->received_promptly ? PACKET_TIMED : 0;
    }
    path->unacknowledged = 0;
    path->ack_due = false;
    if (flags & PACKET_ACK_NOW)
        path->ack_now_number = header->number;
    if (flags & PACKET_ACK_NOW && !path->timed_at) {
        path->timed_number = header->number;
        path->timed_at = now;
    }
}

static void begin_probe(struct path_state *path)
{
    path->probe_next = false;
    path->probe_number = path->header.number;
    path->timed_at = 0;
    path_count(path, VERVE_PROBES, 1);
}

void send_queued(struct path_state *path, uint8_t flags)
{
    struct link *link = path->link;
    char *packet = link->packet;
    struct frame *first = path->queue;
    struct frame **queue_end = path->queue_end;
    bool took_all;
    size_t len = send_fill(path, packet, path_header_size(path), path->local, false, &took_all);
    len += rtt_write_frame(path, packet + len, path->mtu - len);

    struct list with_ops;
    list_init(&with_ops);
    for (struct frame *frame = first, *next; frame; frame = next) {
        next = &frame->next == queue_end || (!took_all && frame->next == path->queue) ? NULL
                                                                                      : frame->next;
        if (frame->ops) {
            flags |= frame->ops->lost ? PACKET_ACK_SOON : 0;
            list_append(&with_ops, &frame->link);
        }
    }
    if (path->probe_next) { /* its frames draw an answer, which acknowledges it if numbered */
        begin_probe(path);
        flags |= path->reliable ? PACKET_ACK_SOON : 0;
    }
    send_stamp(path, packet, len, flags);
    link->ops->send(link, path->link_path, len);
    while (!list_empty(&with_ops)) {
        struct frame *frame = frame_of(with_ops.next);
        list_unlink(&frame->link);
        send_track(path, frame);
    }
}

bool send_on_rail(struct path_state *path, struct link *link, struct path *link_path,
                  const struct frame_header *probe)
{
    struct packet_header *header = link->packet;
    size_t len = sizeof(*header) + sizeof(*probe);
    if (!header || link_path->full)
        return false;
    *header = (struct packet_header){
        .connection_id = path->header.connection_id | ID_WHOLE_HEADER,
        .flags = PACKET_RAIL,
    };
    memcpy(header + 1, probe, sizeof(*probe));
    path_count(path, VERVE_PACKETS_SENT, 1);
    path_count(path, VERVE_BYTES_SENT, len);
    link->ops->send(link, link_path, len);
    scheduler_defer(path->scheduler); /* for the flush */
    return true;
}

void send_ack(struct path_state *path)
{
    send_stamp(path, path->link->packet, sizeof(struct packet_header), 0);
    path->link->ops->send(path->link, path->link_path, sizeof(struct packet_header));
}

static void send_ping_or_echo(struct path_state *path)
{
    char *packet = path->link->packet;
    size_t len = path_header_size(path);
    uint8_t flags = PACKET_NUMBERED;
    if (path->ping_due) {
        struct frame_header ping = {.type = FRAME_PING, .code = path->ping_due};
        memcpy(packet + len, &ping, sizeof(ping));
        len += sizeof(ping);
        begin_probe(path);
        flags |= PACKET_ACK_NOW;
        path->since_ack_now = 0;
        path->ping_due = 0;
        if (!path->local && (path->blocked || !list_empty(&path->sent))) {
            path->cwnd_limited = true;
            path_wake_by(path, path->scheduler->now + rtt_pto(path));
        }
    }
    len += rtt_write_frame(path, packet + len, path->mtu - len);
    send_stamp(path, packet, len, flags);
    path->link->ops->send(path->link, path->link_path, len);
}

bool send_due(struct path_state *path)
{
    bool echo_due = path->timestamp_at && path->scheduler->now >= path->timestamp_at + ACK_DELAY;
    if (path->probe_next) /* the frames that were to be the probe have not gone */
        path->ping_due |= PING_ASK;
    if (path->blocked && !path_awaits_ack_now(path))
        path->ping_due |= PING_ASK;
    if (!path->ping_due && !echo_due && !path->ack_due)
        return true;
    if (!send_has_room(path))
        return false;
    if (path->ping_due || echo_due)
        send_ping_or_echo(path);
    else
        send_ack(path);
    return true;
}

/* It stays below the window, so that the packet that fills that can ask for an acknowledgement. */
void send_renew_credit(struct path_state *path)
{
    if (!path->link || path_has_queued(path) || path->dirty || path->unacknowledged ||
        path->ping_due || path->timestamp_wanted || path->timestamp_at ||
        congestion_paced(&path->congestion) || (path->header.sack_bitmap && !path->reliable) ||
        path->sent_ce_count != path->header.ce_count)
        path->send_credit = 0;
    else
        path->send_credit = path->reliable ? 1 : congestion_window(&path->congestion);
}
