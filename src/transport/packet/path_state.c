#include "transport/packet/path_state.h"

#include "base/error.h"
#include "transport/packet/path_keys.h"

#include <errno.h>
#include <string.h>

int path_init(struct path_state *path, struct scheduler *scheduler, const char *name,
              void (*expire)(struct timer *timer))
{
    *path = (struct path_state){
        .scheduler = scheduler,
        .queue_end = &path->queue,
        .timer = {.at = NEVER, .expire = expire},
        .name = name,
    };
    list_init(&path->sent);
    list_init(&path->timer.link);
    list_init(&path->backlog);
    list_init(&path->probing);
    list_init(&path->failed);
    int index = id_table_add(&scheduler->ids, path);
    path->index = (uint32_t)index;
    return MIN(index, 0);
}

static void forget_error(struct path_state *path)
{
    free(path->reason);
    path->reason = NULL;
    path->error = 0;
}

void path_destroy(struct path_state *path)
{
    list_remove(&path->failed);
    list_remove(&path->timer.link);
    id_table_remove(&path->scheduler->ids, path->index);
    forget_error(path);
}

uint64_t path_new_connection_id(struct path_state *path, uint64_t random)
{
    path->connection_id = id_make(path->index, random);
    return path->connection_id;
}

static void expect_more(struct link *link, uint32_t packets)
{
    if (!link)
        return;
    link->incoming += packets;
    if (link->ops->grow)
        link->ops->grow(link);
}

void path_expect(struct path_state *path, uint32_t packets)
{
    if (packets <= path->incoming)
        return;
    expect_more(path->link, packets - path->incoming);
    path->incoming = packets;
}

void path_move(struct path_state *path, struct link *link, struct path *link_path)
{
    if (path->link)
        path->link->incoming -= path->incoming;
    expect_more(link, path->incoming);
    path->link = link;
    path->link_path = link_path;
    path->send_credit = 0;
}

void path_start(struct path_state *path, struct link *link, struct path *link_path,
                const struct transport_parameters *parameters)
{
    char *recovery = (char *)&path->received_at;
    memset(recovery, 0, (size_t)((char *)&path->timer - recovery));
    list_init(&path->sent);
    forget_error(path);
    path->header = (struct packet_header){
        .connection_id = parameters->peer_connection_id,
        .number = FIRST_NUMBER,
        .ack = FIRST_NUMBER - 1,
    };
    path->is_calm = true;
    path->peer_ack = path->probe_number = FIRST_NUMBER - 1;
    path->up = true;
    path->transport = link->transport;
    path->link_mtu = (uint16_t)link_path->mtu;
    path->reliable = link->reliable;
    path->local = link->local;
    path->keys = parameters->keys;
    path->mtu = (uint16_t)((link_path->mtu - (path->keys ? RECORD_OVERHEAD : 0)) & ~7u);
    path->max_payload = path->mtu - path_header_size(path) - (uint32_t)sizeof(struct frame_header);
    path->small_below = (uint16_t)(MIN(path->max_payload, parameters->max_message) + 1);
    path->window = parameters->window;
    /* A peer that obeys the protocol is owed a few for each slot, and each rail's grants. */
    path->control_room = 8 * parameters->slots +
                         8 * BULK_QP_DEPTH * (1 + MAX(parameters->nics, parameters->peer_nics));
    path->control_reserve = path->control_room - 2 * parameters->slots;
    /* The last eighth of the window is kept for short frames. */
    congestion_init(&path->congestion, path->window - MAX(path->window / 8, 1),
                    parameters->congestion_control && !link->reliable, FIRST_NUMBER);

    link_path->owner = path;
    path->incoming = 1;
    path_move(path, link, link_path);
    id_table_accept(&path->scheduler->ids, path->connection_id);
}

static void leave_dirty_stack(struct path_state *path)
{
    if (!path->dirty)
        return;
    struct path_state **at = &path->scheduler->dirty;
    while (*at != path)
        at = &(*at)->next_dirty;
    *at = path->next_dirty;
    path->dirty = false;
}

void path_close_link_path(struct scheduler *scheduler, struct link *link, struct path *link_path)
{
    if (link_path) {
        link_path->owner = NULL;
        link->ops->path_close(link, link_path);
    }
    scheduler_release_link(scheduler, link);
}

