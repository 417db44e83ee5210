/* Short exchanges, packet by packet. */
#include "sim/sim.h"

#include <criterion/criterion.h>
#include <errno.h>

static struct sim sim;
static struct sim_pair *pair;
static struct verve_call call;
static char request[20000];
static int runs, completions;
static int64_t handler_time;

static uint64_t loss_mask; /* bit n: the nth packet of the run is lost */
static char log_text[4096];
static uint64_t first_packet[(LINK_MTU_MAX + LINK_SLACK) / 8];
static size_t first_len;

static bool log_and_drop(struct sim_packet *packet, void *arg)
{
    static const char *const names[] = {
        "ack",   "request", "reply",  "rts",   "rts",      "fragment", "cts",       "cancel",
        "query", "working", "resend", "grant", "finished", "ping",     "timestamp", "echo"};
    size_t header =
        packet->data[0] & ID_WHOLE_HEADER ? sizeof(struct packet_header) : short_header_size(false);
    const struct frame_header *frame = (const void *)(packet->data + header);
    bool lost = sim.packets <= 64 && loss_mask >> (sim.packets - 1) & 1;
    size_t used = strlen(log_text);
    size_t type = packet->len > header ? frame->type : 0;
    (void)arg;
    snprintf(log_text + used, sizeof(log_text) - used, "%s%s%s%s", used ? " " : "",
             packet->from == pair->client_node ? ">" : "<",
             type < COUNT_OF(names) ? names[type] : "rail", lost ? "!" : "");
    if (sim.packets == 1)
        memcpy(first_packet, packet->data, first_len = packet->len);
    return lost;
}

static void echo_kept(void *arg)
{
    verve_request *echoed = arg;
    sim_reply(echoed, echoed->data, echoed->len, NULL);
}

static void echo(verve_request *echoed, const void *data, size_t len, void *arg)
{
    (void)arg;
    runs++;
    if (handler_time && request_keep(echoed))
        sim_after(&sim, handler_time, echo_kept, echoed);
    else
        sim_reply(echoed, data, len, NULL);
}

static void on_done(struct verve_call *done)
{
    completions++;
    if (!done->status)
        cr_assert_arr_eq(done->reply, request, done->request_len);
}

static void start(uint64_t losses, size_t len)
{
    sim_init(&sim, 1);
    sim.network.drops = log_and_drop;
    loss_mask = losses;
    log_text[0] = 0;
    runs = completions = 0;
    for (size_t i = 0; i < len; i++)
        request[i] = (char)(i % 251);
    pair = sim_connect(sim_add_node(&sim), sim_add_node(&sim), &sim_default_parameters);
    cr_assert_eq(methods_set(&pair->server_node->engine.calls.server, 0, echo, NULL, false), 0);
    call = (struct verve_call){.request = request, .request_len = len, .done = on_done};
    cr_assert_eq(call_submit(pair->client, &call), 0);
}

static void check_one_success(void)
{
    cr_assert(sim_settle(&sim, 100 * SECOND));
    cr_assert(runs == 1 && completions == 1 && !call.status, "%s", log_text);
}

static void check_log(uint64_t losses, size_t len, const char *expected)
{
    start(losses, len);
    check_one_success();
    cr_assert_str_eq(log_text, expected, "%s", log_text);
    sim_finish(&sim);
}

Test(exchanges, a_small_call__is_two_packets)
{
    check_log(0, 32, ">request <reply");
}

Test(exchanges, a_lost_request__is_its_own_probe)
{
    check_log(1, 32, ">request! >request <reply");
}

Test(exchanges, a_long_lost_request__is_sent_again_only_when_the_server_asks)
{
    check_log(1, 1000, ">request! >query <resend >request <reply");
}

Test(exchanges, a_lost_reply__is_sent_again_from_the_slot)
{
    check_log(2, 32, ">request <reply! >request <reply >ack");
    check_log(2, 1000, ">request <reply! >query <reply >ack");
}

Test(exchanges, a_slow_handler__is_asked_about_once)
{
    handler_time = 10 * SECOND;
    check_log(0, 32, ">request <echo >query <working <reply >ack");
}

Test(exchanges, every_pattern_of_loss__around_a_slow_handler)
{
    handler_time = 5 * MILLISECOND;
    for (uint64_t losses = 0; losses < 2 << 9; losses++) {
        start(losses / 2, losses % 2 ? 32 : 1000);
        check_one_success();
        sim_finish(&sim);
    }
}

Test(exchanges, a_lost_fragment__is_sent_again_alone)
{
    start(4, sizeof(request));
    check_one_success();
    cr_assert_eq(counter_get(&pair->client->path.counters, VERVE_RETRANSMITS), 1);
    cr_assert_eq(counter_get(&pair->client->path.counters, VERVE_PROBES), 0);
    sim_finish(&sim);
}

