#include "transport/lanes.h"

#include "base/error.h"
#include "transport/fragments.h"
#include "transport/timers.h"

#include <errno.h>

/* After this many lanes have failed in a row, or if one cannot be made, use fragments a while. */
#define MAX_FAILURES 3
#define RETRY_PAUSE  (5 * SECOND)

static struct lanes *lanes_of(struct session *session)
{
    if (session->lanes)
        return session->lanes;
    struct lanes *lanes = calloc(1, sizeof(*lanes));
    if (!lanes) {
        session_break(session, fail(-ENOMEM, "out of memory for a lane to %s", session->name));
        return NULL;
    }
    lanes->session = session;
    lanes->link = session->link;
    lanes->path = session->path;
    lanes->in.lanes = lanes->out.lanes = lanes;
    lanes->out.sending = true;
    list_init(&lanes->in.starved);
    list_init(&lanes->out.starved);
    list_init(&lanes->wanting);
    session->lanes = lanes;
    return lanes;
}

void lanes_review(struct session *session)
{
    timer_no_later_than(session, 0);
}

static void tell_peer(struct lane_end *end, enum frame_type type,
                      const struct link_address *address)
{
    struct frame frame = {
        .type = type,
        .sequence = end->epoch,
        .len = address ? sizeof(*address) : 0,
        .code = end->sending,
    };
    notice_send(end->lanes->session, frame, address);
}

static void close_lane(struct lane_end *end)
{
    struct link *link = end->lanes->link;
    if (end->lane)
        link->ops->lane_close(link, end->lane);
    end->lane = NULL;
    end->state = LANE_NONE;
    end->doomed = end->closed_there = false;
    if (end->lanes->session)
        chunks_recall(end);
}

static void free_if_idle(struct lanes *lanes)
{
    if (lanes->in.state == LANE_WORKING || lanes->out.state == LANE_WORKING)
        return;
    lanes->link->ops->path_close(lanes->link, lanes->path);
    free(lanes);
}

void lanes_close_with_path(struct session *session)
{
    struct lanes *lanes = session->lanes;
    if (!lanes) {
        session->link->ops->path_close(session->link, session->path);
        return;
    }
    if (lanes->in.state != LANE_WORKING)
        close_lane(&lanes->in);
    if (lanes->out.state != LANE_WORKING)
        close_lane(&lanes->out);
    lanes->session = NULL;
    session->lanes = NULL;
    free_if_idle(lanes);
}

static void give_up_for_now(struct lanes *lanes)
{
    lanes->failures = 0;
    lanes->retry_at = lanes->session->engine->now + RETRY_PAUSE;
}

/* A sender does both steps at once; a receiver opens, and connects when it has the answer. */
static void set_up(struct errand *errand)
{
    struct lane_end *end = container_of(errand, struct lane_end, errand);
    struct link *link = end->lanes->link;
    bool connects = end->sending || end->lane;
    end->error = 0;
    if (!end->lane)
        end->error =
            link->ops->lane_open(link, end->lanes->path, end->sending, &end->lane, &end->local);
    if (connects && !end->error)
        end->error = link->ops->lane_connect(link, end->lane, &end->remote);
    end->connected = connects;
}

static void after_set_up(struct errand *errand)
{
    struct lane_end *end = container_of(errand, struct lane_end, errand);
    struct lanes *lanes = end->lanes;
    if (!lanes->session) {
        close_lane(end);
        free_if_idle(lanes);
        return;
    }
    lanes_review(lanes->session);
    if (end->error) {
        close_lane(end);
        tell_peer(end, end->sending ? FRAME_LANE_ACCEPT : FRAME_LANE_CLOSED, NULL);
        if (!end->sending)
            give_up_for_now(lanes);
        return;
    }
    end->state = end->connected ? LANE_READY : LANE_OFFERED;
    if (end->connected)
        end->lane->owner = end;
    if (end->sending || !end->connected)
        tell_peer(end, end->sending ? FRAME_LANE_ACCEPT : FRAME_LANE_OFFER, &end->local);
}

