/* What only the simulated NIC can do to an endpoint. */
#include "e2e/rig.h"
#include "simnic/simnic.h"

#include <stdio.h>
#include <stdlib.h>

#define HASTY "peer_timeout=500ms"

SUITE(nic_faults);

static void check_recovery(void)
{
    struct tracked call = {0};
    for (int64_t end = now_ns() + PATIENCE; !call.completions || call.call.status;) {
        cr_assert_lt(now_ns(), end, "%s", call.reason);
        start_call(rig.session, &call, ECHO);
        run_until(call.completions);
    }
    check_echo_of(rig.session, 200 * KIB);
}

Test(nic_faults, loss_duplication_and_reordering)
{
    start_pair("", "");
    set_fault(loss, 0.05);
    set_fault(duplication, 0.05);
    set_fault(reordering, 0.05);
    for (size_t i = 0; i < 100; i++)
        check_echo_of(rig.session, i % 10 ? i : i * 5000);
    cr_assert_eq(rig.handled, 100);
    if (link_under_test() == VERVE_TRANSPORT_UD)
        cr_assert_gt(counter(rig.client, VERVE_RETRANSMITS), 0);
}

Test(nic_faults, late_completions__no_buffer_is_handed_back_early)
{
    start_pair("", "");
    set_fault(completion_delay, 2 * MILLISECOND);
    char *request = verve_alloc(rig.client, 200 * KIB);
    for (unsigned i = 0; i < 10; i++) {
        fill(request, 200 * KIB, i); /* breaks a rule if the NIC still holds it */
        struct tracked call = {
            .call = {.method = ECHO, .request = request, .request_len = 200 * KIB}};
        submit(rig.session, &call);
        await_status(&call, 0);
        cr_assert(is_filled(call.reply, sizeof(call.reply), i));
    }
}

Test(nic_faults, a_dead_data_path__is_named)
{
    struct tracked call;
    start_server(HASTY);
    set_fault(black_hole, true);
    start_client(HASTY);
    run_until(describe(rig.session).transport);
    start_call(rig.session, &call, ECHO);
    await_status(&call, -EHOSTUNREACH);
    assert_mentions(call.reason, "GID");
    assert_mentions(call.reason, "MTU");
    assert_mentions(call.reason, "traffic class");
    cr_assert_lt(counter(rig.client, VERVE_PACKETS_SENT), 80);
    set_fault(black_hole, false);
    check_recovery();
}

Test(nic_faults, calls_made_while_the_link_is_down__wait_for_it)
{
    struct tracked call;
    start_pair("", "");
    struct simnic_port *port = simnic_active_port();
    simnic_set_port_state(port, IBV_PORT_DOWN);
    run_for(50 * MILLISECOND);
    start_call(dial(rig.client, rig.address, ""), &call, ECHO);
    run_for(100 * MILLISECOND);
    cr_assert_eq(call.completions, 0, "%s", call.reason);
    simnic_set_port_state(port, IBV_PORT_ACTIVE);
    await_status(&call, 0);
}

static enum simnic_verdict drop_long(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    return packet->len > 500 ? SIMNIC_DROP : SIMNIC_PASS;
}

Test(nic_faults, a_path_that_drops_long_packets__is_found_though_every_call_times_out_first)
{
    static char request[900];
    start_pair(HASTY, HASTY);
    simnic_observe(drop_long, NULL);
    for (int64_t end = now_ns() + PATIENCE; !rig.connected.downs;) {
        struct tracked call = {.call = {.method = ECHO,
                                        .request = request,
                                        .request_len = sizeof(request),
                                        .timeout_ns = 20 * MILLISECOND}};
        cr_assert_lt(now_ns(), end);
        submit(rig.session, &call);
        run_until(call.completions);
    }
    cr_assert_eq(rig.connected.status, -EHOSTUNREACH);
}

Test(nic_faults, a_path_that_drops_long_packets__names_the_mtu)
{
    static char request[900];
    struct tracked call = {.call = {.method = ECHO, .request = request, .request_len = 900}};
    start_pair(HASTY, HASTY);
    simnic_observe(drop_long, NULL);
    submit(rig.session, &call);
    await_status(&call, -EHOSTUNREACH);
    assert_mentions(call.reason, "MTU");
}

Test(nic_faults, a_device_that_stays_away__is_named)
{
    static char request[8 * MIB];
    struct tracked call = {.call = {.method = ECHO, .request = request, .request_len = 8 * MIB}};
    start_pair("peer_timeout=1h", HASTY);
    submit(rig.session, &call);
    run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > 100 * KIB);
    struct simnic_port *port = simnic_active_port();
    simnic_kill_device(port);
    await_status(&call, -ENETDOWN);
    assert_mentions(call.reason, simnic_port_info(port).device);
    simnic_revive_device(port);
    check_recovery();
}

