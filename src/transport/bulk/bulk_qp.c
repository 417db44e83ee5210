#include "transport/bulk/bulk_qp.h"

#include "base/error.h"
#include "transport/bulk/borrowing.h"
#include "transport/bulk/chunks.h"
#include "transport/bulk/granted.h"
#include "transport/bulk/grants.h"
#include "transport/rail/probes.h"

#include <errno.h>

/* How long a rail goes without, once it has given up; less for parts that have no other way. */
#define RETRY_PAUSE  (5 * SECOND)
#define DIRECT_PAUSE (100 * MILLISECOND)

/* For a place in either end's pool. After the longest, parts go as fragments. */
#define SHORT_WAIT   (10 * MILLISECOND)
#define LONGEST_WAIT SECOND

static void *allocate(struct bulk *bulk, size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        path_fail(bulk->path, fail(-ENOMEM, "out of memory for a bulk QP to %s", bulk->path->name));
    return memory;
}

static struct bulk_qps *bulk_qps_of(struct bulk *bulk)
{
    if (bulk->bulk_qps)
        return bulk->bulk_qps;
    bulk->bulk_qps =
        allocate(bulk, sizeof(struct bulk_qps) + rail_count(bulk->path) * sizeof(struct bulk_rail));
    if (bulk->bulk_qps)
        list_init(&bulk->bulk_qps->wanting);
    return bulk->bulk_qps;
}

/* ---- Setting up ---- */

static void enter(struct bulk_qp_end *end, enum bulk_qp_state state)
{
    end->state = state;
    end->since = end->context->scheduler->now;
}

/* A sender does both steps at once; a receiver opens, and connects when it has the answer. */
static void set_up(struct blocking_work *work)
{
    struct bulk_qp_end *end = container_of(work, struct bulk_qp_end, work);
    struct link *link = end->link;
    end->connected = end->sending || end->bulk_qp;
    if (!end->bulk_qp)
        end->error =
            link->ops->bulk_qp_open(link, &end->options, end->sending, &end->bulk_qp, &end->local);
    if (end->connected && !end->error)
        end->error = link->ops->bulk_qp_connect(link, end->bulk_qp, &end->remote);
}

static void after_set_up(struct blocking_work *work)
{
    struct bulk_qp_end *end = container_of(work, struct bulk_qp_end, work);
    enter(end, end->connected && !end->error ? BULK_QP_READY : BULK_QP_OFFERED);
    if (!end->bulk) {
        list_append(&end->context->retired, &end->node);
        bulk_context_wake_by(end->context, 0);
        return;
    }
    if (end->error) {
        bulk_qp_retire(end, RETIRE_FAILED);
        return;
    }
    if (end->connected)
        end->bulk_qp->owner = end;
    if (end->sending || !end->connected)
        bulk_qp_tell_peer(end, end->sending ? FRAME_BULK_QP_ACCEPT : FRAME_BULK_QP_OFFER, 0);
    path_wake_by(end->bulk->path, 0);
}

static void start_set_up(struct bulk_qp_end *end)
{
    struct scheduler *scheduler = end->context->scheduler;
    end->work.run = set_up;
    end->work.done = after_set_up;
    scheduler->hooks->options(end->bulk->path, &end->options);
    int error = scheduler->hooks->start_blocking(scheduler, &end->work);
    if (error)
        path_fail(end->bulk->path, error);
    else
        enter(end, BULK_QP_WORKING);
}

static void begin(struct bulk_qp_end *end)
{
    if (end->bulk->kind == BULK_QPS_OWN) {
        start_set_up(end);
        return;
    }
    list_append(&end->context->pools[end->sending].waiting, &end->node);
    bulk_context_wake_by(end->context, 0);
    path_wake_by(end->bulk->path, end->since + LONGEST_WAIT);
}

