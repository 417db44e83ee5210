/* What src/rpc does for the engine: its loop, its blocking work, and the life of its sessions. */
#include "base/error.h"
#include "sim/sim.h"
#include "transport/engine/lifecycle.h"
#include "transport/engine/transmit.h"
#include "transport/packet/path_keys.h"
#include "transport/rail/failover.h"

#include <errno.h>

#define POLL_GAP      100 /* ns from news to the poll that sees it */
#define CONTROL_DELAY (300 * MICROSECOND)

const struct transport_parameters sim_default_parameters = {
    .slots = 32, .window = 128, .max_message = 64 * MIB, .congestion_control = true};

struct sim_end {
    struct connection connection;
    struct sim_pair *pair;
};

struct finished_work {
    struct list link;
    struct blocking_work *work;
};

static struct sim_node *node_of(struct engine *engine)
{
    return container_of(engine, struct sim_node, engine);
}

static void poll_node(void *arg);

static void poll_by(struct sim_node *node, int64_t at)
{
    at = MAX(at, MAX(node->sim->now + POLL_GAP, node->paused_until));
    if (at >= node->poll_at)
        return;
    node->poll_at = at;
    sim_after(node->sim, at - node->sim->now, poll_node, node);
}

void sim_wake(struct sim_node *node)
{
    poll_by(node, 0);
}

void sim_pause(struct sim_node *node, int64_t span)
{
    node->paused_until = MAX(node->paused_until, node->sim->now + span);
    node->poll_at = NEVER;
    sim_wake(node);
}

static int finish_blocking_work(struct sim_node *node)
{
    int count = 0;
    list_for_each (link, &node->blocking_work) {
        struct blocking_work *work = container_of(link, struct finished_work, link)->work;
        list_unlink(link);
        free(link);
        work->done(work);
        count++;
    }
    return count;
}

static void poll_node(void *arg)
{
    struct sim_node *node = arg;
    struct engine *engine = &node->engine;
    struct scheduler *scheduler = &engine->scheduler;
    int64_t now = node->sim->now;
    if (now != node->poll_at)
        return;
    node->poll_at = NEVER;
    int64_t resumed_at = scheduler->resumed_at;
    engine->calls.server.slept = now != node->paused_until;
    engine_set_time(engine, now);
    if (now != node->paused_until) /* it was polling all along */
        scheduler->resumed_at = resumed_at;
    int packets = 0;
    for (unsigned i = 0; i < node->nic_count; i++)
        packets += node->nics[i].link.ops->poll(&node->nics[i].link);
    engine_transmit(engine, TRANSMIT_BUDGET);
    int work = packets + finish_blocking_work(node);
    if (now >= scheduler->wake_at || work > packets) {
        engine_set_time(engine, now + node->handler_time);
        engine_run_deferred(engine, now, packets);
        engine_set_time(engine, now + node->handler_time);
        engine_flush(engine, TRANSMIT_BUDGET);
        work += scheduler->work;
        scheduler->work = 0;
    }
    int64_t spent = packets * node->packet_time + node->handler_time;
    if (spent)
        sim_pause(node, spent);
    node->handler_time = 0;
    poll_by(node, work ? 0 : engine_next_deadline(engine));
}

static void run_work(void *arg)
{
    struct finished_work *finished = sim_allocate(sizeof(*finished));
    finished->work = arg;
    finished->work->run(arg);
    list_append(&node_of(finished->work->runner)->blocking_work, &finished->link);
    sim_wake(node_of(finished->work->runner));
}

static int start_blocking(struct scheduler *scheduler, struct blocking_work *work)
{
    struct engine *engine = container_of(scheduler, struct engine, scheduler);
    struct sim *sim = node_of(engine)->sim;
    work->runner = engine;
    sim_after(sim, (int64_t)sim_below(sim, CONTROL_DELAY), run_work, work);
    return 0;
}

/* ---- What the control connection and the NICs' events do for rails ---- */

/* Reaches a node's loop as the end of blocking work does. */
struct news {
    struct blocking_work work;
    struct sim_pair *pair;
    uint64_t connection_id; /* of its receiver */
    struct sim_nic *nic;
    struct frame_header frame;
    struct link_address payload;
};

static void do_nothing(struct blocking_work *work)
{
    (void)work;
}

