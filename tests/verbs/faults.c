/* What only the simulated NIC can do to a link, or see of it. */
#include "link/harness.h"
#include "simnic/simnic.h"
#include "verbs/ud/ud.h"

static struct simnic_port *port;
static struct connection connection;

static void start_connected(void)
{
    open_both();
    port = simnic_active_port();
    connection = connect_ends();
    exchange(connection, 32);
}

static void finish(void)
{
    close_all();
    simnic_check_leaks();
}

TestSuite(faults, .init = start_connected, .fini = finish);

static void only_on_roce(void)
{
    if (simnic_model(NULL).infiniband)
        cr_skip_test("not for InfiniBand");
}

/* Near's, which is the oldest. */
static struct simnic_qp_info first_qp(void)
{
    struct simnic_qp_info info;
    cr_assert_gt(simnic_list_qps(&info, 1), 0);
    return info;
}

static uint64_t live(enum simnic_object kind)
{
    return simnic_counters().live[kind];
}

static struct nic_choice current(const struct end *end)
{
    struct nic_choice choice;
    nic_current(end->nic, &choice);
    return choice;
}

static void expect_failure_then_recovery(int error, const char *words)
{
    pump_until(connection.near->failures && connection.far->failures);
    cr_assert_eq(connection.near->error, error, "%s", connection.near->reason);
    assert_contains(connection.near->reason, words);
    disconnect(connection);
    connection = connect_ends();
    pump_for(5 * MILLISECOND); /* a UD queue pair that restarts loses what was posted before */
    exchange(connection, connection.near->path->mtu);
}

static void expect_no_harm(void)
{
    pump_for(30 * MILLISECOND);
    exchange(connection, 1000);
    cr_assert_eq(connection.near->failures + connection.far->failures, 0);
}

static struct simnic_packet last_packet;

static enum simnic_verdict note_packet(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    last_packet = *packet;
    return SIMNIC_PASS;
}

Test(faults, send__carries_the_class_of_its_path)
{
    options = (struct path_options){160, 5, 17, .peer_timeout = PATIENCE};
    struct connection other = connect_ends();
    simnic_observe(note_packet, NULL);
    bool ethernet = !simnic_model(NULL).infiniband;
    exchange(other, 32);
    cr_assert(last_packet.service_level == 5 && (!ethernet || last_packet.traffic_class == 160));
    if (ethernet && !near.link->reliable)
        cr_assert_eq(last_packet.hop_limit, 17);
    exchange(connection, 32);
    cr_assert(last_packet.service_level == 0 && (!ethernet || last_packet.traffic_class == 106));
}

Test(faults, flush__rings_once_inlines_and_seldom_signals)
{
    only_on_verbs();
    if (near.link->reliable && !simnic_model(NULL).max_srq)
        cr_skip_test("credit messages would count too");
    struct simnic_counters before = simnic_counters();
    for (uint32_t i = 1; i <= 64; i++) {
        for (int j = 0; j < 4; j++)
            queue_packet(connection.near, 64);
        pump_until(far.received == 1 + 4 * i);
    }
    struct simnic_counters after = simnic_counters();
    /* RC posts a short packet at once: the protocol gives a path only one of those in a poll. */
    cr_assert_eq(after.doorbells - before.doorbells, near.link->reliable ? 256 : 64);
    cr_assert_eq(after.inlined_packets - before.inlined_packets, 256);
    cr_assert_leq(after.signalled_sends - before.signalled_sends, 16);
}

Test(faults, poll__soon_finds_marks_that_only_short_packets_have)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    only_on_roce();
    for (int i = 0; i < (UD_MARK_WATCH + 1) * REFILL_BATCH; i++)
        exchange(connection, 32);
    set_fault(marking, true);
    for (int i = 0; i < 400; i++)
        exchange(connection, 32);
    cr_assert(far.marked >= 400 - (UD_MARK_SAMPLING + 1) * REFILL_BATCH && far.marked < 400, "%u",
              far.marked);
}

