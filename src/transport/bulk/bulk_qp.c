#include "transport/bulk/bulk_qp.h"

#include "base/error.h"
#include "transport/bulk/fragments.h"

#include <errno.h>

/* After this many bulk QPs have failed in a row, or if one cannot be made, use fragments a while.
 */
#define MAX_FAILURES 3
#define RETRY_PAUSE  (5 * SECOND)

static struct bulk_qps *bulk_qps_of(struct bulk *bulk)
{
    if (bulk->bulk_qps)
        return bulk->bulk_qps;
    struct bulk_qps *bulk_qps = calloc(1, sizeof(*bulk_qps));
    if (!bulk_qps) {
        path_fail(bulk->path, fail(-ENOMEM, "out of memory for a bulk QP to %s", bulk->path->name));
        return NULL;
    }
    bulk_qps->bulk = bulk;
    bulk_qps->link = bulk->path->link;
    bulk_qps->path = bulk->path->link_path;
    bulk_qps->in.bulk_qps = bulk_qps->out.bulk_qps = bulk_qps;
    bulk_qps->out.sending = true;
    list_init(&bulk_qps->in.starved);
    list_init(&bulk_qps->out.starved);
    list_init(&bulk_qps->wanting);
    bulk->bulk_qps = bulk_qps;
    return bulk_qps;
}

void bulk_qps_review(struct bulk *bulk)
{
    path_wake_by(bulk->path, 0);
}

static void tell_peer(struct bulk_qp_end *end, enum frame_type type,
                      const struct link_address *address)
{
    struct frame_header frame = {
        .type = type,
        .sequence = end->epoch,
        .len = address ? sizeof(*address) : 0,
        .code = end->sending,
    };
    control_frame_send(end->bulk_qps->bulk->path, frame, address);
}

static void close_bulk_qp(struct bulk_qp_end *end)
{
    struct link *link = end->bulk_qps->link;
    if (end->bulk_qp)
        link->ops->bulk_qp_close(link, end->bulk_qp);
    end->bulk_qp = NULL;
    end->state = BULK_QP_NONE;
    end->closing = end->closed_there = end->forged = false;
    if (end->bulk_qps->bulk)
        chunks_recall(end);
}

static void free_if_idle(struct bulk_qps *bulk_qps)
{
    if (bulk_qps->in.state == BULK_QP_WORKING || bulk_qps->out.state == BULK_QP_WORKING)
        return;
    bulk_qps->link->ops->path_close(bulk_qps->link, bulk_qps->path);
    free(bulk_qps);
}

void bulk_qps_close_with_path(struct bulk *bulk)
{
    struct bulk_qps *bulk_qps = bulk->bulk_qps;
    if (bulk_qps->in.state != BULK_QP_WORKING)
        close_bulk_qp(&bulk_qps->in);
    if (bulk_qps->out.state != BULK_QP_WORKING)
        close_bulk_qp(&bulk_qps->out);
    bulk_qps->bulk = NULL;
    bulk->bulk_qps = NULL;
    free_if_idle(bulk_qps);
}

static void give_up_for_now(struct bulk_qps *bulk_qps)
{
    bulk_qps->failures = 0;
    bulk_qps->retry_at = bulk_qps->bulk->path->scheduler->now + RETRY_PAUSE;
}

/* A sender does both steps at once; a receiver opens, and connects when it has the answer. */
static void set_up(struct blocking_work *work)
{
    struct bulk_qp_end *end = container_of(work, struct bulk_qp_end, work);
    struct link *link = end->bulk_qps->link;
    bool connects = end->sending || end->bulk_qp;
    end->error = 0;
    if (!end->bulk_qp)
        end->error = link->ops->bulk_qp_open(link, end->bulk_qps->path, end->sending, &end->bulk_qp,
                                             &end->local);
    if (connects && !end->error)
        end->error = link->ops->bulk_qp_connect(link, end->bulk_qp, &end->remote);
    end->connected = connects;
}

static void after_set_up(struct blocking_work *work)
{
    struct bulk_qp_end *end = container_of(work, struct bulk_qp_end, work);
    struct bulk_qps *bulk_qps = end->bulk_qps;
    if (!bulk_qps->bulk) {
        close_bulk_qp(end);
        free_if_idle(bulk_qps);
        return;
    }
    bulk_qps_review(bulk_qps->bulk);
    if (end->error) {
        close_bulk_qp(end);
        tell_peer(end, end->sending ? FRAME_BULK_QP_ACCEPT : FRAME_BULK_QP_CLOSED, NULL);
        if (!end->sending)
            give_up_for_now(bulk_qps);
        return;
    }
    end->state = end->connected ? BULK_QP_READY : BULK_QP_OFFERED;
    if (end->connected)
        end->bulk_qp->owner = end;
    if (end->sending || !end->connected)
        tell_peer(end, end->sending ? FRAME_BULK_QP_ACCEPT : FRAME_BULK_QP_OFFER, &end->local);
}

static void start_set_up(struct bulk_qp_end *end)
{
    struct bulk *bulk = end->bulk_qps->bulk;
    enum bulk_qp_state before = end->state;
    end->work.run = set_up;
    end->work.done = after_set_up;
    end->state = BULK_QP_WORKING;
    int error = bulk->context->start_blocking(bulk->context, &end->work);
    if (error) {
        end->state = before;
        path_fail(bulk->path, error);
    }
}