void path_stop(struct path_state *path)
{
    while (path_has_queued(path) || !list_empty(&path->sent)) {
        struct frame *control = path_has_queued(path) ? path->queue : frame_of(path->sent.next);
        frame_withdraw(path, control);
        pool_put(&path->scheduler->frames, control);
    }
    leave_dirty_stack(path);
    list_remove(&path->backlog);
    list_remove(&path->probing);
    id_table_reject(&path->scheduler->ids, path->index);
    struct link *link = path->link;
    struct path *link_path = path->link_path;
    path->up = false;
    path_move(path, NULL, NULL);
    if (link)
        path_close_link_path(path->scheduler, link, link_path);
    path_keys_free(path->keys);
    path->keys = NULL;
    counter_set(&path->counters, VERVE_RTT_NS, 0);
}

void path_note_error(struct path_state *path, int error)
{
    forget_error(path);
    path->error = error;
    path->reason = strdup(verve_errmsg());
    path->small_below = 0;
}

void path_explain(const struct path_state *path)
{
    if (path->reason)
        error_set("%s", path->reason);
    else
        error_set("the session with %s ended", path->name);
}

void path_fail(struct path_state *path, int error)
{
    if (path_has_failed(path))
        return;
    path_note_error(path, error);
    id_table_reject(&path->scheduler->ids, path->index);
    list_append(&path->scheduler->failed, &path->failed);
    scheduler_defer(path->scheduler);
}

void path_wake_by(struct path_state *path, int64_t at)
{
    if (at >= path->timer.at)
        return;
    list_unlink(&path->timer.link);
    scheduler_start_timer(path->scheduler, &path->timer, at);
}

void path_count_drop(struct path_state *path, enum verve_counter cause)
{
    path_count(path, cause, 1);
}

void frame_queue_with(struct path_state *path, struct frame *frame, const struct frame_ops *ops)
{
    frame->sent_before = frame_was_sent(frame);
    frame->ops = ops;
    frame_enqueue(path, frame);
    path->send_credit = 0;
}

void frame_resend(struct path_state *path, struct frame *frame)
{
    frame_queue_with(path, frame, frame->ops);
}

static void leave_queue(struct path_state *path, struct frame *frame)
{
    struct frame **at = &path->queue;
    while (*at != frame)
        at = &(*at)->next;
    if (path->queue_end == &frame->next)
        path->queue_end = at;
    else
        *at = frame->next;
    path->send_credit = 0; /* the path may now be dirty with nothing to send */
}

void frame_withdraw(struct path_state *path, struct frame *frame)
{
    if (frame->state == FRAME_QUEUED)
        leave_queue(path, frame);
    else if (frame->state == FRAME_TRACKED)
        list_unlink(&frame->link);
    frame->sent_before = frame_was_sent(frame);
    frame->state = FRAME_IDLE;
    frame->ops = NULL;
}

static void free_control_frame(struct path_state *path, struct frame *frame)
{
    path->control_room++;
    pool_put(&path->scheduler->frames, frame);
}

static bool queue_control_frame(struct path_state *path, struct frame_header header,
                                const void *payload, const struct frame_ops *ops)
{
    struct control_frame *control =
        path->control_room ? pool_get(&path->scheduler->frames, sizeof(*control)) : NULL;
    if (!control)
        return false;
    path->control_room--;
    control->frame = (struct frame){.header = header, .payload = &control->payload};
    if (payload)
        memcpy(&control->payload, payload, header.len);
    frame_queue_with(path, &control->frame, ops);
    return true;
}

void control_frame_send(struct path_state *path, struct frame_header header, const void *payload)
{
    static const struct frame_ops tracked = {free_control_frame, frame_resend};
    if (queue_control_frame(path, header, payload, &tracked))
        return;
    if (path->control_room)
        path_fail(path, fail(-ENOMEM, "out of memory in the session with %s", path->name));
    else
        path_fail(path,
                  fail(-EPROTO, "%s keeps sending but accepts none of our answers", path->name));
}

void control_frame_answer(struct path_state *path, struct frame_header header)
{
    static const struct frame_ops once = {free_control_frame, NULL};
    if (path->control_room > path->control_reserve)
        queue_control_frame(path, header, NULL, &once);
}
