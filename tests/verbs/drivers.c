/* The links on each driver's own faults and limits, as the simulated NIC has them. */
#include "link/harness.h"
#include "link/memlock.h"
#include "simnic/simnic.h"
#include "verbs/device/quirks.h"

#include <stdatomic.h>

static void finish(void)
{
    close_all();
    simnic_check_leaks();
}

TestSuite(drivers, .init = harness_init, .fini = finish);

static void only_on_profile(const char *profile)
{
    if (strcmp(simnic_model(NULL).profile, profile) != 0)
        cr_skip_test("only for %s", profile);
}

static void only_without_provider(void)
{
    if (simnic_is_beneath_provider())
        cr_skip_test("not for the fake NIC");
}

static struct connection start(void)
{
    assert_ok(end_open(&near, transport_under_test()));
    assert_ok(end_open(&far, transport_under_test()));
    return connect_ends();
}

static struct connection start_on(enum verve_transport transport)
{
    only_on(transport, transport);
    return start();
}

/* Near's first, then far's first. */
static struct simnic_qp_info nth_qp(size_t n)
{
    struct simnic_qp_info qps[2];
    cr_assert_gt(simnic_list_qps(qps, COUNT_OF(qps)), n);
    return qps[n];
}

static struct {
    const char *words;
    atomic_int count;
} messages;

static void count_message(enum verve_log_level level, const char *message, void *arg)
{
    (void)level, (void)arg;
    messages.count += strstr(message, messages.words) != NULL;
}

static void count_messages_with(const char *words)
{
    messages.words = words;
    verve_set_logger(VERVE_LOG_INFO, count_message, NULL);
}

Test(drivers, ud_receive__ignores_the_vlan_in_a_length)
{
    only_on_profile("bnxt_re");
    simnic_set_gid(simnic_active_port(), 20,
                   &(struct simnic_gid){"203.0.113.1/24", .netdev = "vlan100", .vlan = 100});
    request.gid_index = 20;
    struct connection connection = start_on(VERVE_TRANSPORT_UD);
    for (uint32_t spare_bits = 0; spare_bits < 4; spare_bits++) {
        set_fault(ud_length_bits, spare_bits << 14);
        exchange(connection, 8);
        exchange(connection, 56);
        exchange(connection, FULL);
    }
}

Test(drivers, ud_receive__drops_a_length_beyond_the_buffer)
{
    struct connection connection = start_on(VERVE_TRANSPORT_UD);
    set_fault(ud_length_bits, 0x1000);
    queue_packet(connection.near, 56);
    pump_until(simnic_counters().packets == 1);
    pump();
    cr_assert_eq(far.received, 0);
    set_fault(ud_length_bits, 0);
    exchange(connection, 56);
}

Test(drivers, ud_restart__replaces_a_queue_pair_that_reset_would_break)
{
    struct simnic_model model = simnic_model(NULL);
    if (!model.reset_mixes_up_ids && !model.reset_means_error)
        cr_skip_test("RESET works here");
    struct connection connection = start_on(VERVE_TRANSPORT_UD);
    for (int round = 0; round < 4; round++) {
        simnic_break(SIMNIC_ALL_QPS, round % 2 ? SIMNIC_BREAK_QP : SIMNIC_BREAK_SEND);
        queue_packet(connection.near, 32);
        queue_packet(connection.far, 32);
        pump_until(connection.near->failures && connection.far->failures);
        assert_contains(connection.near->reason, "was replaced");
        disconnect(connection);
        connection = connect_ends();
        for (int i = 0; i < 100; i++)
            exchange(connection, FULL);
    }
}

Test(drivers, ud_restart__outlasts_a_shortage_but_not_for_ever)
{
    only_on_profile("irdma");
    struct connection connection = start_on(VERVE_TRANSPORT_UD);
    simnic_break(nth_qp(0).number, SIMNIC_BREAK_QP);
    set_fault(max_qp, 0);
    pump_until(simnic_counters().live[SIMNIC_QP] == 1);
    set_fault(max_qp, -1);
    pump_until(connection.near->failures);
    connection = connect_ends();
    exchange(connection, 32);

    count_messages_with("cannot create a queue pair");
    set_fault(max_qp, 0);
    simnic_break(nth_qp(1).number, SIMNIC_BREAK_QP); /* near's is the younger now */
    pump_until(connection.near->failures);
    cr_assert_eq(connection.near->error, -ENODEV);
    cr_assert_eq(messages.count, 1);
}