/* `offer` is NULL at the receiver. Returns false if the rail's NIC can make none now. */
static bool open_end(struct bulk *bulk, unsigned rail, const struct link_address *offer)
{
    struct bulk_context *context = bulk->context;
    struct bulk_rail *entry = &bulk->bulk_qps->rails[rail];
    struct link *link = rail_bulk_link(bulk->path, rail);
    struct bulk_qp_end *end = link ? allocate(bulk, sizeof(*end)) : NULL;
    if (!end)
        return false;
    end->context = context;
    end->bulk = bulk;
    end->link = link;
    end->rail = (uint8_t)rail;
    end->sending = offer;
    end->epoch = offer ? entry->epochs[true] : ++entry->epochs[false];
    if (offer)
        memcpy(&end->remote, offer, sizeof(*offer));
    list_init(&end->starved);
    list_init(&end->node);
    enter(end, BULK_QP_WAITING);
    scheduler_hold_link(context->scheduler, link);
    entry->ends[end->sending] = end;
    context->ends++;
    if (!entry->leaving[end->sending])
        begin(end);
    return true;
}

/* Opens the incoming ends that are missing. Returns 0 if there is any, else when there may be. */
static int64_t open_incoming(struct bulk *bulk, int64_t pause)
{
    int64_t now = bulk->path->scheduler->now;
    int64_t retry_at = NEVER;
    for (unsigned left = rails_ready(bulk->path); left; left &= left - 1) {
        unsigned rail = (unsigned)__builtin_ctz(left);
        const struct bulk_rail *entry = &bulk->bulk_qps->rails[rail];
        bool has_paused = !entry->gave_up_at || now >= entry->gave_up_at + pause;
        if (!entry->ends[false] && has_paused && !open_end(bulk, rail, NULL))
            bulk_qp_count_failure(bulk, rail, true);
        retry_at = MIN(retry_at, entry->ends[false] ? 0 : entry->gave_up_at + pause);
    }
    return retry_at;
}

/* Returns when to look again. */
static int64_t serve_wanting(struct bulk *bulk)
{
    struct list *wanting = &bulk->bulk_qps->wanting;
    if (list_empty(wanting) || !rails_ready(bulk->path))
        return NEVER;
    if (!open_incoming(bulk, RETRY_PAUSE)) {
        grants_post(bulk);
        return NEVER;
    }
    bool any_direct = false;
    list_for_each (node, wanting) {
        struct part *part = container_of(node, struct part, link);
        any_direct |= !grants_fall_back(part) && part_is_direct(part);
    }
    int64_t retry_at = any_direct ? open_incoming(bulk, DIRECT_PAUSE) : 0;
    return retry_at ? retry_at : NEVER;
}

bool bulk_qps_suit(struct part *part)
{
    struct bulk *bulk = part->transfer->bulk;
    if (part->memory.copier && bulk->reaches_devices)
        return true;
    if (bulk->kind != BULK_QPS_BORROWED || part->len <= BULK_QP_THRESHOLD)
        return bulk->kind == BULK_QPS_OWN && part->len > BULK_QP_THRESHOLD;
    struct bulk_qps *bulk_qps = bulk_qps_of(bulk);
    for (unsigned rail = 0; bulk_qps && rail < rail_count(bulk->path); rail++)
        if (bulk_qps->rails[rail].ends[part_is_outgoing(bulk, part->id)])
            return true;
    return bulk_qps && borrowing_pays(bulk_qps, part->len, bulk->path->scheduler->now);
}

void bulk_qps_pull(struct part *part)
{
    struct bulk *bulk = part->transfer->bulk;
    struct bulk_qps *bulk_qps = bulk_qps_of(bulk);
    if (!bulk_qps)
        return;
    part->used_bulk_qp = true;
    list_append(&bulk_qps->wanting, &part->link);
    path_wake_by(bulk->path, serve_wanting(bulk));
}

/* ---- From the peer. Its frames may come twice, and out of order. ---- */

static void on_offer(struct bulk *bulk, struct bulk_rail *entry, const struct frame_header *frame)
{
    if (serial_diff(frame->sequence, entry->epochs[true]) <= 0)
        return;
    entry->epochs[true] = frame->sequence;
    if (entry->ends[true])
        bulk_qp_retire(entry->ends[true], RETIRE_QUIETLY);
    struct frame_header refusal = {.type = FRAME_BULK_QP_CLOSED,
                                   .part = frame->part,
                                   .sequence = frame->sequence,
                                   .code = true,
                                   .value = true};
    if (!open_end(bulk, frame->part, (const struct link_address *)(frame + 1)))
        control_frame_send(bulk->path, refusal, NULL);
}

