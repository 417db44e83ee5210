/* An endpoint from open to close. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "base/lines.h"
#include "rpc/link_upkeep.h"
#include "rpc/links.h"
#include "rpc/managed.h"
#include "rpc/observer.h"
#include "transport/call/cancel.h"
#include "verbs/device/nic.h"

#include <errno.h>
#include <stdio.h>

/* How long closing waits for the NIC to finish reading the application's buffers. */
#define CLOSE_LINGER SECOND

/* For each NIC and direction. */
#define BORROWED_BULK_QPS 64

static void destroy(struct verve_endpoint *endpoint)
{
    upkeep_stop(endpoint);
    if (endpoint->control)
        control_close(endpoint->control);
    while (task_queue_run(&endpoint->task_queue, INT32_MAX))
        continue;
    thread_pool_destroy(endpoint->workers);
    loop_close(endpoint);
    links_close(endpoint);
    engine_destroy(&endpoint->engine);
    process_remove_endpoint(endpoint);
    task_queue_destroy(&endpoint->task_queue);
    pthread_mutex_destroy(&endpoint->sessions_lock);
    pthread_mutex_destroy(&endpoint->slots_lock);
    pool_empty(&endpoint->spare_managed);
    observer_free(endpoint->observer);
    free(endpoint->invoke_reply);
    free(endpoint);
}

static int start(struct verve_endpoint *endpoint)
{
    const struct settings *settings = &endpoint->settings;
    struct engine_limits limits = {settings->peer_timeout, settings->max_queue_delay,
                                   settings->max_reassembly, settings->workers};
    int error = engine_init(&endpoint->engine, &session_hooks, &limits);
    endpoint->engine.calls.manage = managed_submit;
    endpoint->engine.calls.server.cancel_children = managed_cancel_children;
    if (!error)
        error = process_add_endpoint(endpoint);
    if (!error)
        error = links_open(endpoint);
    if (!error)
        upkeep_start(endpoint);
    endpoint->engine.bulk.find_unregistered = memory_find_unregistered;
    endpoint->engine.bulk.places = BORROWED_BULK_QPS * endpoint->nic_count;
    struct control *control = NULL;
    if (!error)
        error = control_open(&control, settings, &endpoint->task_queue, &session_events, endpoint);
    endpoint->control = error ? NULL : control;
    return error;
}

static int open_with(verve_endpoint **opened, const struct settings *settings)
{
    struct verve_endpoint *endpoint = calloc_lines(sizeof(*endpoint));
    if (!endpoint)
        return fail(-ENOMEM, "out of memory for an endpoint");
    int error = task_queue_init(&endpoint->task_queue);
    if (error) {
        free(endpoint);
        return error;
    }
    clock_init();
    endpoint->settings = *settings;
    set_owner(endpoint, this_thread());
    endpoint->poller = this_thread();
    endpoint->epoll_fd = endpoint->timer_fd = -1;
    pthread_mutex_init(&endpoint->sessions_lock, NULL);
    pthread_mutex_init(&endpoint->slots_lock, NULL);
    list_init(&endpoint->managed);
    list_init(&endpoint->device_ranges);
    list_init(&endpoint->link);
    list_init(&endpoint->sessions);
    poll_choose(endpoint);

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

static bool has_unfinished_work(struct verve_endpoint *endpoint)
{
    return endpoint->away || task_queue_has_tasks(&endpoint->task_queue) ||
           !list_empty(&endpoint->engine.bulk.settling) || endpoint->engine.bulk.ends ||
           engine_next_deadline(&endpoint->engine) == 0;
}

static void finish_work(struct verve_endpoint *endpoint)
{
    int64_t give_up_at = clock_now() + CLOSE_LINGER;
    while (verve_poll(endpoint) >= 0 && has_unfinished_work(endpoint)) {
        /* A paused port may never complete its sends. They only read, and die with the link. */
        for (struct link **link = endpoint->engine.scheduler.links;
             *link && clock_now() > give_up_at; link++)
            (*link)->completed = (*link)->posted;
        loop_wait(endpoint, clock_now() + MILLISECOND);
    }
}

int verve_close(verve_endpoint *endpoint)
{
    if (!endpoint)
        return 0;
    loop_thread_stop(endpoint);
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    endpoint->closing = true;
    stop_listening(endpoint);
    verve_flush(endpoint);

    /* The extra hold keeps handles good for slow handlers that are still running. */
    list_for_each (node, &endpoint->sessions) {
        connection_hold(&session_at(node)->connection);
        session_close(session_at(node));
    }
    finish_work(endpoint);
    list_for_each (node, &endpoint->sessions)
        requests_abandon_detached(&session_at(node)->connection);
    finish_work(endpoint);
    list_for_each (node, &endpoint->sessions)
        connection_release(&session_at(node)->connection);
    endpoint->poller = 0;
    destroy(endpoint);
    return 0;
}

int verve_describe(verve_endpoint *endpoint, struct verve_endpoint_info *info, size_t size)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    enum verve_transport preferred =
        transport_preferred(endpoint->transports, &endpoint->settings, endpoint->rc_sessions);
    struct link *const *links = endpoint->rows->links;
    struct verve_endpoint_info all = {
        .gid_index = -1,
        .numa_node = endpoint->settings.pages.numa_node,
        .preferred = preferred,
        .page_size = links[preferred] ? links[preferred]->page_size : 0,
    };
    for (int i = 0; i < TRANSPORT_COUNT; i++)
        all.direct |= links[i] && links[i]->direct ? TRANSPORT_BIT(i) : 0;
    memcpy(all.address, endpoint->address, sizeof(all.address));
    if (endpoint->nic_count) {
        struct nic_choice choice;
        nic_current(endpoint->nics[0], &choice);
        memcpy(all.device, choice.device, sizeof(all.device));
        ip_format(&choice.gid, all.gid);
        all.port = choice.port;
        all.gid_index = choice.gid_index;
    }
    copy_info(info, size, &all, sizeof(all));
    return 0;
}
