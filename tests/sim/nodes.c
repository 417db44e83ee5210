/* What src/rpc does for the engine: its loop, its errands, and the life of its sessions. */
#include "base/error.h"
#include "sim/sim.h"

#include <errno.h>

#define TURN          100 /* ns from news to the poll that sees it */
#define CONTROL_DELAY (300 * MICROSECOND)

const struct session_terms sim_default_terms = {
    .slots = 32, .window = 128, .max_message = 64 * MIB, .congestion_control = true};

struct sim_end {
    struct session session;
    struct sim_pair *pair;
};

struct finished_errand {
    struct list link;
    struct errand *errand;
};

static struct sim_node *node_of(struct engine *engine)
{
    return container_of(engine, struct sim_node, engine);
}

static void turn(void *arg);

static void turn_by(struct sim_node *node, int64_t at)
{
    at = MAX(at, MAX(node->sim->now + TURN, node->paused_until));
    if (at >= node->turn_at)
        return;
    node->turn_at = at;
    sim_after(node->sim, at - node->sim->now, turn, node);
}

void sim_wake(struct sim_node *node)
{
    turn_by(node, 0);
}

void sim_pause(struct sim_node *node, int64_t span)
{
    if (node->paused_until < node->sim->now)
        node->engine.polled_at = node->sim->now;
    node->paused_until = MAX(node->paused_until, node->sim->now + span);
    node->turn_at = NEVER;
    sim_wake(node);
}

static int finish_errands(struct sim_node *node)
{
    int work = 0;
    list_for_each (link, &node->errands) {
        struct errand *errand = container_of(link, struct finished_errand, link)->errand;
        list_unlink(link);
        free(link);
        errand->done(errand);
        work++;
    }
    return work;
}

static void turn(void *arg)
{
    struct sim_node *node = arg;
    struct engine *engine = &node->engine;
    int64_t now = node->sim->now;
    if (now != node->turn_at)
        return;
    node->turn_at = NEVER;
    if (now != node->paused_until) /* it was polling all along */
        engine->polled_at = now - TURN;
    engine_begin_poll(engine, now);
    if (engine->dirty)
        engine_flush(engine, now);
    int work = node->link.ops->poll(&node->link) + finish_errands(node);
    if (now >= engine->wake_at) {
        engine_chores(engine, now);
        engine_flush(engine, now);
        work += engine->work;
        engine->work = 0;
    } else if (engine->dirty) {
        engine_flush(engine, now);
    }
    turn_by(node, work ? 0 : engine_next_deadline(engine));
}

static void run_errand(void *arg)
{
    struct finished_errand *finished = sim_allocate(sizeof(*finished));
    finished->errand = arg;
    finished->errand->run(arg);
    list_append(&node_of(finished->errand->engine)->errands, &finished->link);
    sim_wake(node_of(finished->errand->engine));
}

static int start_errand(struct engine *engine, struct errand *errand)
{
    struct sim *sim = node_of(engine)->sim;
    errand->engine = engine;
    sim_after(sim, (int64_t)sim_below(sim, CONTROL_DELAY), run_errand, errand);
    return 0;
}

static struct session *new_end(struct sim_pair *pair, const struct session_limits *limits)
{
    struct sim_node *node = limits ? pair->client_node : pair->server_node;
    struct sim_end *end = sim_allocate(sizeof(*end));
    end->pair = pair;
    SIM_REQUIRE(node->sim, !session_init(&end->session, &node->engine, "the peer", limits));
    node->sim->sessions++;
    return &end->session;
}

static void start_end(struct session *session, struct sim_node *to, struct session_terms terms,
                      uint64_t peer_route)
{
    struct sim_node *node = node_of(session->engine);
    struct sim_path *path = sim_allocate(sizeof(*path));
    *path = (struct sim_path){.path.mtu = node->sim->network.mtu, .to = to};
    terms.peer_route = peer_route;
    node->engine.now = node->sim->now;
    SIM_REQUIRE(node->sim, !session_start(session, &node->link, &path->path, &terms));
    sim_wake(node);
}

static void end_session(struct session *session)
{
    session_break(session, fail(-ECONNRESET, "the simulation ended the session"));
    sim_wake(node_of(session->engine));
}

