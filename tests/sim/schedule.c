#include "sim/schedule.h"

#include "memory/device_memory.h"
#include "transport/rail/rails.h"

#include <errno.h>

#define CALLS        12
#define PAIRS        2
#define FAILURE_CODE 77

struct world;

/* One call, and what its handler is to do. Its index is its method. */
struct story {
    struct verve_call call;
    struct world *world;
    struct sim_pair *pair;
    struct iovec data, body, response, response_body; /* the client's memory */
    struct iovec place, lent;                         /* the server's */
    size_t reply_len, reply_body_len;
    size_t fetched, range_len; /* bytes of the body */
    bool fetches, in_ranges, fails, defers;

    struct verve_request *request;
    bool in_flight, cancelled, body_arrived;
    int completions, runs, loans;
};

struct world {
    struct sim sim;
    struct sim_pair *pairs[PAIRS];
    struct story stories[CALLS];
    int64_t horizon; /* ns within which things are made to happen */
    int calls;
    bool restarts, honest;
    bool has_device_memory; /* some bodies are in it */
    bool authentic;         /* a meddler can then only lose packets, so what arrives is true */
};

enum stream {
    DATA,
    BODY,
    REPLY,
    REPLY_BODY
};

static uint8_t byte_at(const struct story *story, enum stream stream, size_t offset)
{
    return (uint8_t)(offset + offset / 251 + 17 * (size_t)story->call.method + 67 * (size_t)stream);
}

static struct iovec written(const struct story *story, enum stream stream, size_t len)
{
    uint8_t *bytes = sim_allocate(len);
    for (size_t i = 0; i < len && story->world->authentic; i++)
        bytes[i] = byte_at(story, stream, i);
    return (struct iovec){bytes, len};
}

static void check_bytes(struct story *story, enum stream stream, const uint8_t *bytes, size_t len)
{
    for (size_t i = 0; i < len && story->world->authentic; i++)
        SIM_REQUIRE(&story->world->sim, bytes[i] == byte_at(story, stream, i));
}

static struct iovec perhaps_on_device(struct world *world, struct iovec body)
{
    if (world->has_device_memory && body.iov_len && sim_chance(&world->sim, 0.5))
        SIM_REQUIRE(&world->sim, !device_memory_add(body.iov_base, body.iov_len));
    return body;
}

static int copy_on_device(void *to, const void *from, size_t len, void *arg)
{
    SIM_REQUIRE((struct sim *)arg, device_memory_holds(to, len) != device_memory_holds(from, len));
    memcpy(to, from, len);
    return 0;
}

static void hand_back(const struct sim_node *node, struct iovec *memory)
{
    SIM_REQUIRE(node->sim, !network_holds(node, memory->iov_base, memory->iov_len));
    if (device_memory_any() && device_memory_holds(memory->iov_base, memory->iov_len))
        device_memory_remove(memory->iov_base, memory->iov_len);
    free(memory->iov_base);
    *memory = (struct iovec){0};
}

static int64_t some_time(struct world *world)
{
    return (int64_t)sim_below(&world->sim, (uint64_t)world->horizon >> sim_below(&world->sim, 6));
}

/* ---- The server ---- */

static void on_released(void *arg)
{
    struct story *story = arg;
    SIM_REQUIRE(&story->world->sim, story->loans-- == 1);
    hand_back(story->pair->server_node, &story->lent);
}

static void reply(struct story *story)
{
    if (story->fails) {
        reply_prepare_failure(story->request, OUTCOME_FAILED, FAILURE_CODE);
        SIM_REQUIRE(&story->world->sim, !reply_send(story->request, NULL));
        return;
    }
    struct iovec data = written(story, REPLY, story->reply_len);
    struct reply_body body = {&story->lent, 1, on_released, story};
    if (story->reply_body_len) {
        story->lent =
            perhaps_on_device(story->world, written(story, REPLY_BODY, story->reply_body_len));
        story->loans++;
    }
    sim_reply(story->request, data.iov_base, data.iov_len, story->loans ? &body : NULL);
    free(data.iov_base);
}