static void on_accept(struct bulk_qp_end *end, const struct frame_header *frame)
{
    if (!end || end->state != BULK_QP_OFFERED || frame->sequence != end->epoch)
        return;
    memcpy(&end->remote, frame + 1, sizeof(end->remote));
    start_set_up(end);
}

static void on_closed(struct bulk *bulk, struct bulk_rail *entry, const struct frame_header *frame)
{
    bool sending = !frame->code;
    struct bulk_qp_end *end = entry->ends[sending];
    if (sending && serial_diff(frame->sequence, entry->epochs[true]) > 0)
        entry->epochs[true] = frame->sequence;
    if (!end || serial_diff(frame->sequence, end->epoch) < 0)
        return;
    if (!sending && frame->value)
        bulk_qp_count_failure(bulk, end->rail, end->state == BULK_QP_OFFERED);
    bulk_qp_retire(end, RETIRE_QUIETLY);
}

bool bulk_qps_on_frame(struct bulk *bulk, const struct frame_header *frame)
{
    if (bulk->kind == BULK_QPS_NONE || frame->part >= rail_count(bulk->path) ||
        (frame->type != FRAME_BULK_QP_CLOSED && frame->len != sizeof(struct link_address)))
        return false;
    if (!bulk_qps_of(bulk))
        return true;
    struct bulk_rail *entry = &bulk->bulk_qps->rails[frame->part];
    if (frame->type == FRAME_BULK_QP_OFFER)
        on_offer(bulk, entry, frame);
    else if (frame->type == FRAME_BULK_QP_ACCEPT)
        on_accept(entry->ends[false], frame);
    else
        on_closed(bulk, entry, frame);
    return true;
}

/* ---- From the link ---- */

void bulk_qp_chunk_done(void *owner, size_t len)
{
    struct bulk_qp_end *end = owner;
    scheduler_refresh(end->context->scheduler);
    int64_t now = end->context->scheduler->now;
    if (!end->bulk)
        return;
    end->gap = now - end->moved_at;
    end->moved_at = now;
    end->stalls = 0;
    rail_note_progress(end->bulk->path, end->rail);
    if (end->sending)
        granted_on_sent(end);
    else
        grants_on_chunk(end, len);
}

void bulk_qp_failed(void *owner, int error)
{
    (void)error;
    bulk_qp_retire(owner, RETIRE_FAILED);
}

void bulk_qp_closed(void *owner)
{
    struct bulk_qp_end *end = owner;
    while (chunks_posted(end)) {
        if (!end->sending)
            grant_recall(chunk_at(end, end->oldest));
        chunk_let_go(end);
    }
    borrowing_end(end);
    if (end->left)
        end->left->leaving[end->sending] = NULL;
    if (end->left && end->left->ends[end->sending])
        begin(end->left->ends[end->sending]);
    scheduler_release_link(end->context->scheduler, end->link);
    end->context->scheduler->work++; /* a transfer may settle now, so no sleep must follow */
    scheduler_defer(end->context->scheduler);
    end->context->ends--;
    free(end);
}

/* ---- Deferred work ---- */

static bool wants_direct(const struct bulk *bulk)
{
    list_for_each (node, &bulk->bulk_qps->wanting)
        if (part_is_direct(container_of(node, struct part, link)))
            return true;
    return false;
}

static int64_t check_waiting(struct bulk_qp_end *end, int64_t now)
{
    if (now < end->since + LONGEST_WAIT)
        return end->since + LONGEST_WAIT;
    if (!wants_direct(end->bulk)) {
        bulk_qp_count_failure(end->bulk, end->rail, true);
        bulk_qp_retire(end, end->state == BULK_QP_OFFERED ? RETIRE_UNWANTED : RETIRE_QUIETLY);
    }
    return NEVER;
}

