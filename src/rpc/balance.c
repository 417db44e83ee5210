/* Which member of a pool gets a call, and whether another one gets it too. */
#include "rpc/pool.h"

#include "base/error.h"
#include "transport/call/submit.h"

#include <errno.h>

/* The budget, in which a call earns just under a tenth of a retry. */
#define CALL_EARNS  9
#define RETRY_COSTS 100
#define BUDGET_MAX  (10 * RETRY_COSTS)

/* A request that kills its server must not kill them all. */
#define LOST_MAX     3
#define ATTEMPTS_MAX 16

/* How long a member that has refused a call is passed over. */
#define BUSY_TIME (10 * MILLISECOND)

/* Choices after which an idle member that seemed slow gets a call, for each member. It keeps their
 * share of all calls under 0.5%. */
#define PROBE_EVERY 200

void balancer_init(struct server_pool *pool)
{
    pool->random = (uint64_t)clock_now() ^ (uintptr_t)pool;
    pool->budget = BUDGET_MAX;
}

static uint32_t random_below(struct server_pool *pool, uint32_t limit)
{
    pool->random = pool->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((pool->random >> 32) * limit >> 32);
}

static const struct connection *member_connection(const struct pool_member *member)
{
    const struct connection *connection = &member->session->connection;
    return connection->forward ? connection->forward : connection;
}

static bool is_live(const struct pool_member *member)
{
    return member->is_up && member->name && !member_connection(member)->path.error;
}

/* A live one that can queue a call; else the last live one, or NULL. */
static struct pool_member *find_room(const struct server_pool *pool)
{
    struct pool_member *live = NULL;
    for (uint32_t i = 0; i < pool->member_count; i++) {
        if (!is_live(pool->members[i]))
            continue;
        live = pool->members[i];
        if (!calls_are_full(member_connection(live)))
            break;
    }
    return live;
}

static int check_room(const struct server_pool *pool)
{
    const struct pool_member *member = find_room(pool);
    return member && calls_are_full(member_connection(member))
               ? fail(-ENOBUFS, "max_queued calls already wait for each server of the pool")
               : 0;
}

/* The first live one from a random place on, other than the two given. */
static struct pool_member *draw(struct server_pool *pool, int64_t idle_at,
                                const struct pool_member *avoid, const struct pool_member *drawn)
{
    uint32_t count = pool->member_count;
    for (uint32_t i = 0, start = random_below(pool, count); i < count + 4 && count; i++) {
        /* Fresh draws first, or the neighbour of one that is down would get its share. */
        struct pool_member *member =
            pool->members[i < 4 ? random_below(pool, count) : (start + i) % count];
        if (member != avoid && member != drawn && member->busy_until <= idle_at && is_live(member))
            return member;
    }
    return NULL;
}

static bool is_due_a_probe(const struct pool_member *member)
{
    const struct server_pool *pool = member->pool;
    return !member->calls &&
           pool->choices - member->last_chosen > (uint64_t)PROBE_EVERY * pool->member_count;
}

/* The one that should answer much sooner, or else the one with fewer calls. */
static bool is_better(const struct pool_member *a, const struct pool_member *b)
{
    double a_takes = (double)a->pace * (a->calls + 1);
    double b_takes = (double)b->pace * (b->calls + 1);
    if (is_due_a_probe(a) || is_due_a_probe(b))
        return is_due_a_probe(a);
    if (a->pace && b->pace && MAX(a_takes, b_takes) > 1.5 * MIN(a_takes, b_takes))
        return a_takes < b_takes;
    return a->calls < b->calls;
}

/* Among those that are not busy at `idle_at`; NULL if there is none. */
static struct pool_member *choose(struct server_pool *pool, int64_t idle_at,
                                  const struct pool_member *avoid)
{
    struct pool_member *first = draw(pool, idle_at, avoid, NULL);
    struct pool_member *second = first ? draw(pool, idle_at, avoid, first) : NULL;
    return second && is_better(second, first) ? second : first;
}

static int send_to(struct managed_call *managed, struct pool_member *member)
{
    int error;
    struct attempt *attempt = managed_attempt(managed, member->session, &error);
    if (!attempt)
        return error;
    attempt->member = member;
    attempt->ahead = member->calls++;
    member->last_chosen = ++member->pool->choices;
    managed->last = member;
    return 0;
}

static void set_timer(struct managed_call *managed, int64_t at, void (*expire)(struct timer *timer))
{
    list_remove(&managed->timer.link);
    managed->timer.expire = expire;
    if (at != NEVER)
        scheduler_start_timer(managed->session->connection.path.scheduler, &managed->timer, at);
}

static void hedge(struct timer *timer)
{
    struct managed_call *managed = container_of(timer, struct managed_call, timer);
    struct server_pool *pool = managed->session->pool;
    struct pool_member *member = choose(pool, clock_now(), managed->last);
    if (!member || pool->budget < RETRY_COSTS || send_to(managed, member))
        return;
    pool->budget -= RETRY_COSTS;
    path_count(&pool->handle->connection.path, VERVE_HEDGES, 1);
}

/* Sets verve_errmsg() to why no member is up, and returns whether one may yet be at its first
 * attempt. */
