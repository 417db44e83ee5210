/*
 * Acknowledgements and loss. A packet is lost only when a later one is acknowledged. A timeout
 * sends a small probe, never data, so a peer that is merely slow causes no retransmission.
 */
#ifndef VERVE_TRANSPORT_RECOVERY_H
#define VERVE_TRANSPORT_RECOVERY_H

#include "transport/request.h"

/* Packets after which an acknowledgement leaves at once. Half of ACK_BITS, so that the next one
 * covers for it if it is lost. */
#define ACK_EVERY 16

/* ns; how long an acknowledgement waits for traffic to ride on. */
#define ACK_DELAY MILLISECOND

void recovery_start(struct session *session, const struct session_terms *terms);

/* Sends what is due, and returns when to look again. */
int64_t recovery_check(struct session *session);

/* A reliable link has no acknowledgements to time, so while calls flow a probe is timed instead. */
void recovery_sample_reliable(struct session *session);
void recovery_set_timer_span(struct session *session);

/* ns without an acknowledgement before a probe, if the peer was asked to answer at once. */
int64_t recovery_timeout(const struct session *session);

/* Packets of fragments or large frames that may be in flight. */
uint32_t recovery_allowance(const struct session *session);
void recovery_update_free_run(struct session *session);

void recovery_on_probe(struct session *session, const struct frame *frame);
void recovery_on_ack(struct session *session, const struct packet_header *header);

/* The item is out of session->items. */
void item_delivered_slowly(struct session *session, struct item *item);

static ALWAYS_INLINE void item_delivered(struct engine *engine, struct session *session,
                                         struct item *item)
{
    item->link.prev = NULL;
    if (item->kind == ITEM_PLAIN_REPLY)
        request_recycle(engine, session, container_of(item, struct verve_request, item));
    else if (unlikely(item->kind != ITEM_CALL))
        item_delivered_slowly(session, item);
}

/* Everything sent so far has arrived, or on a reliable link will. */
static ALWAYS_INLINE void items_all_delivered(struct engine *engine, struct session *session)
{
    struct list *node = session->items.next;
    struct list *unsent = session->last_sent->next;
    session->items.next = unsent;
    unsent->prev = &session->items;
    session->last_sent = &session->items;
    while (node != unsent) {
        struct item *item = item_of(node);
        node = node->next;
        item_delivered(engine, session, item);
    }
}

#endif
