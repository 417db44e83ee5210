#include "transport/bulk/bulk_qp_end.h"

#include "transport/rail/rails.h"

#define MAX_FAILURES 3

void bulk_context_wake_by(struct bulk_context *context, int64_t at)
{
    if (list_linked(&context->timer.link) && at >= context->timer.at)
        return;
    list_remove(&context->timer.link);
    scheduler_start_timer(context->scheduler, &context->timer, at);
}

void bulk_qp_tell_peer(const struct bulk_qp_end *end, enum frame_type type, uint32_t value)
{
    struct frame_header frame = {
        .type = type,
        .part = end->rail,
        .sequence = end->epoch,
        .len = type == FRAME_BULK_QP_CLOSED ? 0 : sizeof(end->local),
        .code = end->sending,
        .value = value,
    };
    control_frame_send(end->bulk->path, frame, frame.len ? &end->local : NULL);
}

void bulk_qp_count_failure(struct bulk *bulk, unsigned rail, bool is_final)
{
    struct bulk_rail *entry = &bulk->bulk_qps->rails[rail];
    if (++entry->failures < MAX_FAILURES && !is_final)
        return;
    entry->failures = 0;
    entry->gave_up_at = bulk->path->scheduler->now;
}

void bulk_qp_retire(struct bulk_qp_end *end, enum retirement why)
{
    struct bulk *bulk = end->bulk;
    if (!bulk)
        return;
    if (why != RETIRE_QUIETLY)
        bulk_qp_tell_peer(end, FRAME_BULK_QP_CLOSED, why == RETIRE_FAILED);
    if (why == RETIRE_FAILED && !end->sending)
        bulk_qp_count_failure(bulk, end->rail, end->state != BULK_QP_READY);
    struct bulk_rail *entry = &bulk->bulk_qps->rails[end->rail];
    entry->ends[end->sending] = NULL;
    if (end->state != BULK_QP_WAITING) {
        entry->leaving[end->sending] = end;
        end->left = entry;
    }
    path_wake_by(bulk->path, 0);
    end->bulk = NULL;
    end->context->pools[end->sending].leaving += end->is_borrowed;
    list_remove(&end->starved);
    list_remove(&end->node);
    if (end->state != BULK_QP_WORKING)
        list_append(&end->context->retired, &end->node);
    bulk_context_wake_by(end->context, 0);
}

/* One whose NIC is away may, once that is back. */
static bool may_another_rail_reach(const struct bulk_qp_end *end, const struct part *part)
{
    const struct path_state *path = end->bulk->path;
    for (unsigned rail = 0; rail < rail_count(path); rail++) {
        struct link *link = rail_bulk_link(path, rail);
        if (link != end->link && (!link || iov_iter_gather_limit(&part->memory, link)))
            return true;
    }
    return false;
}

void bulk_qp_lacks_key(struct bulk_qp_end *end, const struct part *part)
{
    struct path_state *path = end->bulk->path;
    if (may_another_rail_reach(end, part))
        bulk_qp_retire(end, RETIRE_FAILED);
    else
        path_fail(path, fail(-EFAULT,
                             "a body of the session with %s is in device memory that is no longer "
                             "registered with the NIC",
                             path->name));
}