Test(exchanges, every_pattern_of_loss_in_the_first_twelve_packets)
{
    for (uint64_t losses = 0; losses < 3 << 12; losses++) {
        start(losses / 3, (size_t[]){32, 1000, 9000}[losses % 3]);
        check_one_success();
        sim_finish(&sim);
    }
}

Test(exchanges, lost_acknowledgements__do_not_inflate_the_round_trip)
{
    start(0x5555555555555554, sizeof(request));
    check_one_success();
    cr_assert_lt(pair->client->path.rtt, 20 * MICROSECOND);
    cr_assert_lt(pair->server->path.rtt, 20 * MICROSECOND);
    sim_finish(&sim);
}

static void receive_into(struct sim_node *node, const void *packet, size_t len)
{
    engine_upcalls.packet(&node->engine, packet, len, false);
    sim_wake(node);
}

static void replay_first_packet(void)
{
    receive_into(pair->server_node, first_packet, first_len);
    cr_assert(sim_settle(&sim, 100 * SECOND));
}

Test(exchanges, a_replayed_request__does_not_run_again_even_after_a_restart)
{
    start(0, 32);
    check_one_success();
    replay_first_packet();
    cr_assert_eq(counter_get(&pair->server->path.counters, VERVE_DROPS_DUPLICATE), 1);

    sim_reset(pair->server);
    cr_assert(sim_settle(&sim, 100 * SECOND));
    replay_first_packet();
    cr_assert_eq(counter_get(&pair->server_node->engine.scheduler.counters, VERVE_DROPS_STRANGER),
                 1);
    cr_assert_eq(runs, 1);
    sim_finish(&sim);
}

Test(exchanges, a_truncated_request__is_dropped_and_counted)
{
    start(1, 32);
    sim_run_for(&sim, 10 * MICROSECOND);
    receive_into(pair->server_node, first_packet,
                 sizeof(struct packet_header) + frame_span(32) - 1);
    cr_assert_eq(counter_get(&pair->server->path.counters, VERVE_DROPS_MALFORMED), 1);
    cr_assert_eq(runs, 0);
    sim_finish(&sim);
}

Test(exchanges, silence__backs_off_until_the_timeout)
{
    start(0, 32);
    sim.network.loss = 1;
    sim.network.control_is_cut = true;
    sim_run_for(&sim, 29 * SECOND);
    cr_assert_eq(completions, 0);
    cr_assert_lt(sim.packets, 64);
    sim_run_for(&sim, 2 * SECOND);
    cr_assert_eq(call.status, -ETIMEDOUT);
    sim_finish(&sim);
}

static void call_again(struct verve_call *refused)
{
    cr_assert_eq(refused->status, -ENOSYS);
    if (++completions < 5000)
        cr_assert_eq(call_submit(pair->client, refused), 0);
}

Test(exchanges, a_stream_of_refusals__does_not_end_the_session)
{
    static struct verve_call calls[31];
    start(0, 32);
    check_one_success();
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        calls[i] = (struct verve_call){.method = 1, .done = call_again};
        cr_assert_eq(call_submit(pair->client, &calls[i]), 0);
    }
    sim_wake(pair->client_node);
    cr_assert(sim_settle(&sim, 100 * SECOND));
    cr_assert_eq(counter_get(&pair->client->path.counters, VERVE_DISCONNECTS), 0);
    sim_finish(&sim);
}

Test(exchanges, a_short_timeout__beside_a_long_one_is_on_time)
{
    start(0, 32);
    sim.network.loss = 1;
    sim_run_for(&sim, 10 * MILLISECOND);
    struct verve_call hasty = {.timeout_ns = SECOND, .done = on_done};
    cr_assert_eq(call_submit(pair->client, &hasty), 0);
    sim_wake(pair->client_node);
    sim_run_for(&sim, SECOND - 1);
    cr_assert_eq(completions, 0);
    sim_run_for(&sim, 100 * MICROSECOND);
    cr_assert_eq(hasty.status, -ETIMEDOUT);
    sim_finish(&sim);
}

Test(exchanges, a_stalled_bulk_qp__is_given_up_though_every_call_is_short)
{
    sim_init(&sim, 1);
    sim.network.reliable = sim.network.chunks_stall = true;
    struct sim_node *client = sim_add_node(&sim);
    struct sim_node *server = sim_add_node(&sim);
    pair = sim_connect(client, server, &sim_default_parameters);
    cr_assert(!methods_set(&server->engine.calls.server, 0, echo, NULL, false));
    int tries = 0;
    do {
        call = (struct verve_call){.request = request,
                                   .request_len = sizeof(request),
                                   .timeout_ns = 50 * MILLISECOND,
                                   .done = on_done};
        cr_assert_eq(call_submit(pair->client, &call), 0);
        sim_wake(client);
        sim_run_for(&sim, 300 * MILLISECOND);
        cr_assert_lt(++tries, 10);
    } while (call.status);
    cr_assert_gt(tries, 1);
    sim_finish(&sim);
}