/* Brings down whichever end is still up, and then both up again. */
static void reconnect(void *arg)
{
    struct sim_pair *pair = arg;
    struct sim *sim = pair->client_node->sim;
    if (sim->ending || (pair->server && session_is_up(pair->client)))
        return;
    if (pair->server || session_is_up(pair->client)) {
        end_session(pair->server ? pair->server : pair->client);
        return;
    }
    if (list_linked(&pair->client->broken))
        return;
    pair->server = new_end(pair, NULL);
    uint64_t client_route = session_new_route(pair->client, sim_below(sim, UINT64_MAX));
    uint64_t server_route = session_new_route(pair->server, sim_below(sim, UINT64_MAX));
    start_end(pair->server, pair->client_node, pair->terms, client_route);
    start_end(pair->client, pair->server_node, pair->terms, server_route);
}

static void on_broken(struct session *session)
{
    struct sim_pair *pair = container_of(session, struct sim_end, session)->pair;
    struct sim *sim = pair->client_node->sim;
    session_stop(session);
    if (!session->client)
        pair->server = NULL;
    if (!session->client || session->closed)
        session_release(session);
    sim_after(sim, (int64_t)sim_below(sim, CONTROL_DELAY), reconnect, pair);
}

static void on_released(struct session *session)
{
    node_of(session->engine)->sim->sessions--;
    free(container_of(session, struct sim_end, session));
}

static void ignore(struct session *session)
{
    (void)session;
}

struct sim_node *sim_add_node(struct sim *sim)
{
    static const struct engine_hooks hooks = {on_broken, ignore, ignore, on_released, start_errand};
    struct sim_node *node = sim_allocate(sizeof(*node));
    node->sim = sim;
    node->turn_at = NEVER;
    SIM_REQUIRE(sim, !engine_init(&node->engine, &hooks, 5 * SECOND, sim->max_reassembly));
    network_attach(node);
    list_init(&node->errands);
    list_append(&sim->nodes, &node->among);
    return node;
}

struct sim_pair *sim_connect(struct sim_node *client, struct sim_node *server,
                             const struct session_terms *terms)
{
    struct sim_pair *pair = sim_allocate(sizeof(*pair));
    *pair = (struct sim_pair){.client_node = client, .server_node = server, .terms = *terms};
    pair->client = new_end(pair, &(struct session_limits){30 * SECOND, 65536, terms->max_message});
    list_append(&client->sim->pairs, &pair->among);
    reconnect(pair);
    return pair;
}

void sim_reply(struct verve_request *request, const void *data, size_t len,
               const struct reply_body *body)
{
    struct sim_node *node = node_of(request->session->engine);
    SIM_REQUIRE(node->sim, !reply_check(request));
    sim_wake(node);
    if (!body && reply_plainly(request, data, len))
        return;
    size_t body_len = body ? iov_total(body->iov, body->count) : 0;
    SIM_REQUIRE(node->sim, !reply_prepare(request, &node->engine.buffers, data, len, body_len));
    SIM_REQUIRE(node->sim, !reply_send(request, body));
}

void sim_finish(struct sim *sim)
{
    sim->ending = true;
    list_for_each (link, &sim->pairs) {
        struct sim_pair *pair = container_of(link, struct sim_pair, among);
        pair->client->closed = true;
        end_session(pair->client);
        if (pair->server)
            end_session(pair->server);
    }
    SIM_REQUIRE(sim, sim_settle(sim, 100 * SECOND));
    SIM_REQUIRE(sim, sim->sessions == 0);
    list_for_each (link, &sim->pairs)
        free(container_of(link, struct sim_pair, among));
    list_for_each (link, &sim->nodes) {
        struct sim_node *node = container_of(link, struct sim_node, among);
        SIM_REQUIRE(sim, !counter_get(&node->engine.counters, VERVE_BUFFER_BYTES));
        SIM_REQUIRE(sim, !node->engine.bounce_in_use[0] && !node->engine.bounce_in_use[1]);
        SIM_REQUIRE(sim, list_empty(&node->bulk_qps) && list_empty(&node->queued));
        engine_destroy(&node->engine);
        free(node->link.bounce.base);
        free(node);
    }
    free(sim->events);
}