Test(faults, poll__reads_congestion_marks_in_both_families)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    only_on_roce();
    for (int family = 0; family < 2; family++) {
        uint32_t before = far.marked;
        for (int i = 0; i < 200; i++) {
            set_fault(marking, i % 2);
            exchange(connection, 32);
            cr_assert_eq(far.marked - before, (uint32_t)(i + 1) / 2);
        }
        if (family == 0) {
            simnic_set_gid(port, 20, &(struct simnic_gid){.address = "2001:db8::1/64"});
            int index = current(&near).gid_index;
            if (simnic_model(NULL).roce_v1)
                simnic_set_gid(port, index - 1, NULL);
            simnic_set_gid(port, index, NULL);
            pump_until(current(&near).gid_index == 20 && current(&far).gid_index == 20);
            expect_failure_then_recovery(-EADDRNOTAVAIL, "has changed");
        }
    }
}

Test(faults, events__that_break_nothing_end_nothing)
{
    simnic_set_port_state(port, IBV_PORT_DOWN);
    pump_for(30 * MILLISECOND);
    cr_assert_eq(owner_open_path(owner_new(&near)), -ENETDOWN);
    simnic_set_port_state(port, IBV_PORT_ACTIVE);
    expect_no_harm();
    if (!simnic_model(NULL).infiniband)
        simnic_set_gid(port, 21, &(struct simnic_gid){"203.0.113.9/24", .foreign = true});
    simnic_raise_port_event(port, IBV_EVENT_PKEY_CHANGE);
    simnic_raise_port_event(port, IBV_EVENT_CLIENT_REREGISTER);
    expect_no_harm();
    exchange(connect_ends(), 32);
}

Test(faults, events__a_moved_address_wakes_the_link_and_fails_its_paths)
{
    near.link->ops->arm(near.link);
    if (simnic_model(NULL).infiniband) {
        struct simnic_port_attr attr = simnic_port_attr(port);
        attr.lid += 100;
        simnic_set_port(port, &attr);
    } else {
        simnic_move_gid(port, current(&near).gid_index, 22);
    }
    cr_assert(is_readable(near.link, PATIENCE));
    expect_failure_then_recovery(-EADDRNOTAVAIL, "has changed");
}

Test(faults, events__a_new_partition)
{
    if (!simnic_model(NULL).infiniband)
        cr_skip_test("only for InfiniBand");
    struct simnic_port_attr attr = simnic_port_attr(port);
    memset(attr.pkeys, 0, sizeof(attr.pkeys));
    attr.pkeys[(current(&near).pkey_index + 1) % SIMNIC_PKEYS] = 0x8123;
    simnic_set_port(port, &attr);
    expect_failure_then_recovery(-EADDRNOTAVAIL, "P_Key");
}

Test(faults, path_open__notices_a_smaller_port_mtu)
{
    only_on_roce();
    struct simnic_port_attr attr = simnic_port_attr(port);
    attr.mtu = 512;
    simnic_set_port(port, &attr);
    assert_ok(owner_open_path(owner_new(&near)));
    assert_ok(owner_open_path(owner_new(&far)));
    expect_failure_then_recovery(-EMSGSIZE, "no longer carries");
    cr_assert_eq(connection.near->path->mtu, near.link->reliable ? LINK_MTU_MAX : 512);
}

Test(faults, bulk_qp_open__notices_a_smaller_port_mtu)
{
    only_on_roce();
    if (!near.link->ops->bulk_qp_open)
        cr_skip_test("not for this link");
    struct simnic_port_attr attr = simnic_port_attr(port);
    struct link_address address;
    struct bulk_qp *bulk_qp;
    attr.mtu = 512;
    simnic_set_port(port, &attr);
    if (!near.link->ops->bulk_qp_open(near.link, &options, true, &bulk_qp, &address))
        near.link->ops->bulk_qp_close(near.link, bulk_qp);
    pump_until(connection.near->failures);
    assert_contains(connection.near->reason, "no longer carries");
}