static void on_received(verve_request *request, int status, void *arg);

static void fetch_next(struct story *story)
{
    struct sim *sim = &story->world->sim;
    size_t left = story->place.iov_len - story->fetched;
    story->range_len = story->in_ranges && sim_chance(sim, 0.7) ? sim_below(sim, left + 1) : left;
    struct iovec range = {(char *)story->place.iov_base + story->fetched, story->range_len};
    SIM_REQUIRE(sim,
                !request_claim_body(story->request, story->in_ranges ? story->fetched : WHOLE_BODY,
                                    &range, 1) &&
                    !request_fetch_body(story->request, &range, 1, on_received, story));
}

static void on_received(verve_request *request, int status, void *arg)
{
    struct story *story = arg;
    (void)request;
    story->fetched += story->range_len;
    if (!status && story->fetched < story->place.iov_len) {
        fetch_next(story);
        return;
    }
    story->body_arrived = !status;
    if (!status)
        check_bytes(story, BODY, story->place.iov_base, story->place.iov_len);
    hand_back(story->pair->server_node, &story->place);
    reply(story);
}

static void go_on(void *arg)
{
    struct story *story = arg;
    struct verve_request *request = story->request;
    sim_wake(story->pair->server_node);
    check_bytes(story, DATA, request->data, request->len);
    if (!story->fetches) {
        reply(story);
        return;
    }
    story->place = perhaps_on_device(
        story->world, (struct iovec){sim_allocate(request->body_len), request->body_len});
    fetch_next(story);
}

static void handle(verve_request *request, const void *data, size_t len, void *arg)
{
    struct story *story = arg;
    struct world *world = story->world;
    (void)data;
    if (story->runs++) {
        SIM_REQUIRE(&world->sim, !world->authentic);
        sim_reply(request, NULL, 0, NULL);
        return;
    }
    SIM_REQUIRE(&world->sim, len == story->call.request_len || !world->authentic);
    story->request = request;
    if (sim_chance(&world->sim, 0.2))
        story->pair->server_node->handler_time += some_time(world);
    if (story->defers && request_keep(request))
        sim_after(&world->sim, some_time(world), go_on, story);
    else
        go_on(story);
}

/* ---- The client ---- */

static void on_done(struct verve_call *call)
{
    struct story *story = call->arg;
    SIM_REQUIRE(&story->world->sim, !story->completions++);
    story->in_flight = false;
    if (!call->status) {
        check_bytes(story, REPLY, call->reply, call->reply_len);
        check_bytes(story, REPLY_BODY, story->response_body.iov_base, call->reply_body_len);
    }
    struct iovec *memory[] = {&story->data, &story->body, &story->response, &story->response_body};
    for (size_t i = 0; i < COUNT_OF(memory); i++)
        hand_back(story->pair->client_node, memory[i]);
}

static void cancel(void *arg)
{
    struct story *story = arg;
    if (!story->in_flight || call_state(&story->call)->progress.phase == CALL_CONCLUDED)
        return;
    story->cancelled = true;
    call_abort(&story->call, -ECANCELED);
    sim_wake(story->pair->client_node);
}

/* A meddler is a fuzzer, which wants short runs. A small MTU still gives them many fragments. */
static size_t some_size(struct sim *sim)
{
    if (sim->network.drops)
        return sim_below(sim,
                         sim_chance(sim, 0.97) ? sim->network.mtu << sim_below(sim, 3) : 20000);
    static const size_t bounds[] = {1, 64, 64, 64, 1100, 1100, 5000, 5000, 20000, 90000};
    if ((sim->network.nics > 1 || sim->network.borrows) && sim_chance(sim, 0.01))
        return MIB + sim_below(sim, 100000);
    return sim_below(sim, bounds[sim_below(sim, COUNT_OF(bounds))]);
}

