/* A pool's members, and the names that they come from. */
#include "rpc/pool.h"

#include "base/error.h"
#include "base/log.h"
#include "control/address.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>

/* Names are resolved again this often; the second while a member is down, or there is none. */
#define RESOLVE_PERIOD (10 * SECOND)
#define RESOLVE_SOON   SECOND

struct pool_name {
    struct list link;
    struct server_pool *pool;
    struct host_port address;
    bool is_numeric, is_resolving;
    int64_t resolved_at;
    struct blocking_work work; /* holds the pool's handle */
    struct addrinfo *found;
    int result; /* getaddrinfo's */
};

static struct pool_name *name_at(struct list *node)
{
    return container_of(node, struct pool_name, link);
}

/* ---- Members. Each holds the handle, and lasts as long as its session. ---- */

static void announce_pool(struct server_pool *pool, const struct verve_session *cause)
{
    struct verve_session *handle = pool->handle;
    struct verve_endpoint *endpoint = session_endpoint(handle);
    struct verve_session *live = NULL;
    for (uint32_t i = 0; i < pool->member_count && !live; i++)
        live = pool->members[i]->is_up ? pool->members[i]->session : NULL;
    session_publish(handle, live ? live : handle);
    if (handle->connection.closed || !!live == handle->announced_up)
        return;
    handle->announced_up = live;
    if (!live)
        path_explain(&cause->connection.path);
    if (endpoint->watcher)
        endpoint->watcher(handle, live ? VERVE_SESSION_UP : VERVE_SESSION_DOWN,
                          live ? 0 : cause->connection.path.error, endpoint->watcher_arg);
}

static void on_member_changed(struct verve_session *session, bool is_up)
{
    struct pool_member *member = session->member;
    struct server_pool *pool = member->pool;
    if (is_up && !member->is_up)
        member->pace = 0;
    member->is_up = is_up && !session->connection.closed;
    for (uint32_t i = 0; i < pool->member_count && session->connection.closed; i++)
        if (pool->members[i] == member)
            pool->members[i] = pool->members[--pool->member_count];
    balancer_route_waiting(pool);
    announce_pool(pool, session);
}

static void on_member_released(struct verve_session *session)
{
    struct verve_session *handle = session->member->pool->handle;
    free(session->member);
    connection_release(&handle->connection);
}

static const struct session_owner member_owner = {on_member_changed, on_member_released};

static int add_member(struct server_pool *pool, const struct pool_name *name, const char *address)
{
    for (uint32_t i = 0; i < pool->member_count; i++) {
        struct pool_member *member = pool->members[i];
        if (!member->session->connection.closed &&
            !strcmp(member->session->connector->address, address)) {
            member->name = member->name ? member->name : name;
            return 0;
        }
    }
    struct pool_member **members =
        reallocarray(pool->members, pool->member_count + 1, sizeof(struct pool_member *));
    pool->members = members ? members : pool->members;
    struct pool_member *member = members ? malloc(sizeof(*member)) : NULL;
    struct connector *connector =
        member ? connector_new(&pool->handle->connector->settings, address) : NULL;
    if (!connector) {
        free(member);
        return fail(-ENOMEM, "out of memory for a pool");
    }
    /* A certificate is for the name, not for what that resolves to. */
    char *identity = connector->settings.peer_identity;
    if (*session_endpoint(pool->handle)->settings.credential.cert_file && !identity[0] &&
        !name->is_numeric && strlen(name->address.host) < IDENTITY_SIZE)
        memcpy(identity, name->address.host, strlen(name->address.host) + 1);
    int error = 0;
    struct verve_session *session = session_new(session_endpoint(pool->handle), connector, &error);
    if (!session) {
        free(member);
        return error;
    }
    *member = (struct pool_member){.pool = pool, .session = session, .name = name};
    session->member = pool->members[pool->member_count++] = member;
    session->owner = &member_owner;
    connection_hold(&pool->handle->connection);
    session_connect(session);
    return 0;
}

/* ---- Names ---- */

static void look_up(struct blocking_work *work)
{
    struct pool_name *name = container_of(work, struct pool_name, work);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    name->result = getaddrinfo(name->address.host, NULL, &hints, &name->found);
}

static void replace_members(struct server_pool *pool, const struct pool_name *name)
{
    for (uint32_t i = 0; i < pool->member_count; i++)
        if (pool->members[i]->name == name)
            pool->members[i]->name = NULL;
    for (const struct addrinfo *entry = name->found; entry; entry = entry->ai_next) {
        struct sockaddr_in6 address = address_from_native(entry->ai_addr);
        char text[ADDRESS_TEXT_SIZE];
        address.sin6_port = htons(name->address.port);
        address_format(&address, text);
        if (add_member(pool, name, text))
            log_warning("cannot add %s to its pool: %s", text, verve_errmsg());
    }
    for (uint32_t i = 0; i < pool->member_count; i++)
        balancer_retire_if_idle(pool->members[i]);
}