static void start_set_up(struct lane_end *end)
{
    struct session *session = end->lanes->session;
    enum lane_state before = end->state;
    end->errand.run = set_up;
    end->errand.done = after_set_up;
    end->state = LANE_WORKING;
    int error = session->engine->hooks->start_errand(session->engine, &end->errand);
    if (error) {
        end->state = before;
        session_break(session, error);
    }
}

static void serve_wanting(struct lanes *lanes)
{
    if (lanes->in.state != LANE_NONE) {
        chunks_post(&lanes->in);
    } else if (lanes->session->engine->now < lanes->retry_at) {
        list_for_each (node, &lanes->wanting) {
            list_remove(node);
            fragments_pull(container_of(node, struct part, link), true);
        }
    } else if (!list_empty(&lanes->wanting)) {
        lanes->in.epoch++;
        start_set_up(&lanes->in);
    }
}

void lanes_pull(struct part *part)
{
    struct lanes *lanes = lanes_of(part->transfer->session);
    if (!lanes)
        return;
    part->used_lane = true;
    list_append(&lanes->wanting, &part->link);
    serve_wanting(lanes);
}

static void doom(struct lane_end *end, bool closed_there)
{
    if (end->state == LANE_NONE)
        return;
    end->doomed = true;
    end->closed_there |= closed_there;
    lanes_review(end->lanes->session);
}

static void count_failure(struct lane_end *end)
{
    if (!end->sending && ++end->lanes->failures >= MAX_FAILURES)
        give_up_for_now(end->lanes);
}

void lane_failed(void *owner, int error)
{
    (void)error;
    count_failure(owner);
    doom(owner, false);
}

static void on_offer(struct lanes *lanes, const struct frame *frame)
{
    lanes->has_offer = true;
    lanes->offer_epoch = frame->sequence;
    memcpy(&lanes->offer, frame + 1, sizeof(lanes->offer));
    doom(&lanes->out, true);
    lanes_review(lanes->session);
}

static void on_accept(struct lane_end *end, const struct frame *frame)
{
    if (end->state != LANE_OFFERED || end->doomed || frame->sequence != end->epoch)
        return;
    if (frame->len == sizeof(end->remote)) {
        memcpy(&end->remote, frame + 1, sizeof(end->remote));
        start_set_up(end);
    } else {
        give_up_for_now(end->lanes);
        doom(end, true);
    }
}

static void on_closed(struct lane_end *end, const struct frame *frame)
{
    if (frame->sequence != end->epoch)
        return;
    count_failure(end);
    doom(end, true);
}

bool lanes_on_frame(struct session *session, const struct frame *frame)
{
    if (frame->type > FRAME_LANE_CLOSED)
        return false;
    struct lanes *lanes = lanes_of(session);
    if (!lanes)
        return true;
    switch (frame->type) {
    case FRAME_GRANT:
        return chunks_on_grant(&lanes->out, frame);
    case FRAME_LANE_OFFER:
        if (frame->len != sizeof(struct link_address))
            return false;
        on_offer(lanes, frame);
        return true;
    case FRAME_LANE_ACCEPT:
        on_accept(&lanes->in, frame);
        return true;
    default:
        on_closed(frame->code ? &lanes->in : &lanes->out, frame);
        return true;
    }
}

static int64_t check_end(struct lane_end *end, int64_t now)
{
    if (end->state == LANE_WORKING)
        return NEVER;
    int64_t deadline = chunks_drain_deadline(end, now);
    if (!end->doomed && now < deadline)
        return deadline;
    if (!end->closed_there)
        tell_peer(end, FRAME_LANE_CLOSED, NULL);
    close_lane(end);
    return NEVER;
}

int64_t lanes_check(struct session *session)
{
    struct lanes *lanes = session->lanes;
    if (!lanes)
        return NEVER;
    int64_t next_in = check_end(&lanes->in, session->engine->now);
    int64_t next_out = check_end(&lanes->out, session->engine->now);
    if (lanes->has_offer && lanes->out.state == LANE_NONE) {
        lanes->has_offer = false;
        lanes->out.epoch = lanes->offer_epoch;
        lanes->out.remote = lanes->offer;
        start_set_up(&lanes->out);
    }
    serve_wanting(lanes);
    return MIN(next_in, next_out);
}
