/* An endpoint from open to close, and who owns it. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "rpc/session.h"
#include "rpc/workers.h"
#include "transport/request.h"
#include "verbs/device/nic.h"

#include <errno.h>
#include <stdio.h>

/* The least that a drain waits for acknowledgements once all is sent. A client that waits for a
 * reply is polling and answers; one that is not polling may never do so. */
#define LEAST_LINGER (250 * MILLISECOND)

/* How long closing waits for the NIC to finish reading the application's buffers. */
#define CLOSE_LINGER SECOND

const char *verve_version(void)
{
    return VERVE_VERSION;
}

const char *verve_transport_name(enum verve_transport transport)
{
    static const char *const names[TRANSPORT_COUNT] = {"none", "rc", "ud", "udp"};
    return names[(unsigned)transport < TRANSPORT_COUNT ? transport : VERVE_TRANSPORT_NONE];
}

int refuse_thread(const struct verve_endpoint *endpoint)
{
    if (endpoint->forked)
        return fail(-EPERM, "an endpoint does not work in a forked child; open a new one there");
    if (is_owner(endpoint))
        return fail(-EDEADLK, "a handler or callback cannot run the loop or give it away; use "
                              "verve_submit, or mark the handler VERVE_HANDLER_SLOW");
    return fail(-EPERM, "this thread does not own the endpoint; hand it the work with verve_post, "
                        "or take it over with verve_detach and verve_attach");
}

void copy_info(void *to, size_t size, const void *from, size_t known_size)
{
    memset(to, 0, size);
    memcpy(to, from, MIN(size, known_size));
}

static void destroy(struct verve_endpoint *endpoint)
{
    if (endpoint->control)
        control_close(endpoint->control);
    while (task_queue_run(&endpoint->task_queue, INT32_MAX))
        continue;
    workers_destroy(endpoint);
    loop_close(endpoint);
    links_close(endpoint);
    engine_destroy(&endpoint->engine);
    process_remove_endpoint(endpoint);
    task_queue_destroy(&endpoint->task_queue);
    pthread_mutex_destroy(&endpoint->sessions_lock);
    free(endpoint->invoke_reply);
    free(endpoint);
}

static int start(struct verve_endpoint *endpoint)
{
    const struct settings *settings = &endpoint->settings;
    int error = engine_init(&endpoint->engine, &session_hooks, settings->peer_timeout,
                            settings->max_reassembly);
    if (!error)
        error = process_add_endpoint(endpoint);
    if (!error)
        error = links_open(endpoint);
    struct control *control = NULL;
    if (!error)
        error = control_open(&control, settings, &endpoint->task_queue, &session_events, endpoint);
    endpoint->control = error ? NULL : control;
    return error;
}

static int open_with(verve_endpoint **opened, const struct settings *settings)
{
    struct verve_endpoint *endpoint = calloc(1, sizeof(*endpoint));
    if (!endpoint)
        return fail(-ENOMEM, "out of memory for an endpoint");
    int error = task_queue_init(&endpoint->task_queue);
    if (error) {
        free(endpoint);
        return error;
    }
    clock_init();
    endpoint->settings = *settings;
    endpoint->owner = this_thread();
    endpoint->poller = this_thread();
    endpoint->epoll_fd = endpoint->timer_fd = -1;
    pthread_mutex_init(&endpoint->sessions_lock, NULL);
    list_init(&endpoint->link);
    list_init(&endpoint->sessions);
    list_init(&endpoint->slow_methods);
    turn_choose(endpoint);

    error = start(endpoint);
    if (error)
        destroy(endpoint);
    else
        *opened = endpoint;
    return error;
}

int verve_open(verve_endpoint **endpoint, const verve_config *config)
{
    *endpoint = NULL;
    if (config)
        return open_with(endpoint, config_settings(config));
    verve_config *loaded = verve_config_new();
    int error = loaded ? verve_config_load(loaded, NULL, NULL) : -ENOMEM;
    if (!error)
        error = open_with(endpoint, config_settings(loaded));
    verve_config_free(loaded);
    return error;
}

static void stop_listening(struct verve_endpoint *endpoint)
{
    if (endpoint->address[0])
        control_stop_listening(endpoint->control);
    endpoint->address[0] = 0;
}

static bool has_unfinished_work(const struct verve_endpoint *endpoint)
{
    return endpoint->away || task_queue_has_tasks(&endpoint->task_queue) ||
           !list_empty(&endpoint->engine.settling) || engine_next_deadline(&endpoint->engine) == 0;
}

static void finish_work(struct verve_endpoint *endpoint)
{
    int64_t give_up_at = clock_now() + CLOSE_LINGER;
    while (verve_poll(endpoint) >= 0 && has_unfinished_work(endpoint)) {
        /* A paused port may never complete its sends. They only read, and die with the link. */
        for (struct link **link = endpoint->engine.links; *link && clock_now() > give_up_at; link++)
            (*link)->completed = (*link)->posted;
        loop_wait(endpoint, clock_now() + MILLISECOND);
    }
}