/* A name that fails to resolve keeps the members that it had. */
static void on_resolved(struct blocking_work *work)
{
    struct pool_name *name = container_of(work, struct pool_name, work);
    struct server_pool *pool = name->pool;
    struct verve_session *handle = pool->handle;
    name->is_resolving = false;
    name->resolved_at = clock_now();
    if (name->result) {
        error_set("cannot resolve the name '%s': %s", name->address.host,
                  gai_strerror(name->result));
        free(pool->name_error);
        pool->name_error = strdup(verve_errmsg());
    } else {
        if (!handle->connection.closed)
            replace_members(pool, name);
        freeaddrinfo(name->found);
    }
    balancer_route_waiting(pool);
    connection_release(&handle->connection);
}

static void resolve_names(struct timer *timer)
{
    struct server_pool *pool = container_of(timer, struct server_pool, timer);
    struct verve_endpoint *endpoint = session_endpoint(pool->handle);
    int64_t now = clock_now();
    bool is_whole = pool->member_count;
    bool has_names = false;
    for (uint32_t i = 0; i < pool->member_count; i++)
        is_whole &= pool->members[i]->is_up;
    list_for_each (node, &pool->names) {
        struct pool_name *name = name_at(node);
        has_names |= !name->is_numeric;
        if (name->is_numeric || name->is_resolving ||
            (is_whole && name->resolved_at && now - name->resolved_at < RESOLVE_PERIOD))
            continue;
        name->work = (struct blocking_work){.run = look_up, .done = on_resolved};
        name->is_resolving = !blocking_work_start(endpoint, &name->work);
        if (name->is_resolving)
            connection_hold(&pool->handle->connection);
    }
    if (has_names)
        scheduler_start_timer(&endpoint->engine.scheduler, timer, now + RESOLVE_SOON);
}

static int add_name(struct server_pool *pool, const char *address)
{
    struct pool_name *name = calloc(1, sizeof(*name));
    if (!name)
        return fail(-ENOMEM, "out of memory for a pool");
    name->pool = pool;
    list_append(&pool->names, &name->link);
    int error = address_check(address);
    if (!error)
        error = address_parse(&name->address, address);
    if (error)
        return error;
    struct address_list list;
    char text[ADDRESS_TEXT_SIZE];
    name->is_numeric = address_numeric(&name->address, &list);
    if (!name->is_numeric)
        return 0;
    address_format(&list.at[0], text);
    return add_member(pool, name, text);
}

static int add_names(struct server_pool *pool, const char *addresses)
{
    char *copy = strdup(addresses);
    char *rest = copy;
    int error = copy ? 0 : fail(-ENOMEM, "out of memory for a pool");
    for (const char *address; !error && (address = strsep(&rest, ", \t\n"));)
        error = address[0] ? add_name(pool, address) : 0;
    free(copy);
    if (!error && list_empty(&pool->names))
        return fail(-EINVAL, "there is no address to connect to");
    return error;
}

/* ---- The handle: a session that never connects, and whose closing is its only change. ---- */

static void on_pool_closed(struct verve_session *handle, bool is_up)
{
    struct server_pool *pool = handle->pool;
    (void)is_up;
    list_remove(&pool->timer.link);
    for (uint32_t i = 0; i < pool->member_count; i++)
        session_close(pool->members[i]->session);
    balancer_route_waiting(pool);
}

static void on_pool_released(struct verve_session *handle)
{
    struct server_pool *pool = handle->pool;
    list_for_each (node, &pool->names)
        free(name_at(node));
    free(pool->members);
    free(pool->name_error);
    free(pool);
}

static const struct session_owner handle_owner = {on_pool_closed, on_pool_released};

int verve_connect_pool(verve_endpoint *endpoint, const char *addresses,
                       const verve_config *overrides, verve_session **session)
{
    BORROW(endpoint);
    struct verve_session *handle;
    *session = NULL;
    int error = session_prepare(endpoint, addresses, overrides, &handle);
    if (error)
        return error;
    struct server_pool *pool = calloc(1, sizeof(*pool));
    if (!pool) {
        session_close(handle);
        return fail(-ENOMEM, "out of memory for a pool");
    }
    *pool = (struct server_pool){.handle = handle, .timer.expire = resolve_names};
    list_init(&pool->names);
    list_init(&pool->waiting);
    list_init(&pool->timer.link);
    balancer_init(pool);
    handle->pool = pool;
    handle->owner = &handle_owner;
    handle->router = &balancer;
    handle->connection.is_pool = true;
    error = add_names(pool, addresses);
    if (error) {
        char reason[ERROR_TEXT_SIZE];
        memcpy(reason, verve_errmsg(), sizeof(reason));
        session_close(handle);
        return fail(error, "%s", reason);
    }
    resolve_names(&pool->timer);
    *session = handle;
    return 0;
}