Test(nic_faults, an_unreachable_gid__is_named)
{
    skip_unless_handles_are_seen();
    struct tracked call;
    start_server("");
    set_fault(ah_error, ETIMEDOUT);
    set_fault(rtr_error, ETIMEDOUT);
    start_client("");
    start_call(rig.session, &call, ECHO);
    await_status(&call, -EHOSTUNREACH);
    cr_assert_not(call.call.may_have_run);
    assert_mentions(call.reason, simnic_port_info(simnic_active_port()).device);
}

Test(nic_faults, a_slow_connect__stalls_no_other_session)
{
    start_pair("", "");
    set_fault(ah_delay, 500 * MILLISECOND);
    set_fault(rtr_delay, 500 * MILLISECOND);
    verve_session *slow = dial(rig.client, rig.address, "tos=32");
    for (int i = 0; i < 20; i++)
        check_echo(rig.session);
    cr_assert_eq(describe(slow).transport, VERVE_TRANSPORT_NONE);
    check_echo(slow);
}

Test(nic_faults, out_of_queue_pairs__falls_back_to_ud)
{
    start_pair("transports=^shm", "transports=^shm");
    for (int spare = 0; spare < 2; spare++) {
        set_fault(max_qp, (int)simnic_counters().live[SIMNIC_QP] + spare);
        verve_session *session = dial(rig.client, rig.address, "");
        check_echo(session);
        cr_assert_eq(describe(session).transport, VERVE_TRANSPORT_UD);
    }
    check_echo_of(rig.session, MIB);
}

Test(nic_faults, out_of_address_handles__names_the_limit)
{
    skip_unless_handles_are_seen();
    struct tracked call;
    start_pair("transports=ud", "transports=ud");
    set_fault(max_ah, (int)simnic_counters().live[SIMNIC_AH]);
    start_call(dial(rig.client, rig.address, "transports=ud tos=32"), &call, ECHO);
    await_status(&call, -ENOSPC);
    assert_mentions(call.reason, "address handle");
    check_echo(rig.session);
}

static atomic_int packets_in_class[256];

static enum simnic_verdict count_class(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    /* On RoCE the kernel gives an RC queue pair the hop limit of its route. */
    bool has_hop_limit = packet->hop_limit == 9 || packet->type == IBV_QPT_RC;
    packets_in_class[packet->traffic_class] += packet->service_level == 3 && has_hop_limit;
    return SIMNIC_PASS;
}

Test(nic_faults, every_packet_has_its_sessions_class)
{
    if (simnic_model(NULL).infiniband)
        cr_skip_test("within an InfiniBand subnet there is no traffic class");
    start_pair("", "service_level=3 hop_limit=9 tos=106");
    verve_session *other = dial(rig.client, rig.address, "service_level=3 hop_limit=9 tos=160");
    check_echo(other);
    set_fault(loss, 0.05);
    run_for(10 * MILLISECOND);
    uint64_t before = simnic_counters().sends;
    simnic_observe(count_class, NULL);
    check_echo_of(rig.session, 200 * KIB);
    check_echo_of(other, 200 * KIB);
    cr_assert(packets_in_class[106] && packets_in_class[160]);
    cr_assert_geq(packets_in_class[106] + packets_in_class[160], simnic_counters().sends - before);
}

Test(nic_faults, two_nics_in_one_process)
{
    static char memory[64 * KIB];
    char settings[2][64];
    snprintf(settings[0], 64, "device=%s", simnic_port_info(simnic_active_port()).device);
    struct simnic_port *port = simnic_add_host("second0", NULL, "192.0.2.2/24");
    snprintf(settings[1], 64, "device=%s", simnic_port_info(port).device);
    start_pair(settings[0], settings[1]);
    assert_ok(verve_register(rig.server, memory, sizeof(memory)));
    assert_ok(verve_register(rig.client, memory, sizeof(memory)));
    cr_assert_eq(simnic_counters().live[SIMNIC_CONTEXT], 2);
    struct tracked call = {.call = {.method = ECHO, .request = memory, .request_len = 64 * KIB}};
    submit(rig.session, &call);
    await_status(&call, 0);
}

Test(nic_faults, thousands_of_sessions__use_few_registrations)
{
    static verve_session *sessions[4096];
    const char *settings = "rc_max_sessions=5000 peer_timeout=1h";
    struct simnic_model model = simnic_model(NULL);
    size_t count = model.max_srq && !model.no_cq_resize ? 4096 : 2000;
    start_pair(settings, settings);
    for (size_t i = 1; i < count; i++)
        sessions[i] = dial(rig.client, rig.address, "");
    for (size_t i = 1; i < count; i++) {
        check_echo(sessions[i]);
        cr_assert_eq(describe(sessions[i]).transport, link_under_test());
    }
    cr_assert_lt(simnic_counters().live[SIMNIC_MR], 64);
}