static void cross_control(void *arg)
{
    struct news *news = arg;
    struct sim *sim = news->pair->client_node->sim;
    if (sim->network.control_is_cut && !sim->ending)
        sim_after(sim, 100 * MILLISECOND, cross_control, news);
    else
        run_work(&news->work);
}

static void deliver(struct blocking_work *work)
{
    struct news *news = container_of(work, struct news, work);
    bool to_client = node_of(work->runner) == news->pair->client_node;
    struct connection *to = to_client ? news->pair->client : news->pair->server;
    if (to && !news->pair->client_node->sim->ending && path_is_up(&to->path) &&
        !path_has_failed(&to->path) && to->path.connection_id == news->connection_id)
        SIM_REQUIRE(news->pair->client_node->sim,
                    failover_on_frame(&to->path, to_client, &news->frame));
    free(news);
}

static struct sim_pair *pair_of(const struct connection *connection)
{
    return container_of(connection, struct sim_end, connection)->pair;
}

static struct sim_node *peer_of(const struct connection *connection)
{
    const struct sim_pair *pair = pair_of(connection);
    return connection->table.is_client ? pair->server_node : pair->client_node;
}

static void tell_peer(struct path_state *path, const struct frame_header *frame,
                      const void *payload)
{
    struct sim_node *peer = peer_of(connection_of(path));
    struct news *news = sim_allocate(sizeof(*news));
    news->work = (struct blocking_work){do_nothing, deliver, .runner = &peer->engine};
    news->pair = pair_of(connection_of(path));
    news->connection_id = path->header.connection_id;
    news->frame = *frame;
    if (payload)
        memcpy(&news->payload, payload, frame->len);
    sim_after(peer->sim, (int64_t)sim_below(peer->sim, CONTROL_DELAY), cross_control, news);
}

static void on_stalled(struct connection *connection, bool wants_ping)
{
    const struct sim_node *peer = peer_of(connection);
    if (wants_ping && !peer->sim->network.control_is_cut &&
        peer->paused_until <= peer->sim->now + CONTROL_DELAY)
        failover_on_pong(&connection->path, connection->table.is_client, false);
}

static void on_port_event(struct blocking_work *work)
{
    struct sim_nic *nic = container_of(work, struct news, work)->nic;
    const struct id_table *ids = &nic->node->engine.scheduler.ids;
    for (uint32_t i = 0; i < ids->size; i++)
        if (ids->entries[i].path && !path_has_failed(ids->entries[i].path))
            failover_on_port(ids->entries[i].path, (unsigned)(nic - nic->node->nics));
    free(container_of(work, struct news, work));
}

void sim_set_port(struct sim_nic *nic, bool is_up)
{
    struct news *news = sim_allocate(sizeof(*news));
    nic->is_down = !is_up;
    news->work = (struct blocking_work){do_nothing, on_port_event, .runner = &nic->node->engine};
    news->nic = nic;
    run_work(&news->work);
}

static struct link *find_link(const struct path_state *path, unsigned nic, bool for_bulk)
{
    struct sim_nic *found = &node_of(engine_of(connection_of(path)))->nics[nic];
    (void)for_bulk;
    return found->is_down ? fail(NULL, "the port is down") : &found->link;
}

/* Each rail is a subnet. */
static unsigned nics_near(const struct path_state *path, const struct link_address *address)
{
    const struct sim *sim = peer_of(connection_of(path))->sim;
    size_t index;
    memcpy(&index, address, sizeof(index));
    const struct sim_nic *nic = index < sim->path_count ? sim->paths[index]->nic : NULL;
    return nic ? 1u << (nic - nic->node->nics) : 0;
}

static void no_options(const struct path_state *path, struct path_options *options)
{
    (void)path;
    *options = (struct path_options){0};
}

static void poll_every_link(struct scheduler *scheduler)
{
    (void)scheduler;
}

/* ---- Sessions ---- */

static struct connection *new_end(struct sim_pair *pair, const struct client_limits *limits)
{
    struct sim_node *node = limits ? pair->client_node : pair->server_node;
    struct sim_end *end = aligned_alloc(_Alignof(struct sim_end), sizeof(*end));
    SIM_REQUIRE(node->sim, end);
    end->pair = pair;
    SIM_REQUIRE(node->sim, !connection_init(&end->connection, &node->engine, "the peer", limits));
    end->connection.share = limits ? NULL : &pair->client_node->share;
    node->sim->sessions++;
    return &end->connection;
}

