/* From queued items to packets: as many frames as fit in each, within the windows. */
#ifndef VERVE_TRANSPORT_TRANSMIT_H
#define VERVE_TRANSPORT_TRANSMIT_H

#include "transport/recovery.h"

/* Sends a bare acknowledgement in the middle of a batch, if the link has room. */
void transmit_ack(struct session *session);

static inline bool transmit_has_room(const struct session *session)
{
    return session->link->packet && !session->path->full;
}

/* Whether the congestion window lets a full packet go now; if not, it wakes the session later. */
bool transmit_window_open(struct session *session);

/* Accounts for a packet that the window admitted, and returns its flags. */
uint8_t transmit_charge(struct session *session, bool is_last);

/* Writes the header of link->packet, which will be `len` bytes long. */
void transmit_seal(struct session *session, void *packet, size_t len, uint8_t flags);

/* Builds the dirty session's next packet, if it needs no thought, and returns its length; else 0.
 * Takes the session off the dirty stack, whose top it is, if that was all it had to say. */
size_t transmit_plainly(struct engine *engine, struct session *session, struct link *link,
                        bool reliable, int64_t now);

/* engine_flush for an engine with one link. Inline, so that the link's own functions can be too. */
static ALWAYS_INLINE void transmit_all_on(struct engine *engine, struct link *link, bool reliable,
                                          void (*send)(struct link *, struct path *, size_t),
                                          void (*flush)(struct link *), int64_t now)
{
    for (struct session *session = engine->dirty; session; session = engine->dirty) {
        size_t len = transmit_plainly(engine, session, link, reliable, now);
        if (unlikely(!len)) {
            engine_flush(engine, now);
            return;
        }
        send(link, session->path, len);
        if (reliable)
            items_all_delivered(engine, session);
    }
    flush(link);
}

#endif