static void begin(void *arg)
{
    struct story *story = arg;
    struct verve_call *call = &story->call;
    struct sim *sim = &story->world->sim;
    story->data = written(story, DATA, some_size(sim));
    story->body = perhaps_on_device(
        story->world, written(story, BODY, sim_chance(sim, 0.3) ? some_size(sim) : 0));
    story->response_body =
        perhaps_on_device(story->world, written(story, DATA, story->reply_body_len));
    if (sim_chance(sim, 0.5))
        story->response = written(story, DATA, story->reply_len >> sim_chance(sim, 0.1));
    call->request = story->data.iov_base;
    call->request_len = story->data.iov_len;
    call->body = &story->body;
    call->body_count = story->body.iov_len > 0;
    call->response = story->response.iov_base;
    call->response_size = story->response.iov_len;
    call->response_body = &story->response_body;
    call->response_body_count = story->reply_body_len > 0;
    /* Ends that a meddler has set at odds over a size send fragments until the call times out. */
    int64_t usual = sim->network.drops ? 200 * MILLISECOND : 0;
    call->timeout_ns = sim_chance(sim, 0.15) ? 1 + some_time(story->world) : usual;
    call->done = on_done;
    call->arg = story;
    SIM_REQUIRE(sim, !call_submit(story->pair->client, call));
    story->in_flight = true;
    sim_wake(story->pair->client_node);
    if (sim_chance(sim, 0.2))
        sim_after(sim, some_time(story->world) / 4, cancel, story);
}

/* ---- The schedule ---- */

static void restart(void *arg)
{
    struct world *world = arg;
    struct sim_pair *pair = world->pairs[sim_below(&world->sim, PAIRS)];
    bool client = sim_chance(&world->sim, 0.5);
    if (client || pair->server)
        sim_reset(client ? pair->client : pair->server);
}

static void pause_node(void *arg)
{
    struct world *world = arg;
    struct sim_pair *pair = world->pairs[0];
    sim_pause(sim_chance(&world->sim, 0.5) ? pair->client_node : pair->server_node,
              sim_chance(&world->sim, 0.2) ? 300 * MILLISECOND : some_time(world));
}

static void heal_port(void *nic)
{
    sim_set_port(nic, true);
}

static void heal_silence(void *nic)
{
    ((struct sim_nic *)nic)->is_silent = false;
}

/* Every fault is over well within peer_timeout, so it may fail no call. */
static void lose_path(void *arg)
{
    struct world *world = arg;
    struct sim *sim = &world->sim;
    const struct sim_pair *pair = world->pairs[sim_below(sim, PAIRS)];
    const struct connection *end = sim_chance(sim, 0.5) ? pair->server : pair->client;
    struct sim_node *node = sim_chance(sim, 0.5) ? pair->client_node : pair->server_node;
    struct sim_nic *nic = &node->nics[sim_below(sim, node->nic_count)];
    struct path *path = end ? end->path.link_path : NULL;
    int64_t span = sim_chance(sim, 0.5) ? some_time(world) : (int64_t)sim_below(sim, SECOND);
    uint64_t kind = sim_below(sim, 4);
    if (kind == 0) {
        sim_set_port(nic, false);
        sim_after(sim, span, heal_port, nic);
    } else if (kind == 1) {
        nic->is_silent = true;
        sim_after(sim, span, heal_silence, nic);
    } else if (kind == 2 && path) {
        sim_break_path(path);
    } else if (path) {
        sim_path_of(path)->is_silent = true;
    }
}

static double some_rate(struct sim *sim)
{
    static const double rates[] = {0, 0, 0.01, 0.05, 0.1, 0.3};
    return rates[sim_below(sim, COUNT_OF(rates))];
}