/* Each stream starts a few records before its second key, so that short runs change keys too. */
static struct path_keys *new_keys(const struct connection *connection, uint64_t peer_connection_id)
{
    uint64_t seed = connection->path.connection_id ^ peer_connection_id;
    struct path_secrets secrets;
    for (size_t i = 0; i < sizeof(secrets); i++)
        ((uint8_t *)&secrets)[i] = (uint8_t)((seed >> i % 8 * 8) + i);
    struct path_keys *keys = path_keys_new(&secrets, connection->table.is_client);
    SIM_REQUIRE(node_of(engine_of(connection))->sim, keys);
    keys->packets_in.next = keys->packets_out.next = (1ull << keys->packets_in.generation_bits) - 8;
    keys->chunks_in.next = keys->chunks_out.next = (1ull << keys->chunks_in.generation_bits) - 1;
    return keys;
}

static void start_end(struct connection *connection, struct path *path,
                      struct transport_parameters parameters, uint64_t peer_connection_id)
{
    struct sim_node *node = node_of(engine_of(connection));
    parameters.bulk_qps = node->sim->network.reliable || node->sim->network.borrows;
    parameters.nics = (uint8_t)node->nic_count;
    parameters.peer_nics = (uint8_t)peer_of(connection)->nic_count;
    parameters.peer_connection_id = peer_connection_id;
    parameters.keys = node->sim->network.sealed ? new_keys(connection, peer_connection_id) : NULL;
    engine_set_time(&node->engine, MAX(node->sim->now, node->engine.scheduler.now));
    scheduler_hold_link(&node->engine.scheduler, &node->nics->link);
    connection_start(connection, &node->nics->link, path, &parameters);
    sim_wake(node);
}

void sim_reset(struct connection *connection)
{
    path_fail(&connection->path, fail(-ECONNRESET, "the simulation ended the session"));
    sim_wake(node_of(engine_of(connection)));
}

/* Brings down whichever end is still up, and then both up again. */
static void reconnect(void *arg)
{
    struct sim_pair *pair = arg;
    struct sim *sim = pair->client_node->sim;
    if (sim->ending || (pair->server && path_is_up(&pair->client->path)))
        return;
    if (pair->server || path_is_up(&pair->client->path)) {
        sim_reset(pair->server ? pair->server : pair->client);
        return;
    }
    if (path_has_failed(&pair->client->path))
        return;
    pair->server = new_end(pair, NULL);
    uint64_t client_id = path_new_connection_id(&pair->client->path, sim_below(sim, UINT64_MAX));
    uint64_t server_id = path_new_connection_id(&pair->server->path, sim_below(sim, UINT64_MAX));
    struct link *links[] = {&pair->client_node->nics->link, &pair->server_node->nics->link};
    struct path *paths[2];
    struct link_address addresses[2];
    for (int i = 0; i < 2; i++)
        links[i]->ops->path_open(links[i], NULL, &paths[i], &addresses[i]);
    for (int i = 0; i < 2; i++)
        links[i]->ops->path_connect(links[i], paths[i], &addresses[!i]);
    start_end(pair->server, paths[1], pair->parameters, client_id);
    start_end(pair->client, paths[0], pair->parameters, server_id);
}

static void on_failed(struct connection *connection)
{
    struct sim_pair *pair = pair_of(connection);
    struct sim *sim = pair->client_node->sim;
    connection_stop(connection);
    if (!connection->table.is_client)
        pair->server = NULL;
    if (!connection->table.is_client || connection->closed)
        connection_release(connection);
    sim_after(sim, (int64_t)sim_below(sim, CONTROL_DELAY), reconnect, pair);
}

static void on_released(struct connection *connection)
{
    node_of(engine_of(connection))->sim->sessions--;
    free(container_of(connection, struct sim_end, connection));
}

static int64_t read_clock(struct server *server)
{
    const struct sim_node *node = container_of(server, struct sim_node, engine.calls.server);
    return node->sim->now + node->handler_time;
}

static int all_are_registered(struct bulk_context *context, const struct iovec *iov, int count)
{
    (void)context;
    (void)iov;
    return count;
}