int verve_close(verve_endpoint *endpoint)
{
    if (!endpoint)
        return 0;
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    endpoint->closing = true;
    stop_listening(endpoint);
    engine_flush(&endpoint->engine, clock_now());

    /* The extra hold keeps handles good for slow handlers that are still running. */
    list_for_each (node, &endpoint->sessions) {
        session_hold(&session_at(node)->core);
        session_close(session_at(node));
    }
    finish_work(endpoint);
    list_for_each (node, &endpoint->sessions)
        requests_abandon_detached(&session_at(node)->core);
    finish_work(endpoint);
    list_for_each (node, &endpoint->sessions)
        session_release(&session_at(node)->core);
    endpoint->poller = NULL;
    destroy(endpoint);
    return 0;
}

int verve_listen(verve_endpoint *endpoint, const char *address)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing || endpoint->engine.draining)
        return fail(-ESHUTDOWN, "the endpoint is draining or closing");
    if (endpoint->address[0])
        return fail(-EALREADY, "the endpoint already listens at %s", endpoint->address);
    char bound[ADDRESS_TEXT_SIZE];
    int error = control_listen(endpoint->control, address, bound);
    if (!error)
        memcpy(endpoint->address, bound, sizeof(bound));
    return error;
}

static bool any_accepted(struct verve_endpoint *endpoint, bool (*test)(const struct session *))
{
    list_for_each (node, &endpoint->sessions)
        if (!session_at(node)->core.client && test(&session_at(node)->core))
            return true;
    return false;
}

/* Returns false if the deadline came first. */
static bool run_while_any(struct verve_endpoint *endpoint, bool (*test)(const struct session *),
                          int64_t deadline)
{
    verve_poll(endpoint);
    while (any_accepted(endpoint, test)) {
        if (clock_now() >= deadline)
            return false;
        loop_wait(endpoint, deadline);
    }
    return true;
}

static void probe_accepted(struct verve_endpoint *endpoint)
{
    list_for_each (node, &endpoint->sessions) {
        struct session *session = &session_at(node)->core;
        if (!session->client && session_is_up(session) && !session->probe_unanswered &&
            (session->reliable || session_is_unconfirmed(session)))
            session_probe(session);
    }
}

int verve_drain(verve_endpoint *endpoint, int64_t timeout_ns)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    int64_t deadline = time_after(clock_now(), timeout_ns);
    stop_listening(endpoint);
    engine_drain(&endpoint->engine);
    if (!run_while_any(endpoint, session_is_busy, deadline))
        return fail(-ETIMEDOUT, "some requests are still unanswered, or their replies unsent");

    /* Longer than one of RC's retries. Twice, since the first answer may be to an older probe. */
    int64_t give_up_at = clock_now() + MAX(LEAST_LINGER, endpoint->settings.peer_timeout / 4);
    for (int round = 0; round < 2; round++) {
        probe_accepted(endpoint);
        if (!run_while_any(endpoint, session_is_unconfirmed, MIN(deadline, give_up_at)) &&
            deadline < give_up_at)
            return fail(-ETIMEDOUT, "every reply is sent, but some clients have not confirmed it");
    }
    return 0;
}

int verve_detach(verve_endpoint *endpoint)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    endpoint->poller = NULL;
    endpoint->owner = NULL;
    return 0;
}

int verve_attach(verve_endpoint *endpoint)
{
    void *nobody = NULL;
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!atomic_compare_exchange_strong(&endpoint->owner, &nobody, this_thread()))
        return fail(-EBUSY, "the endpoint has an owner, which must call verve_detach first");
    endpoint->poller = this_thread();
    return 0;
}

int verve_describe(verve_endpoint *endpoint, struct verve_endpoint_info *info, size_t size)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    enum verve_transport preferred =
        transport_preferred(endpoint->transports, &endpoint->settings, endpoint->rc_sessions);
    struct verve_endpoint_info all = {
        .gid_index = -1,
        .numa_node = endpoint->settings.pages.numa_node,
        .preferred = preferred,
        .page_size = endpoint->links[preferred] ? endpoint->links[preferred]->page_size : 0,
    };
    memcpy(all.address, endpoint->address, sizeof(all.address));
    if (endpoint->nic) {
        struct nic_choice choice;
        nic_current(endpoint->nic, &choice);
        memcpy(all.device, choice.device, sizeof(all.device));
        ip_format(&choice.gid, all.gid);
        all.port = choice.port;
        all.gid_index = choice.gid_index;
    }
    copy_info(info, size, &all, sizeof(all));
    return 0;
}
