/* A part as a run of packets. The functions that take a frame return false if it is malformed. */
#ifndef VERVE_TRANSPORT_FRAGMENTS_H
#define VERVE_TRANSPORT_FRAGMENTS_H

#include "transport/transfer.h"

/* Queues the fragments that may go unasked. */
void fragments_start_sending(struct part *part);

/* Sends one burst. Returns whether only the link's room, or fairness, stopped it. */
bool fragments_send(struct session *session);

bool fragments_on_go(struct session *session, const struct frame *frame);

/* For an item that is out of session->items. */
void fragment_delivered(struct session *session, struct item *item);
void fragment_lost(struct item *item);

/* Drops those in flight or lost. */
void fragments_forget(struct part *part);

/* Gets ready to receive, and asks for what does not come unasked: all of it if `from_start`. */
void fragments_pull(struct part *part, bool from_start);

/* Whether it overtook the head of its message. */
bool fragment_is_early(const struct session *session, const struct frame *frame);
bool fragment_receive(struct session *session, const struct frame *frame);

#endif