static void serve_wanting(struct bulk_qps *bulk_qps)
{
    if (bulk_qps->in.state != BULK_QP_NONE) {
        chunks_post(&bulk_qps->in);
    } else if (bulk_qps->bulk->path->scheduler->now < bulk_qps->retry_at) {
        list_for_each (node, &bulk_qps->wanting) {
            list_remove(node);
            fragments_pull(container_of(node, struct part, link), true);
        }
    } else if (!list_empty(&bulk_qps->wanting)) {
        bulk_qps->in.epoch++;
        start_set_up(&bulk_qps->in);
    }
}

void bulk_qps_pull(struct part *part)
{
    struct bulk_qps *bulk_qps = bulk_qps_of(part->transfer->bulk);
    if (!bulk_qps)
        return;
    part->used_bulk_qp = true;
    list_append(&bulk_qps->wanting, &part->link);
    serve_wanting(bulk_qps);
}

static void begin_closing(struct bulk_qp_end *end, bool closed_there)
{
    if (end->state == BULK_QP_NONE)
        return;
    end->closing = true;
    end->closed_there |= closed_there;
    bulk_qps_review(end->bulk_qps->bulk);
}

static void count_failure(struct bulk_qp_end *end)
{
    if (!end->sending && ++end->bulk_qps->failures >= MAX_FAILURES)
        give_up_for_now(end->bulk_qps);
}

void bulk_qp_failed(void *owner, int error)
{
    (void)error;
    count_failure(owner);
    begin_closing(owner, false);
}

void bulk_qp_chunk_done(void *owner, size_t len)
{
    struct bulk_qp_end *end = owner;
    if (end->forged || chunks_on_done(end, len))
        return;
    end->forged = true;
    bulk_qp_failed(end, -EBADMSG);
}

static void on_offer(struct bulk_qps *bulk_qps, const struct frame_header *frame)
{
    bulk_qps->has_offer = true;
    bulk_qps->offer_epoch = frame->sequence;
    memcpy(&bulk_qps->offer, frame + 1, sizeof(bulk_qps->offer));
    begin_closing(&bulk_qps->out, true);
    bulk_qps_review(bulk_qps->bulk);
}

static void on_accept(struct bulk_qp_end *end, const struct frame_header *frame)
{
    if (end->state != BULK_QP_OFFERED || end->closing || frame->sequence != end->epoch)
        return;
    if (frame->len == sizeof(end->remote)) {
        memcpy(&end->remote, frame + 1, sizeof(end->remote));
        start_set_up(end);
    } else {
        give_up_for_now(end->bulk_qps);
        begin_closing(end, true);
    }
}

static void on_closed(struct bulk_qp_end *end, const struct frame_header *frame)
{
    if (frame->sequence != end->epoch)
        return;
    count_failure(end);
    begin_closing(end, true);
}

bool bulk_qps_on_frame(struct bulk *bulk, const struct frame_header *frame)
{
    if (frame->type > FRAME_BULK_QP_CLOSED)
        return false;
    struct bulk_qps *bulk_qps = bulk_qps_of(bulk);
    if (!bulk_qps)
        return true;
    switch (frame->type) {
    case FRAME_GRANT:
        return chunks_on_grant(&bulk_qps->out, frame);
    case FRAME_BULK_QP_OFFER:
        if (frame->len != sizeof(struct link_address))
            return false;
        on_offer(bulk_qps, frame);
        return true;
    case FRAME_BULK_QP_ACCEPT:
        on_accept(&bulk_qps->in, frame);
        return true;
    default:
        on_closed(frame->code ? &bulk_qps->in : &bulk_qps->out, frame);
        return true;
    }
}

static int64_t check_end(struct bulk_qp_end *end, int64_t now)
{
    if (end->state == BULK_QP_WORKING)
        return NEVER;
    int64_t deadline = chunks_drain_deadline(end, now);
    if (!end->closing && now < deadline)
        return deadline;
    /* Calls that end sooner than the NIC gives up would otherwise hide a dead path for ever. */
    if (!end->closing)
        count_failure(end);
    if (!end->closed_there)
        tell_peer(end, FRAME_BULK_QP_CLOSED, NULL);
    close_bulk_qp(end);
    return NEVER;
}

int64_t bulk_qps_check(struct bulk *bulk)
{
    struct bulk_qps *bulk_qps = bulk->bulk_qps;
    if (!bulk_qps)
        return NEVER;
    int64_t next_in = check_end(&bulk_qps->in, bulk->path->scheduler->now);
    int64_t next_out = check_end(&bulk_qps->out, bulk->path->scheduler->now);
    if (bulk_qps->has_offer && bulk_qps->out.state == BULK_QP_NONE) {
        bulk_qps->has_offer = false;
        bulk_qps->out.epoch = bulk_qps->offer_epoch;
        bulk_qps->out.remote = bulk_qps->offer;
        start_set_up(&bulk_qps->out);
    }
    serve_wanting(bulk_qps);
    return MIN(next_in, next_out);
}