static int64_t check_end(struct bulk_qp_end *end, int64_t now)
{
    /* A sender's rail is ready only some time after its receiver's. */
    if (!end->sending && !(rails_ready(end->bulk->path) >> end->rail & 1)) {
        bulk_qp_retire(end, RETIRE_UNWANTED);
        return NEVER;
    }
    if (!end->sending &&
        (end->state == BULK_QP_WAITING || (end->state == BULK_QP_OFFERED && end->is_borrowed)))
        return check_waiting(end, now);
    /* A failure, or calls that end sooner than the NIC gives up would hide a dead path for ever. */
    int64_t deadline = chunks_drain_deadline(end, now);
    if (now >= deadline) {
        bulk_qp_retire(end, RETIRE_FAILED);
        return NEVER;
    }
    int64_t late_at = end->sending ? NEVER : grants_check(end, now);
    return MIN(deadline, late_at);
}

int64_t bulk_qps_check(struct bulk *bulk)
{
    if (!bulk->bulk_qps)
        return NEVER;
    int64_t next = NEVER;
    for (unsigned i = 0; i < 2 * rail_count(bulk->path); i++) {
        struct bulk_qp_end *end = bulk->bulk_qps->rails[i / 2].ends[i % 2];
        int64_t at = end ? check_end(end, bulk->path->scheduler->now) : NEVER;
        next = MIN(next, at);
    }
    int64_t retry_at = serve_wanting(bulk);
    return MIN(next, retry_at);
}

void bulk_qps_close(struct bulk *bulk)
{
    for (unsigned i = 0; bulk->bulk_qps && i < 2 * rail_count(bulk->path); i++) {
        struct bulk_rail *entry = &bulk->bulk_qps->rails[i / 2];
        if (entry->ends[i % 2])
            bulk_qp_retire(entry->ends[i % 2], RETIRE_QUIETLY);
        if (entry->leaving[i % 2])
            entry->leaving[i % 2]->left = NULL;
    }
    free(bulk->bulk_qps);
    bulk->bulk_qps = NULL;
}

static void feed_starved(struct bulk_context *context)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &context->starved);
    while (!list_empty(&due)) {
        struct bulk_qp_end *end = container_of(due.next, struct bulk_qp_end, starved);
        list_remove(&end->starved);
        if (end->sending)
            granted_send(end);
        else
            grants_post(end->bulk);
    }
}

/* It has had to wait, and its parts have gone another way or ended. */
static bool is_too_late(const struct bulk_qp_end *end)
{
    return !end->sending && list_empty(&end->bulk->bulk_qps->wanting) &&
           end->context->scheduler->now - end->since >= SHORT_WAIT;
}

static void on_timer(struct timer *timer)
{
    struct bulk_context *context = container_of(timer, struct bulk_context, timer);
    list_for_each (node, &context->retired) {
        struct bulk_qp_end *end = end_at(node);
        list_remove(&end->node);
        if (!end->bulk_qp || end->link->ops->bulk_qp_close(end->link, end->bulk_qp))
            bulk_qp_closed(end);
    }
    feed_starved(context);
    for (struct bulk_qp_pool *pool = context->pools; pool < context->pools + 2; pool++) {
        for (struct bulk_qp_end *end; (end = borrowing_admit(pool, context->places));) {
            if (is_too_late(end))
                bulk_qp_retire(end, RETIRE_QUIETLY);
            else
                start_set_up(end);
        }
        int64_t next = borrowing_reclaim(pool, context->scheduler->now);
        if (next != NEVER)
            bulk_context_wake_by(context, next);
    }
}

void bulk_context_init(struct bulk_context *context, struct scheduler *scheduler)
{
    *context = (struct bulk_context){.scheduler = scheduler, .timer.expire = on_timer};
    list_init(&context->settling);
    list_init(&context->starved);
    list_init(&context->retired);
    list_init(&context->timer.link);
    for (int sending = 0; sending < 2; sending++) {
        list_init(&context->pools[sending].holders);
        list_init(&context->pools[sending].waiting);
    }
}
