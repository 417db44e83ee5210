#include "verbs/rc/slots.h"

/* Sends in a shortage, after which idle paths are asked for their buffers. So empty packets stay a
 * small part of all. */
#define RECALL_INTERVAL 4096

NOINLINE void rc_note_hoarder(struct rc_link *rc, struct rc_queue *queue)
{
    queue->may_hoard = true;
    list_append(&rc->hoarders, &queue->hoarder);
}

static void recall(struct rc_link *rc, const struct rc_queue *sender)
{
    list_for_each (node, &rc->hoarders) {
        struct rc_queue *queue = container_of(node, struct rc_queue, hoarder);
        bool hoards = queue->held_count && rc_has_unsignalled_tail(queue) && !queue->base.fault;
        if (hoards && queue->first_queued) {
            queue->signal_due = queue->sent;
        } else if (hoards && queue != sender) {
            if (queue->sent == queue->send_limit)
                continue;
            rc->send_empty(rc, queue);
        }
        list_unlink(node);
        queue->may_hoard = false;
    }
}

NOINLINE void rc_note_shortage(struct rc_link *rc, struct rc_queue *queue)
{
    queue->signal_due = queue->sent;
    bool is_dire = rc_holds_its_share(rc, queue);
    queue->base.path.full |= is_dire;
    if (!rc->send_empty || (!is_dire && --rc->until_recall > 0))
        return;
    rc->until_recall = RECALL_INTERVAL;
    rc->plenty = is_dire ? RC_NO_HOARDING : RC_PLENTY;
    recall(rc, queue);
}