static void build_network(struct world *world)
{
    struct sim *sim = &world->sim;
    sim->network.reliable = sim_chance(sim, 0.3);
    sim->network.borrows = sim_chance(sim, 0.4);
    sim->network.nics = sim_chance(sim, 0.6) ? 1 : 2 + (unsigned)sim_below(sim, 2);
    sim->borrowed_bulk_qps = 1 + (uint32_t)sim_below(sim, 4);
    sim->network.sealed = sim->seed % 4 == 3;
    sim->network.tampering = sim->network.sealed ? some_rate(sim) : 0;
    world->authentic = world->honest || sim->network.sealed;
    sim->network.mtu = 256u << sim_below(sim, 5);
    sim->network.gbps = sim_chance(sim, 0.5) ? 100 : 2;
    sim->network.loss = some_rate(sim);
    sim->network.duplication = some_rate(sim);
    sim->network.reordering = some_rate(sim);
    sim->network.bulk_qp_failure = some_rate(sim);
    sim->network.registered = sim_chance(sim, 0.7);
    sim->network.mark_above = sim->network.reliable ? 0 : sim_below(sim, 2) * 8 * KIB;
    sim->max_reassembly = sim_chance(sim, 0.3)
                              ? (sim->network.nics > 1 || sim->network.borrows ? 1200000 : 90000)
                              : GIB;
    world->horizon = 50 * MICROSECOND << sim_below(sim, 8);

    struct sim_node *client = sim_add_node(sim);
    sim->network.nics -= sim->network.nics > 1 && sim_chance(sim, 0.2);
    struct sim_node *server = sim_add_node(sim);
    bool is_direct = (sim->network.reliable || sim->network.borrows) && !sim->network.sealed &&
                     sim->network.registered && sim_chance(sim, 0.7);
    world->has_device_memory = sim_chance(sim, 0.2);
    client->engine.bulk.copier = server->engine.bulk.copier =
        (struct copier){is_direct ? NULL : copy_on_device, sim};
    for (int i = 0; i < PAIRS; i++) {
        struct transport_parameters parameters = sim_default_parameters;
        parameters.slots = 1u << sim_below(sim, 4);
        parameters.window = 4u << sim_below(sim, 6);
        parameters.max_message = 4 * MIB;
        parameters.congestion_control = sim_chance(sim, 0.8);
        world->pairs[i] = sim_connect(client, server, &parameters);
    }
}

static void plan(struct world *world)
{
    struct sim *sim = &world->sim;
    for (uint16_t i = 0; i < (uint16_t)world->calls; i++) {
        struct story *story = &world->stories[i];
        story->world = world;
        story->call.method = i;
        story->pair = world->pairs[sim_below(sim, PAIRS)];
        story->reply_len = some_size(sim);
        story->reply_body_len = sim_chance(sim, 0.3) ? some_size(sim) : 0;
        story->fetches = sim_chance(sim, 0.6);
        story->in_ranges = sim_chance(sim, 0.5);
        story->fails = sim_chance(sim, 0.1);
        story->defers = sim_chance(sim, 0.4);
        SIM_REQUIRE(sim, !methods_set(&story->pair->server_node->engine.calls.server, i, handle,
                                      story, false));
        sim_after(sim, some_time(world), begin, story);
    }
    for (; sim_chance(sim, 0.3); world->restarts = true)
        sim_after(sim, some_time(world), restart, world);
    while (sim_chance(sim, 0.3))
        sim_after(sim, some_time(world), pause_node, world);
    while (sim_chance(sim, 0.4))
        sim_after(sim, some_time(world), lose_path, world);
}

static bool is_true_result(const struct story *story)
{
    const struct verve_call *call = &story->call;
    if (story->runs && !call->may_have_run)
        return false;
    switch (call->status) {
    case 0:
        return story->runs && !story->fails && story->body_arrived == story->fetches &&
               call->reply_len == story->reply_len && call->reply_body_len == story->reply_body_len;
    case -EREMOTEIO:
        return story->runs && story->fails && call->code == FAILURE_CODE;
    case -EOVERFLOW:
        return story->runs && call->response_size < story->reply_len;
    case -ECANCELED:
        return story->cancelled;
    case -ETIMEDOUT:
        return call->timeout_ns;
    case -EBUSY:
        return call->timeout_ns && !call->may_have_run;
    default:
        return call->status == -ECONNRESET && story->world->restarts;
    }
}