static bool explain_outage(const struct server_pool *pool)
{
    const struct path_state *failed = NULL;
    bool is_connecting = !pool->member_count && !pool->name_error;
    for (uint32_t i = 0; i < pool->member_count; i++) {
        const struct path_state *path = &pool->members[i]->session->connection.path;
        is_connecting |= !path->error || path->error == -EAGAIN;
        failed = path->error ? path : failed;
    }
    if (failed)
        path_explain(failed);
    else
        error_set("%s", pool->name_error ? pool->name_error : "still connecting");
    error_set("none of the pool's %u servers is up: %s", pool->member_count, verve_errmsg());
    return is_connecting;
}

static void time_out(struct timer *timer)
{
    struct managed_call *managed = container_of(timer, struct managed_call, timer);
    explain_outage(managed->session->pool);
    managed_give_up(managed, fail(-ETIMEDOUT, "it timed out, and %s", verve_errmsg()));
}

static void route(struct managed_call *managed)
{
    struct server_pool *pool = managed->session->pool;
    struct connection *handle = &pool->handle->connection;
    struct pool_member *member = choose(pool, handle->path.scheduler->now, managed->last);
    member = member ? member : choose(pool, NEVER, NULL);
    if (member && calls_are_full(member_connection(member)))
        member = find_room(pool);
    if (handle->closed) {
        managed_give_up(managed, fail(-ECANCELED, "the pool was closed here"));
    } else if (member) {
        int error = send_to(managed, member);
        if (error)
            managed_give_up(managed, error);
        else if (managed->attempt_count > 1)
            path_count(&handle->path, VERVE_RETRIES, 1);
        else
            pool->budget = MIN(pool->budget + CALL_EARNS, BUDGET_MAX);
        bool hedges = !error && managed->is_hedged && pool->slow_call;
        set_timer(managed, hedges ? managed->attempts[0].began + pool->slow_call : NEVER, hedge);
    } else if (managed->call->flags & VERVE_CALL_FAIL_FAST && !explain_outage(pool)) {
        managed_give_up(managed, -ENOTCONN);
    } else {
        list_append(&pool->waiting, &managed->queued);
        handle->table.waiting_count++;
        set_timer(managed, managed->deadline, time_out);
    }
}

void balancer_route_waiting(struct server_pool *pool)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &pool->waiting);
    while (!list_empty(&due)) {
        struct managed_call *managed = container_of(due.next, struct managed_call, queued);
        list_remove(&managed->queued);
        pool->handle->connection.table.waiting_count--;
        route(managed);
    }
}

/* It believes good news sooner than bad, since one cold call says little. */
static void note_time(const struct attempt *attempt, int64_t took, bool is_whole)
{
    struct pool_member *member = attempt->member;
    struct server_pool *pool = member->pool;
    int64_t pace = MAX(took / (attempt->ahead + 1), 1);
    if (pace > member->pace)
        member->pace += member->pace ? (MIN(pace, 8 * member->pace) - member->pace) / 8 : pace;
    else if (is_whole)
        member->pace -= (member->pace - pace) / (pace < member->pace / 4 ? 1 : 8);

    /* These steps balance where one call in twenty is slower. */
    int64_t step = pool->slow_call / 256 + 1;
    if (is_whole && !pool->slow_call)
        pool->slow_call = 2 * took;
    else if (took > pool->slow_call && pool->slow_call)
        pool->slow_call += 19 * step;
    else if (is_whole)
        pool->slow_call = MAX(pool->slow_call - step, 1);
}

/* Losing a server is no sign of overload, so only a refusal draws on the budget. */
static bool deserves_retry(struct attempt *attempt, int64_t now)
{
    struct managed_call *managed = attempt->managed;
    struct server_pool *pool = attempt->member->pool;
    struct verve_call *sent = &attempt->sent.call;
    if (now >= managed->deadline || managed->attempt_count >= ATTEMPTS_MAX ||
        pool->handle->connection.closed ||
        (sent->may_have_run &&
         (!(managed->call->flags & VERVE_CALL_IDEMPOTENT) || ++managed->lost >= LOST_MAX)))
        return false;
    if (call_state(sent)->progress.connection_failed || sent->status == -ESHUTDOWN)
        return true;
    if ((sent->status != -EBUSY && sent->status != -ENOBUFS && sent->status != -ENOMEM) ||
        pool->budget < RETRY_COSTS || !draw(pool, now, attempt->member, NULL))
        return false;
    pool->budget -= RETRY_COSTS;
    return true;
}

void balancer_retire_if_idle(struct pool_member *member)
{
    if (!member->name && !member->calls)
        session_close(member->session);
}

static bool attempt_ended(struct attempt *attempt, bool is_wanted)
{
    struct pool_member *member = attempt->member;
    int status = attempt->sent.call.status;
    int64_t now = clock_now();
    member->calls--;
    if (!status || status == -ETIMEDOUT || status == -ECANCELED)
        note_time(attempt, now - attempt->began, !status);
    if (status == -EBUSY)
        member->busy_until = now + BUSY_TIME;
    bool retries = is_wanted && status && deserves_retry(attempt, now);
    if (!member->name && !member->calls) { /* closing sets a message of its own */
        char reason[ERROR_TEXT_SIZE];
        memcpy(reason, verve_errmsg(), sizeof(reason));
        balancer_retire_if_idle(member);
        error_set("%s", reason);
    }
    return retries;
}

const struct router balancer = {route, attempt_ended, check_room};