Test(drivers, ud_path_open__stays_within_the_mtu_of_the_queue_pair)
{
    struct simnic_port *port = simnic_active_port();
    if (simnic_model(NULL).infiniband)
        cr_skip_test("not for InfiniBand");
    struct simnic_port_attr attr = simnic_port_attr(port);
    attr.mtu = 512;
    simnic_set_port(port, &attr);
    start_on(VERVE_TRANSPORT_UD);
    attr.mtu = 1024;
    simnic_set_port(port, &attr);
    struct connection later = connect_ends();
    cr_assert_eq(later.near->path->mtu, simnic_model(NULL).fixed_ud_mtu ? 512 : 1024);
    exchange(later, FULL);
}

static enum simnic_verdict note_label(const struct simnic_packet *packet, void *label)
{
    *(uint32_t *)label = packet->flow_label;
    return SIMNIC_PASS;
}

static uint16_t source_port(struct connection connection)
{
    static uint32_t label;
    simnic_observe(note_label, &label);
    queue_packet(connection.near, 32);
    near.link->ops->flush(near.link);
    cr_assert_neq(label, 0);
    return ibv_flow_label_to_udp_sport(label);
}

Test(drivers, ud_path_connect__spreads_paths_over_source_ports)
{
    only_on_profile("mlx5-roce");
    struct connection first = start_on(VERVE_TRANSPORT_UD);
    uint16_t broken = source_port(first);
    disconnect(first);
    uint16_t ports[8];
    for (size_t i = 0; i < COUNT_OF(ports); i++) {
        ports[i] = source_port(connect_ends());
        for (size_t j = 0; j < i; j++)
            cr_assert_neq(ports[i], ports[j]);
    }
    cr_assert_neq(ports[0], broken);
}

Test(drivers, ud_path_connect__shares_a_handle_when_none_is_left)
{
    set_fault(max_ah, 2);
    start_on(VERVE_TRANSPORT_UD);
    for (int i = 0; i < 10; i++)
        exchange(connect_ends(), 32);
}

Test(drivers, rc_send__never_overruns_a_peer_without_an_srq)
{
    only_on_profile("irdma");
    struct connection deep = start_on(VERVE_TRANSPORT_RC);
    struct connection shallow = deep;
    for (int i = 0; i < 128; i++)
        shallow = connect_ends();
    for (int round = 0; round < 40; round++) {
        struct connection connection = round % 2 ? deep : shallow;
        bool forward = round % 4 < 2;
        struct owner *sender = forward ? connection.near : connection.far;
        struct end *receiver = forward ? &far : &near;
        uint32_t expected = receiver->received;
        receiver->paused = true;
        while (pump() || can_send(sender)) {
            for (; can_send(sender); expected++)
                queue_packet(sender, round % 3 ? 32 : 1000);
        }
        cr_assert_gt(expected, receiver->received);
        receiver->paused = false;
        pump_until(receiver->received == expected && can_send(sender));
    }
    cr_assert_eq(simnic_counters().rnr_stalls, 0);
}

Test(drivers, rc_send__from_an_srq_keeps_a_burst_within_the_peers_buffers)
{
    only_without_provider();
    only_on_profile("mlx5-roce");
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    struct simnic_model irdma = simnic_model("irdma");
    assert_ok(end_open(&near, VERVE_TRANSPORT_RC));
    simnic_add_host("irdma7", &irdma, "192.0.2.7/24");
    request = (struct nic_request){NIC_BY_DEVICE, "irdma7", .gid_index = -1, .pkey = -1};
    options.tos = 0;
    assert_ok(end_open(&far, VERVE_TRANSPORT_RC));
    struct connection connection = connect_ends();
    while (can_send(connection.near))
        queue_packet(connection.near, 32);
    cr_assert_eq(connection.near->sent, 2 * far.link->receive_ring);
    pump_until(far.received == connection.near->sent);
    for (int i = 0; i < 100; i++)
        exchange(connection, 32);
    cr_assert_eq(simnic_counters().rnr_stalls, 0);
}