Test(faults, events__a_dead_device_fails_everything)
{
    struct owner *unowned = owner_new(&near);
    assert_ok(owner_open_path(unowned));
    struct connection bulk_qps =
        near.link->ops->bulk_qp_open ? connect_bulk_qps(connection) : connection;
    simnic_freeze(SIMNIC_ALL_QPS, SIMNIC_FROM);
    if (!near.link->reliable) {
        struct sge payload = registered_sge(&near, 1000);
        near.link->ops->send_from(near.link, connection.near->path, 8, &payload);
    }
    queue_packet(connection.near, 1000);
    pump();

    simnic_kill_device(port);
    pump_until(connection.near->failures && connection.far->failures && bulk_qps.far->failures);
    cr_assert(connection.near->error == -ENODEV && bulk_qps.far->error == -ENODEV);
    assert_contains(connection.near->reason, "has failed or was removed");
    cr_assert_eq(near.link->completed, near.link->posted);
    cr_assert_eq(owner_open_path(owner_new(&near)), -ENODEV);
    cr_assert_eq(owner_connect(unowned, connection.far), -ENODEV);
    unowned->path->owner = unowned;
    pump_until(unowned->failures);
    near.link->ops->arm(near.link);
    pump();
    cr_assert_not(is_readable(near.link, 0));

    simnic_revive_device(port);
    end_close(&near);
    assert_ok(end_open(&near, transport_under_test())); /* while far holds the dead context */
    exchange(connect_paths(&near, &near), 32);
}

Test(faults, events__a_broken_cq_fails_its_link_alone)
{
    simnic_break(first_qp().number, SIMNIC_BREAK_CQ);
    pump_until(connection.near->failures);
    cr_assert_eq(connection.near->error, -ENODEV);
    cr_assert_eq(owner_open_path(owner_new(&near)), -ENODEV);
    exchange(connect_paths(&far, &far), 32);
}

Test(faults, poll__restarts_the_ud_queue_pair_under_its_number)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    if (simnic_model(NULL).reset_mixes_up_ids || simnic_model(NULL).reset_means_error)
        cr_skip_test("RESET does not work here");
    uint32_t number = first_qp().number;
    struct sge payload = registered_sge(&near, 1000);
    fill_packet(payload.base, 0, payload.len);
    payload = (struct sge){(char *)payload.base + 8, payload.len - 8, payload.key};
    for (int round = 0; round < 9; round++) {
        if (round % 3 == 2)
            simnic_fail_post(2);
        else
            simnic_break(number, round % 3 ? SIMNIC_BREAK_QP : SIMNIC_BREAK_SEND);
        queue_packet(connection.near, 32);
        fill_packet(near.link->packet, 0, 8);
        near.link->ops->send_from(near.link, connection.near->path, 8, &payload);
        pump_until(near.link->completed == near.link->posted);
        expect_no_harm();
    }
    cr_assert(first_qp().number == number && first_qp().state == IBV_QPS_RTS);
}

Test(faults, poll__a_broken_rc_queue_pair_fails_its_path_alone)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    struct connection idle = connection;
    struct connection refused = connect_ends();
    connection = connect_ends();
    simnic_break(first_qp().number, SIMNIC_BREAK_QP);
    if (simnic_model(NULL).software) /* which raises no event */
        queue_packet(idle.near, 32);
    pump_until(idle.near->failures);
    simnic_fail_post(2);
    for (int i = 0; i < 3; i++)
        queue_packet(refused.near, 1000);
    pump_until(refused.near->failures);
    expect_no_harm();
}

