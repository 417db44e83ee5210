#include "rpc/link_upkeep.h"

#include "base/error.h"
#include "base/log.h"
#include "rpc/links.h"
#include "rpc/session.h"
#include "transport/rail/failover.h"
#include "verbs/device/nic.h"

/* How long a link is polled after its last user has gone. */
#define LINGER SECOND

/* Between looks at links that are dying, and at a device that is away. */
#define DYING_STEP  (2 * MILLISECOND)
#define REOPEN_STEP (50 * MILLISECOND)

static void tell_sessions(struct nic_links *row)
{
    struct verve_endpoint *endpoint = row->endpoint;
    list_for_each (node, &endpoint->sessions) {
        struct path_state *path = &session_at(node)->connection.path;
        if (!path_has_failed(path))
            failover_on_port(path, (unsigned)(row - endpoint->rows));
    }
}

/* The kernel may keep a removed device from coming back until all of its queues are gone. */
static void reopen(struct blocking_work *work)
{
    struct nic_links *row = container_of(work, struct nic_links, work);
    for (int i = 0; i < TRANSPORT_COUNT; i++)
        if (row->dead[i])
            row->dead[i]->ops->close(row->dead[i]);
    int error = row->is_bare ? nic_reopen(row->nic) : 0;
    for (int i = 0; i < TRANSPORT_COUNT && !error && nic_is_usable(row->nic); i++)
        error = row->asked[i] ? link_open(row, i, row->asked[i], &row->fresh[i]) : 0;
    if (error)
        log_debug("%s", verve_errmsg());
}

static void after_reopening(struct blocking_work *work)
{
    struct nic_links *row = container_of(work, struct nic_links, work);
    struct verve_endpoint *endpoint = row->endpoint;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        if (row->fresh[i]) {
            link_install(row, i, row->fresh[i]);
            row->was_usable = false;
        }
        row->dead[i] = row->fresh[i] = NULL;
    }
    row->is_working = false;
    row->retry_at = clock_now() + REOPEN_STEP;
    links_review_by(endpoint, 0);
}

static void stop_polling(struct nic_links *row, enum verve_transport transport)
{
    struct verve_endpoint *endpoint = row->endpoint;
    scheduler_drop_link(&endpoint->engine.scheduler, row->links[transport]);
    loop_unwatch(endpoint, row->links[transport]);
    poll_choose(endpoint);
    row->unused_since[transport] = 0;
}

/* These return when to look again. */
static int64_t review_link(struct nic_links *row, enum verve_transport transport, int64_t now)
{
    struct link *link = row->links[transport];
    enum link_state state = link_state(link);
    if (state == LINK_DEAD && !link->users && !row->is_working) {
        stop_polling(row, transport);
        row->dead[transport] = link;
        link_install(row, transport, NULL);
        return NEVER;
    }
    if (state == LINK_DEAD) {
        list_for_each (node, &row->endpoint->sessions)
            session_on_dead_link(session_at(node), link);
        return now + DYING_STEP;
    }
    if (link->users || !scheduler_polls(&row->endpoint->engine.scheduler, link)) {
        row->unused_since[transport] = 0;
        return NEVER;
    }
    if (!row->unused_since[transport] || state == LINK_BUSY || link->completed != link->posted)
        row->unused_since[transport] = now;
    if (now < row->unused_since[transport] + LINGER)
        return row->unused_since[transport] + LINGER;
    stop_polling(row, transport);
    return NEVER;
}

static int64_t start_reopening(struct nic_links *row, int64_t now)
{
    struct verve_endpoint *endpoint = row->endpoint;
    bool any_dead = false;
    bool any_missing = false;
    row->is_bare = true;
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        row->asked[i] = is_on_nic(i) && !row->links[i] ? endpoint->asked[i] : 0;
        row->is_bare &= !is_on_nic(i) || !row->links[i];
        any_dead |= row->dead[i] != NULL;
        any_missing |= row->asked[i] != 0;
    }
    bool may_open = nic_is_dead(row->nic) ? row->is_bare : nic_is_usable(row->nic);
    if (!any_dead && !(any_missing && may_open))
        return NEVER;
    if (!any_dead && now < row->retry_at)
        return row->retry_at;
    row->work = (struct blocking_work){.run = reopen, .done = after_reopening};
    row->is_working = !blocking_work_start(endpoint, &row->work);
    return row->is_working ? NEVER : now + REOPEN_STEP;
}

static void review(struct timer *timer)
{
    struct verve_endpoint *endpoint = container_of(timer, struct verve_endpoint, upkeep_timer);
    int64_t now = endpoint->engine.scheduler.now;
    if (endpoint->closing)
        return;
    for_each_nic (row, endpoint) {
        if (row->nic && nic_is_usable(row->nic) != row->was_usable) {
            row->was_usable = !row->was_usable;
            tell_sessions(row);
        }
        for (int i = 0; i < TRANSPORT_COUNT; i++)
            if (row->links[i])
                links_review_by(endpoint, review_link(row, i, now));
        if (row->nic && !row->is_working)
            links_review_by(endpoint, start_reopening(row, now));
    }
}

static void on_nic_news(struct task *task)
{
    struct verve_endpoint *endpoint = container_of(task, struct verve_endpoint, upkeep_task);
    endpoint->upkeep_is_posted = false;
    links_review_by(endpoint, 0);
}

/* A task counts as work for verve_wait, so it is posted only for a real change. */
static void on_nic_change(void *arg)
{
    struct nic_links *row = arg;
    unsigned state = (unsigned)nic_is_usable(row->nic) | (unsigned)nic_is_dead(row->nic) << 1;
    if ((atomic_exchange(&row->nic_state, state) != state || nic_is_dead(row->nic)) &&
        !atomic_exchange(&row->endpoint->upkeep_is_posted, true))
        task_queue_post(&row->endpoint->task_queue, &row->endpoint->upkeep_task);
}

void upkeep_start(struct verve_endpoint *endpoint)
{
    endpoint->upkeep_timer.expire = review;
    endpoint->upkeep_task.run = on_nic_news;
    list_init(&endpoint->upkeep_timer.link);
    for (uint32_t i = 0; i < endpoint->nic_count; i++) {
        struct nic_links *row = &endpoint->rows[i];
        row->nic_state = row->was_usable = nic_is_usable(row->nic);
        nic_watch(row->nic, on_nic_change, row);
        on_nic_change(row);
    }
    if (endpoint->nic_count) /* for what has changed until now */
        links_review_by(endpoint, 0);
}

void upkeep_stop(struct verve_endpoint *endpoint)
{
    for (uint32_t i = 0; i < endpoint->nic_count; i++)
        nic_watch(endpoint->nics[i], NULL, NULL);
}
