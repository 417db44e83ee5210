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

/* Sends one packet for the top of the dirty stack, which is `path` and uses `link`. */
static ALWAYS_INLINE void transmit_top(struct scheduler *scheduler, struct path_state *path,
                                       struct link *link, bool reliable, link_send *send)
{
    char *packet = link->packet;
    uint32_t number = path->header.number;
    if (unlikely(!send_has_credit(path, reliable) || !packet)) {
        transmit_later(scheduler);
        return;
    }
    bool took_all;
    size_t len = send_fill(path, packet, reliable, &took_all);
    if (likely(took_all)) {
        scheduler->dirty = path->next_dirty;
        path->dirty = false;
    }
    send_write_header(path, packet, len, number, reliable);
    send(link, path->link_path, len);
}

/* Empties the dirty stack, on any links, with up to `budget` packets; and flushes the links. */
void engine_transmit(struct engine *engine, int budget);

/* The same, and as many again from the backlog. The time has just been set. */
void engine_flush(struct engine *engine, int budget);

#endif