Test(faults, path_close__returns_every_srq_buffer)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    set_fault(flush_delay, 2 * MILLISECOND);
    for (int round = 0; round < 50; round++) {
        struct connection brief = connect_ends();
        for (int i = 0; i < 8; i++)
            queue_packet(brief.near, 1000);
        near.link->ops->flush(near.link);
        disconnect(brief); /* with far's completions unpolled */
        pump_for(MILLISECOND);
    }
    pump_until(live(SIMNIC_QP) == 2);

    far.paused = true;
    uint64_t stalls = simnic_counters().rnr_stalls;
    for (uint32_t i = 0; i < far.link->receive_ring; i++)
        queue_packet(connection.near, 1000);
    pump_for(10 * MILLISECOND);
    cr_assert_eq(simnic_counters().rnr_stalls, stalls);
}

Test(faults, path_open__many_paths_take_few_registrations)
{
    for (int i = 0; i < 600; i++)
        connection = connect_ends();
    exchange(connection, 32);
    cr_assert_leq(live(SIMNIC_MR), memlock_limit() >= 64 * MIB ? 10 : 120);
    cr_assert_leq(live(SIMNIC_AH), 2 * UD_FLOWS);
}

Test(faults, path_close__an_idle_link_frees_the_handle_after_its_last_send)
{
    skip_unless_handles_are_seen();
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    if (is_direct())
        cr_skip_test("a direct request needs no handle");
    simnic_freeze(first_qp().number, SIMNIC_FROM);
    queue_packet(connection.near, 32);
    disconnect(connection);
    pump_until(live(SIMNIC_AH) == 1);
    pump_for(30 * MILLISECOND);
    cr_assert_eq(live(SIMNIC_AH), 1);
    simnic_thaw(SIMNIC_ALL_QPS);
    pump_until(live(SIMNIC_AH) == 0);
    pump_for(10 * MILLISECOND);
    cr_assert_eq(far.received, 2);
}

Test(faults, send_last__keeps_its_order_its_room_and_its_address_handle)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    if (is_direct())
        cr_skip_test("the direct path builds short packets in the NIC's ring");
    uint64_t handles = live(SIMNIC_AH);
    uint32_t received = far.received;
    uint32_t moves = 0;
    struct connection other = connect_ends();
    for (uint32_t i = 0; i < 600; i++) {
        if (i % 100 == 50)
            queue_packet(other.near, 32);
        pump_until(can_send(other.near) && other.near->sent - (far.received - received) < 200);
        void *packet = near.link->packet;
        fill_packet(packet, other.near->sent++, 32);
        ud_send_last(near.link, other.near->path, 32);
        moves += near.link->packet != packet;
        if (i > 300)
            pump_until(far.received == received + other.near->sent);
    }
    cr_assert_lt(moves, 320);
    disconnect(other);
    pump_until(live(SIMNIC_AH) == handles);
    expect_no_harm();
}

Test(faults, path_connect__renews_a_shared_handle_with_a_stale_mac)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    only_on_roce();
    for (int i = 1; i < UD_FLOWS; i++)
        connect_ends();
    uint64_t handles = live(SIMNIC_AH);
    struct connection other = connect_ends();
    simnic_change_mac(port);
    queue_packet(connection.near, 32);
    pump_for(1100 * MILLISECOND);
    cr_assert_eq(far.received, 1);
    disconnect(other);
    for (int i = 0; i < UD_FLOWS; i++)
        connect_ends();
    expect_no_harm();
    pump_until(live(SIMNIC_AH) == handles);
}

Test(faults, path_connect__an_unresolved_peer_names_device_port_and_gid)
{
    only_on_roce();
    options.tos = 160;
    struct owner *owner = owner_new(&near);
    assert_ok(owner_open_path(owner));
    set_fault(ah_error, ETIMEDOUT);
    set_fault(rtr_error, ETIMEDOUT);
    cr_assert_eq(owner_connect(owner, connection.far), -ETIMEDOUT);
    assert_contains(verve_errmsg(), current(&near).device);
    assert_contains(verve_errmsg(), " port ");
    assert_contains(verve_errmsg(), "192.0.2.1");
}

