/*
 * The send buffers that all paths share. One comes back with its path's next signalled send. While
 * there are plenty, that is left to come in its turn, so an idle path may hoard a few. When they
 * run short every list ends signalled, and hoarders send an empty packet, which their peers drop.
 */
#ifndef VERVE_VERBS_RC_SLOTS_H
#define VERVE_VERBS_RC_SLOTS_H

#include "verbs/rc/rc.h"

/* One buffer is kept back for each path, as far as they go, since a stalled one cannot be recalled.
 */
static ALWAYS_INLINE bool rc_holds_its_share(const struct rc_link *rc, const struct rc_queue *queue)
{
    uint32_t paths = atomic_load_explicit(&rc->deep_paths, memory_order_relaxed);
    return queue->held_count * RC_SHARE_DIVISOR + MIN(paths, rc->most_kept_back) >=
           rc->unheld_count;
}

/* Whether no signalled send has followed the last that took a buffer. It holds one. */
static ALWAYS_INLINE bool rc_has_unsignalled_tail(const struct rc_queue *queue)
{
    return (int32_t)(queue->last_held->number - queue->last_signalled) > 0;
}

/* For rc->plenty. */
#define RC_PLENTY      32
#define RC_NO_HOARDING UINT16_MAX

void rc_note_hoarder(struct rc_link *rc, struct rc_queue *queue);

/* For a path that has just taken a buffer, when few are free. Its list must end signalled. */
void rc_note_shortage(struct rc_link *rc, struct rc_queue *queue);

/* The queue holds the buffer behind link->packet for its latest send, and that moves on. */
static ALWAYS_INLINE void rc_hold_slot(struct rc_link *rc, struct rc_queue *queue)
{
    struct rc_slot *slot = rc->building;
    rc->building = slot->next;
    rc->base.link.packet = likely(slot->next) ? slot->next->packet : NULL;
    slot->number = queue->sent;
    if (likely(queue->held_count++)) {
        queue->last_held->next = slot;
    } else {
        queue->first_held = slot;
        queue->last_signalled = queue->confirmed;
    }
    queue->last_held = slot;
    uint32_t paths = atomic_load_explicit(&rc->deep_paths, memory_order_relaxed);
    if (unlikely(queue->held_count * RC_SHARE_DIVISOR + paths + rc->plenty >= --rc->unheld_count))
        rc_note_shortage(rc, queue);
    else if (unlikely(!queue->may_hoard))
        rc_note_hoarder(rc, queue);
}

/* Takes back the buffers of the sends up to queue->confirmed. The warmest are used first. */
static ALWAYS_INLINE void rc_release_slots(struct rc_link *rc, struct rc_queue *queue)
{
    if (!queue->held_count)
        return;
    struct rc_slot *first = queue->first_held;
    struct rc_slot *last = queue->last_held;
    uint32_t count = queue->held_count;
    if ((int32_t)(queue->confirmed - last->number) < 0) {
        count = 0;
        for (struct rc_slot *slot = first; (int32_t)(queue->confirmed - slot->number) >= 0;
             count++) {
            last = slot;
            queue->first_held = slot = slot->next;
        }
        if (!count)
            return;
    }
    queue->held_count -= (uint16_t)count;
    rc->unheld_count += count;
    struct rc_slot **free = likely(rc->building) ? &rc->building->next : &rc->building;
    last->next = *free;
    *free = first;
    rc->base.link.packet = rc->building->packet;
}

/* Whether it must wait for buffers to come back, which only a signalled send brings about. */
static ALWAYS_INLINE bool rc_awaits_slots(const struct rc_link *rc, const struct rc_queue *queue)
{
    return unlikely(queue->held_count) && !rc_has_unsignalled_tail(queue) &&
           rc_holds_its_share(rc, queue);
}

#endif
