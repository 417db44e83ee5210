/* What a call costs a NIC, as the simulated one counts it. */
#include "e2e/rig.h"
#include "memory/pages.h"
#include "simnic/simnic.h"

#define CALLS 2000

SUITE(costs);

static int completed;

static void call_again(struct verve_call *call)
{
    cr_assert_eq(call->status, 0);
    if (++completed <= CALLS)
        assert_ok(verve_submit(rig.session, call));
}

/* Runs 32-byte calls, and returns what the NIC did for them. */
static struct simnic_counters cost_at_depth(int depth)
{
    static struct verve_call calls[8];
    static char request[32];
    start_pair("", "");
    check_echo(rig.session);
    struct simnic_counters before = simnic_counters();
    for (int i = 0; i < depth; i++) {
        calls[i] = (struct verve_call){
            .method = ECHO, .request = request, .request_len = 32, .done = call_again};
        assert_ok(verve_submit(rig.session, &calls[i]));
    }
    run_until(completed == CALLS + depth);
    struct simnic_counters cost = simnic_counters();
    cost.packets -= before.packets;
    cost.inlined_packets -= before.inlined_packets;
    cost.doorbells -= before.doorbells;
    cr_log_info("%d in flight: %.3f packets and %.3f doorbells for each call", depth,
                (double)cost.packets / completed, (double)cost.doorbells / completed);
    return cost;
}

/* The margin is for probes and acknowledgements while this thread is off its CPU. */
Test(costs, a_lone_call__is_two_inlined_packets)
{
    struct simnic_counters cost = cost_at_depth(1);
    bool credits = link_under_test() == VERVE_TRANSPORT_RC && !simnic_model(NULL).max_srq;
    cr_assert_leq(cost.packets, (credits ? 2.55 : 2.05) * completed);
    cr_assert_eq(cost.inlined_packets, cost.packets);
}

Test(costs, eight_in_flight__share_packets_and_doorbells)
{
    struct simnic_counters cost = cost_at_depth(8);
    cr_assert_leq(cost.packets, 0.5 * completed);
    cr_assert_leq(cost.doorbells, 0.3 * completed);
}

Test(costs, a_large_message__draws_few_acknowledgements)
{
    static char request[MIB];
    start_pair("", "");
    for (int i = 0; i < 4; i++) {
        struct tracked call = {.call = {.method = HOLD, .request = request, .request_len = MIB}};
        submit(rig.session, &call);
        run_until(rig.held_count > i);
        assert_ok(verve_reply(rig.held[i], NULL, 0));
        await_status(&call, 0);
    }
    uint64_t answers = counter(rig.server, VERVE_PACKETS_SENT);
    uint64_t packets = 4 * MIB / describe(rig.session).mtu;
    cr_log_info("%.1f packets for each acknowledgement", (double)packets / (double)answers);
    cr_assert_leq(answers * 8, packets);
}

/* The slots of five sessions are more than a new endpoint posts, and less than its reserve. */
Test(costs, full_windows_from_several_sessions__all_find_a_buffer)
{
    static struct tracked calls[5][128];
    static char request[900];
    if (memlock_limit() < 256 * MIB)
        cr_skip_test("needs a higher memlock limit");
    if (link_under_test() == VERVE_TRANSPORT_RC && !simnic_model(NULL).max_srq)
        cr_skip_test("without a shared receive queue, RC has no ring");
    start_pair("slots=128", "slots=128 mtu=1024 congestion_control=no");
    verve_session *sessions[5];
    for (int i = 0; i < 5; i++) {
        sessions[i] = i ? dial(rig.client, rig.address, "") : rig.session;
        check_echo(sessions[i]);
    }
    set_paused(rig.server, true);
    uint64_t sent = counter(rig.client, VERVE_PACKETS_SENT);
    for (int i = 0; i < 5 * 128; i++) {
        struct tracked *tracked = &calls[i % 5][i / 5];
        tracked->call =
            (struct verve_call){.method = ECHO, .request = request, .request_len = sizeof(request)};
        submit(sessions[i % 5], tracked);
    }
    run_until(counter(rig.client, VERVE_PACKETS_SENT) >= sent + 600);
    set_paused(rig.server, false);
    for (int i = 0; i < 5 * 128; i++)
        await_status(&calls[i % 5][i / 5], 0);
    cr_assert_eq(simnic_counters().drops[SIMNIC_DROP_NO_RECEIVE], 0);
    cr_assert_eq(simnic_counters().rnr_stalls, 0);
}
