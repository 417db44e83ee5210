/*
 * Sends what the dirty paths have queued. A path with send credit needs only its packet built, in a
 * loop that is inlined with the link's own functions. Any other joins the backlog, where each is
 * looked at in turn.
 */
#ifndef VERVE_TRANSPORT_ENGINE_TRANSMIT_H
#define VERVE_TRANSPORT_ENGINE_TRANSMIT_H

#include "transport/engine/engine_state.h"
#include "transport/packet/send.h"

/* Packets after which the loop receives again, so that the answers to a burst overflow no ring. */
#define TRANSMIT_BUDGET 64

typedef void link_send(struct link *link, struct path *path, size_t len);

/* Moves the top of the dirty stack to the backlog. */
void transmit_later(struct scheduler *scheduler);

/* Sends one packet for the top of the dirty stack, which is `path` and uses `link`. Returns false
 * if the path joined the backlog instead. */
static ALWAYS_INLINE bool transmit_top(struct scheduler *scheduler, struct path_state *path,
                                       struct link *link, bool reliable, bool wide, link_send *send)
{
    char *packet = link->packet;
    uint32_t number = path->header.number;
    if (unlikely(!send_has_credit(path, reliable) || !packet)) {
        transmit_later(scheduler);
        return false;
    }
    bool took_all;
    size_t len = send_fill(path, packet, short_header_size(reliable), reliable, wide, &took_all);
    if (likely(took_all)) {
        scheduler->dirty = path->next_dirty;
        path->dirty = false;
    }
    send_write_header(path, packet, len, number, reliable);
    send(link, path->link_path, len);
    return true;
}

/* For a link that has short packets built in the NIC's ring. They may be aligned to only 4 bytes.
 */
typedef char *link_reserve(struct link *link, struct path *path, size_t len);
typedef void link_commit(struct link *link, struct path *path, const char *packet, size_t len);

/* The same on such a link, whose `commit` may be NULL. A lone frame's length is known in advance.
 */
static ALWAYS_INLINE void transmit_in_place(struct scheduler *scheduler, struct path_state *path,
                                            struct link *link, bool reliable, link_reserve *reserve,
                                            link_commit *commit, link_send *send)
{
    if (unlikely(!send_has_credit(path, reliable))) {
        transmit_later(scheduler);
        return;
    }
    struct frame *frame = path->queue;
    struct path *link_path = path->link_path;
    uint32_t number = path->header.number;
    size_t len = frame_span(short_header_size(reliable) + frame->header.len);
    char *packet = likely(path->queue_end == &frame->next) ? reserve(link, link_path, len) : NULL;
    if (unlikely(!packet)) {
        transmit_top(scheduler, path, link, reliable, true, send);
        return;
    }
    send_frame(frame, packet, short_header_size(reliable), number, reliable, true);
    path->queue_end = &path->queue;
    scheduler->dirty = path->next_dirty;
    path->dirty = false;
    send_write_header(path, packet, len, number, reliable);
    if (commit)
        commit(link, link_path, packet, len);
}

/* Empties the dirty stack, on any links, with up to `budget` packets; and flushes the links. */
void engine_transmit(struct engine *engine, int budget);

/* The same, and as many again from the backlog. The time has just been set. */
void engine_flush(struct engine *engine, int budget);

#endif