/* A server keeps only replies that have gone. */
static void check_at_rest(struct sim *sim, const struct connection *connection)
{
    SIM_REQUIRE(sim, connection && path_is_up(&connection->path));
    SIM_REQUIRE(sim, rails_ready(&connection->path));
    SIM_REQUIRE(sim, list_empty(&connection->path.sent) && !path_has_queued(&connection->path));
    for (uint32_t i = 0; i < MAX(connection->table.call_slots, connection->table.request_slots);
         i++) {
        const struct verve_request *kept = connection->table.slots[i].owner;
        SIM_REQUIRE(sim, !kept || (!connection->table.is_client && request_has_reply(kept) &&
                                   kept->frame.state == FRAME_SENT && !kept->held.data));
    }
}

static void count(struct world *world, struct schedule_tally *tally)
{
    for (const struct story *story = world->stories; story < world->stories + world->calls;
         story++) {
        tally->calls++;
        tally->succeeded += story->call.status == 0;
        tally->cancelled += story->call.status == -ECANCELED;
        tally->timed_out += story->call.status == -ETIMEDOUT;
        tally->reset += story->call.status == -ECONNRESET;
        tally->never_ran += !story->call.may_have_run;
    }
    const struct sim_pair *pair = world->pairs[0];
    tally->retransmits += counter_get(&pair->client->path.counters, VERVE_RETRANSMITS);
    tally->forgeries += counter_get(&pair->client->path.counters, VERVE_DROPS_FORGED);
    tally->paths_lost += counter_get(&pair->client->path.counters, VERVE_PATHS_LOST);
    tally->striped += pair->client_node->nic_count > 1 && pair->client_node->nics[1].carried;
    tally->strangers +=
        counter_get(&pair->server_node->engine.scheduler.counters, VERVE_DROPS_STRANGER);
}

static bool all_completed(const struct world *world)
{
    for (int i = 0; i < world->calls; i++)
        if (!world->stories[i].completions)
            return false;
    return true;
}

/* Ends that are at odds probe each other for ever, since no control connection parts them here.
 * Most runs therefore end soon after their calls, and a few quiet ones go on past the peer timeout.
 */
static void run_meddled(struct world *world)
{
    struct sim *sim = &world->sim;
    int64_t end = sim->now + 12 * SECOND;
    int64_t earliest = sim->now + (sim->seed % 61 ? 0 : 5500 * MILLISECOND);
    while (sim->now < end && ((sim->now < earliest && sim->packets < 300) || !all_completed(world)))
        sim_run_for(sim, 50 * MILLISECOND);
}

void schedule_run(uint64_t seed, struct schedule_tally *tally,
                  bool (*meddler)(struct sim_packet *packet, void *arg), void *arg)
{
    struct world world = {.honest = !meddler, .calls = meddler ? CALLS / 3 : CALLS};
    struct sim *sim = &world.sim;
    sim_init(sim, seed);
    sim->network.drops = meddler;
    sim->network.arg = arg;
    build_network(&world);
    plan(&world);
    if (world.honest)
        SIM_REQUIRE(sim, sim_settle(sim, 200 * SECOND));
    else
        run_meddled(&world);
    for (int i = 0; i < world.calls; i++)
        SIM_REQUIRE(sim, world.stories[i].completions == 1);
    for (int i = 0; i < world.calls && world.honest; i++)
        SIM_REQUIRE(sim, is_true_result(&world.stories[i]) && !world.stories[i].loans);
    for (int i = 0; i < PAIRS && world.honest; i++) {
        check_at_rest(sim, world.pairs[i]->client);
        check_at_rest(sim, world.pairs[i]->server);
    }
    count(&world, tally);
    sim_finish(sim);
    for (int i = 0; i < world.calls; i++)
        SIM_REQUIRE(sim, !world.stories[i].loans && !world.stories[i].place.iov_base);
}