Test(faults, path_open__out_of_queue_pairs_or_handles)
{
    only_on_verbs();
    skip_unless_handles_are_seen();
    set_fault(max_ah, 2);
    set_fault(max_qp, 2);
    options.tos = 160;
    struct owner *owner = owner_new(&near);
    int error = owner_open_path(owner);
    cr_assert_eq(error ? error : owner_connect(owner, connection.far), -ENOSPC);
    assert_contains(verve_errmsg(), near.link->reliable ? "max_qp" : "max_ah");
    expect_no_harm();
}

static void expect_mismatch(const char *words)
{
    end_close(&far);
    assert_ok(end_open(&far, transport_under_test()));
    struct connection pair = {owner_new(&near), owner_new(&far)};
    assert_ok(owner_open_path(pair.near));
    assert_ok(owner_open_path(pair.far));
    cr_assert_eq(owner_connect(pair.near, pair.far), -ENETUNREACH);
    assert_contains(verve_errmsg(), words);
    cr_assert_eq(owner_connect(pair.far, pair.near), -ENETUNREACH);
}

Test(faults, path_connect__names_a_mismatch_between_the_ends)
{
    only_on_roce();
    request.gid_index = 20;
    simnic_set_gid(port, 20, &(struct simnic_gid){.address = "2001:db8::1/64"});
    expect_mismatch("both are IPv4 or both are IPv6");
    request.gid_index = 21;
    simnic_set_gid(port, 21, &(struct simnic_gid){.address = "192.0.2.1/24", .roce_v1 = true});
    expect_mismatch("uses RoCE v2 and the peer uses RoCE v1");

    struct simnic_model infiniband = simnic_model("mlx5-ib");
    simnic_add_host("ib7", &infiniband, "192.0.2.7/24");
    request = (struct nic_request){NIC_BY_DEVICE, "ib7", .gid_index = -1, .pkey = -1};
    expect_mismatch("the peer uses InfiniBand");
}

static void count_warning(enum verve_log_level level, const char *message, void *arg)
{
    *(int *)arg += level == VERVE_LOG_WARNING && strstr(message, "global traffic class 96");
}

Test(faults, path_open__warns_once_of_a_forced_class)
{
    only_on_roce();
    close_all();
    struct simnic_port_attr attr = simnic_port_attr(port);
    attr.forced_class = 96;
    simnic_set_port(port, &attr);
    open_both();
    static int warnings;
    verve_set_logger(VERVE_LOG_WARNING, count_warning, &warnings);
    connect_paths(&near, &near);
    cr_assert_eq(warnings, near.link->reliable ? 1 : 0);
}

static int open_everything(void)
{
    static char memory[4096];
    int error = end_open(&near, transport_under_test());
    if (error)
        return error;
    struct link *link = near.link;
    struct owner *path = owner_new(&near);
    struct owner *bulk_qp = owner_new(&near);
    error = owner_open_path(path);
    if (!error)
        error = owner_connect(path, path);
    if (!error && link->ops->bulk_qp_open)
        error = link->ops->bulk_qp_open(link, &options, true, &bulk_qp->bulk_qp, &bulk_qp->address);
    return error ? error : nic_register(near.nic, memory, sizeof(memory));
}

Test(faults, open__each_allocating_verb_fails_in_turn)
{
    close_all();
    int failures = 0;
    for (unsigned nth = 1;; nth++) {
        simnic_fail_allocation(nth);
        error_set("%s", "");
        int error = open_everything();
        bool untouched = simnic_fail_allocation(0);
        cr_assert(!error || (error < 0 && verve_errmsg()[0] && !untouched));
        failures += error != 0;
        finish();
        if (untouched)
            break;
    }
    cr_assert_geq(failures, 7);
}