struct sim_node *sim_add_node(struct sim *sim)
{
    static const struct link_hooks links = {find_link, nics_near,      no_options,
                                            tell_peer, start_blocking, poll_every_link};
    static const struct engine_hooks hooks = {.failed = on_failed,
                                              .stalled = on_stalled,
                                              .read_clock = read_clock,
                                              .released = on_released,
                                              .links = &links};
    struct sim_node *node = sim_allocate(sizeof(*node) + sim->network.nics * sizeof(*node->nics));
    node->nic_count = sim->network.nics;
    node->sim = sim;
    node->poll_at = NEVER;
    SIM_REQUIRE(sim, !engine_init(&node->engine, &hooks,
                                  &(struct engine_limits){5 * SECOND, VERVE_FOREVER,
                                                          sim->max_reassembly, 1}));
    node->engine.bulk.find_unregistered = all_are_registered;
    node->engine.bulk.places = sim->borrowed_bulk_qps;
    peer_share_init(&node->share);
    for (unsigned i = 0; i < node->nic_count; i++)
        network_attach(node, &node->nics[i]);
    list_init(&node->blocking_work);
    list_append(&sim->nodes, &node->among);
    return node;
}

struct sim_pair *sim_connect(struct sim_node *client, struct sim_node *server,
                             const struct transport_parameters *parameters)
{
    struct sim_pair *pair = sim_allocate(sizeof(*pair));
    *pair =
        (struct sim_pair){.client_node = client, .server_node = server, .parameters = *parameters};
    pair->client =
        new_end(pair, &(struct client_limits){30 * SECOND, 65536, parameters->max_message});
    list_append(&client->sim->pairs, &pair->among);
    reconnect(pair);
    return pair;
}

void sim_reply(struct verve_request *request, const void *data, size_t len,
               const struct reply_body *body)
{
    struct sim_node *node = node_of(engine_of(request->connection));
    SIM_REQUIRE(node->sim, !reply_check(request));
    sim_wake(node);
    if (!body && (reply_is_simple(request, len) ||
                  (reply_is_simple(request, 0) && reply_grow_store(request, len)))) {
        reply_simply(request, data, len);
        return;
    }
    size_t body_len = body ? iov_total(body->iov, body->count) : 0;
    SIM_REQUIRE(node->sim,
                !reply_prepare(request, &node->engine.bulk.buffers, data, len, body_len));
    SIM_REQUIRE(node->sim, !reply_send(request, body));
}

void sim_finish(struct sim *sim)
{
    sim->ending = true;
    list_for_each (link, &sim->pairs) {
        struct sim_pair *pair = container_of(link, struct sim_pair, among);
        pair->client->closed = true;
        sim_reset(pair->client);
        if (pair->server)
            sim_reset(pair->server);
    }
    sim_settle(sim, 100 * SECOND);
    SIM_REQUIRE(sim, sim->sessions == 0);
    list_for_each (link, &sim->nodes) {
        struct sim_node *node = container_of(link, struct sim_node, among);
        SIM_REQUIRE(sim, engine_next_deadline(&node->engine) == NEVER);
    }
    /* What is left are wake-ups for timers that were stopped, however far off they were. */
    SIM_REQUIRE(sim, sim_settle(sim, NEVER / 2));
    list_for_each (link, &sim->pairs)
        free(container_of(link, struct sim_pair, among));
    list_for_each (link, &sim->nodes) {
        struct sim_node *node = container_of(link, struct sim_node, among);
        SIM_REQUIRE(sim, !counter_get(&node->engine.scheduler.counters, VERVE_BUFFER_BYTES));
        SIM_REQUIRE(sim, !node->engine.calls.server.stored_bytes && !node->engine.bulk.ends);
        SIM_REQUIRE(sim,
                    2 * (uint32_t)node->engine.calls.spare_calls == node->engine.scheduler.replies);
        for (struct sim_nic *nic = node->nics; nic < node->nics + node->nic_count; nic++) {
            const struct link *idle = &nic->link;
            SIM_REQUIRE(sim, !idle->bounce_in_use[0] && !idle->bounce_in_use[1] && !idle->users &&
                                 !idle->granting && !idle->incoming);
            SIM_REQUIRE(sim, list_empty(&nic->bulk_qps) && list_empty(&nic->queued));
            network_detach(nic);
        }
        engine_destroy(&node->engine);
        free(node);
    }
    for (size_t i = 0; i < sim->path_count; i++) {
        SIM_REQUIRE(sim, sim->paths[i]->is_gone);
        free(sim->paths[i]);
    }
    free(sim->paths);
    free(sim->events);
}