Test(drivers, close__of_a_removed_device_leaves_no_channel)
{
    struct connection connection = start();
    simnic_kill_device(simnic_active_port());
    pump_until(connection.near->failures && connection.far->failures);
    close_all();
    cr_assert_eq(simnic_counters().live[SIMNIC_CHANNEL], 0);
}

Test(drivers, open__each_endpoint_has_its_own_domain_and_vector)
{
    only_without_provider();
    start();
    bool offered = simnic_model(NULL).thread_domains;
    cr_assert_eq(simnic_counters().live[SIMNIC_TD], offered ? 2 : 0);
    cr_assert(nth_qp(0).in_thread_domain == offered && nth_qp(1).in_thread_domain == offered);
    cr_assert_neq(nth_qp(0).comp_vector, nth_qp(1).comp_vector);
}

Test(drivers, path_close__leaves_slow_verbs_to_another_thread)
{
    only_on_verbs();
    struct connection connection = start();
    exchange(connection, 32);
    struct connection bulk_qps = near.link->reliable ? connect_bulk_qps(connection) : connection;
    if (near.link->reliable)
        disconnect(bulk_qps);
    disconnect(connection);
    pump_until(simnic_counters().live[near.link->reliable ? SIMNIC_QP : SIMNIC_AH] == 0);
}

Test(drivers, flush__refills_in_short_bursts_where_each_receive_rings)
{
    only_without_provider();
    only_on_profile("bnxt_re");
    struct connection connection = start();
    simnic_forget_receive_doorbells(); /* of filling the ring */
    for (int i = 0; i < 200; i++)
        exchange(connection, 32);
    cr_assert_eq(simnic_counters().receive_doorbells_max, 8);
}

Test(drivers, rc_open__a_cq_starts_small_or_else_holds_128_paths)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    if (!simnic_model(NULL).no_cq_resize) {
        link_options.paths = 64;
        start();
        cr_assert_lt(nth_qp(0).cq_entries, 4096);
        return;
    }
    limit_memlock(16 * MIB);
    struct connection connection = start();
    for (int i = 1; i < 128; i++)
        connection = connect_ends();
    exchange(connection, 32);
}

Test(drivers, path_open__warns_once_of_a_priority_that_the_driver_picks)
{
    count_messages_with("TOS 106 at priority 2 on RC and 0 on UD, not 3");
    options.tos = 2;
    start();
    options.tos = 106;
    connect_ends();
    connect_ends();
    cr_assert_eq(messages.count, strcmp(simnic_model(NULL).profile, "irdma") == 0);
}

Test(drivers, open__names_an_old_provider_once_it_costs)
{
    cr_assert_eq(rdma_core_release(), RDMA_CORE_INSTALLED);
    const char *profile = simnic_model(NULL).profile;
    bool locks = strcmp(profile, "bnxt_re") == 0;
    bool old = RDMA_CORE_INSTALLED < RDMA_CORE_RECOMMENDED;
    count_messages_with("use rdma-core 48 or later");
    start();
    locks &= memlock_limit() != SIZE_MAX; /* else each has its own context */
    cr_assert_eq(messages.count, old && locks);
    for (int i = 0; i < 4; i++)
        connect_ends();
    cr_assert_eq(messages.count, old && locks);
}

Test(drivers, open__recognises_efa)
{
    only_on_profile("rxe");
    struct simnic_model efa = simnic_model("mlx5-ib");
    efa.efa = true;
    efa.vendor_id = VENDOR_AMAZON;
    simnic_reset_empty(NULL);
    simnic_add_port("rdmap16s27", &efa);
    cr_assert_eq(end_open(&near, transport_under_test()), -EOPNOTSUPP);
    assert_contains(verve_errmsg(), "rdmap16s27 is an Elastic Fabric Adapter");
}

Test(drivers, flush__a_refused_doorbell_names_the_change_of_credentials)
{
    only_without_provider();
    struct connection connection = start();
    set_fault(post_error, EACCES);
    queue_packet(connection.near, 32);
    pump_until(connection.near->failures);
    assert_contains(connection.near->reason, "changed its user, group or capabilities");
    cr_assert_eq(owner_open_path(owner_new(&near)), -ENODEV);
    assert_contains(verve_errmsg(), "drop privileges before verve_open");
    set_fault(post_error, 0);
    end_close(&near);
    assert_ok(end_open(&near, transport_under_test()));
    exchange(connect_paths(&near, &near), 32);
}
