/* What DC has beyond the contract of every link. */
#include "verbs/dc/dc.h"

#include "link/harness.h"
#include "simnic/simnic.h"

#define HOSTS 8
#define PEERS 10000

static void open_dc(void)
{
    harness_init();
    link_options.peer_timeout = SECOND;
    assert_ok(end_open(&near, VERVE_TRANSPORT_DC));
    assert_ok(end_open(&far, VERVE_TRANSPORT_DC));
}

TestSuite(dc, .init = open_dc, .fini = close_all, .timeout = 240);

static bool all_are_idle(const struct end *end)
{
    struct dc_link *dc = dc_link_of(end->link);
    uint32_t idle = 0;
    list_for_each (node, &dc->idle)
        idle++;
    return idle == dc->initiator_count;
}

static uint32_t received_by(struct end hosts[HOSTS])
{
    uint32_t received = 0;
    for (size_t i = 0; i < HOSTS; i++) {
        hosts[i].link->ops->flush(hosts[i].link);
        hosts[i].link->ops->poll(hosts[i].link);
        received += hosts[i].received;
    }
    return received;
}

Test(dc, ten_thousand_peers__take_no_further_queue_pair)
{
    static struct end hosts[HOSTS];
    static struct connection peers[PEERS];
    link_options.receive_ring = 64;
    for (size_t i = 0; i < HOSTS; i++)
        assert_ok(end_open(&hosts[i], VERVE_TRANSPORT_DC));
    for (size_t i = 0; i < PEERS; i++)
        peers[i] = connect_paths(&near, &hosts[i % HOSTS]);
    cr_assert_eq(simnic_counters().live[SIMNIC_QP], (HOSTS + 2) * (DC_INITIATORS + 1) - 1);
    cr_assert_eq(simnic_counters().live[SIMNIC_AH], 0);

    for (uint32_t i = 0; i < PEERS; i++) {
        pump_until(i - received_by(hosts) < 40 && i - near.received < 40);
        queue_packet(peers[i].near, i % 2 ? 32 : 300);
        queue_packet(peers[i].far, 32);
    }
    pump_until(received_by(hosts) == PEERS && near.received == PEERS);
    for (size_t i = 0; i < HOSTS; i++) {
        cr_assert_eq(hosts[i].received, PEERS / HOSTS);
        end_close(&hosts[i]);
    }
}

static enum simnic_verdict note_target(const struct simnic_packet *packet, void *targets)
{
    uint32_t number;
    memcpy(&number, packet->data, sizeof(number));
    ((uint32_t *)targets)[number] = packet->to_qp;
    return SIMNIC_PASS;
}

/* So many links would not fit, so far's makes a new target, with a new key, for each path. */
Test(dc, ten_thousand_targets__are_each_reached)
{
    static struct owner *paths[PEERS];
    static struct ibv_qp *targets[PEERS];
    static uint32_t reached[PEERS];
    struct dc_link *hosts = dc_link_of(far.link);
    for (size_t i = 0; i < PEERS; i++) {
        struct connection connection = connect_ends();
        paths[i] = connection.near;
        targets[i] = hosts->target;
        hosts->target = NULL;
        owner_close(connection.far);
    }
    cr_assert_eq(simnic_counters().live[SIMNIC_QP], 2 * DC_INITIATORS + 1 + PEERS);

    simnic_observe(note_target, reached);
    for (uint32_t i = 0; i < PEERS; i++) {
        pump_until(i - far.received < 40);
        paths[i]->sent = i;
        queue_packet(paths[i], i % 2 ? 32 : 300);
    }
    pump_until(far.received == PEERS);
    for (size_t i = 0; i < PEERS; i++) {
        cr_assert(reached[i] == targets[i]->qp_num && !paths[i]->failures);
        cr_assert_eq(ibv_destroy_qp(targets[i]), 0);
    }
}

Test(dc, a_dead_peer__fails_its_path_alone)
{
    struct end doomed;
    assert_ok(end_open(&doomed, VERVE_TRANSPORT_DC));
    struct connection lost = connect_paths(&near, &doomed);
    struct connection healthy = connect_ends();
    end_close(&doomed);
    for (int i = 0; i < 5; i++)
        queue_packet(lost.near, i % 2 ? 32 : FULL);
    do {
        exchange(healthy, 32);
        pump_for(10 * MILLISECOND);
    } while (!lost.near->failures);
    cr_assert_eq(lost.near->error, -EHOSTUNREACH);
    assert_contains(lost.near->reason, "DC packets");

    pump_until(all_are_idle(&near));
    for (int i = 0; i < 100; i++) /* on the initiator that was restarted */
        exchange(healthy, i % 2 ? 32 : FULL);
    cr_assert_eq(healthy.near->failures + far.out_of_order, 0);
}

/* Their retries would last longer than the test. */
static void exchange_beside_dead_peers(struct owner **lost, size_t count)
{
    struct end doomed;
    end_close(&near);
    link_options.peer_timeout = 100 * PATIENCE;
    assert_ok(end_open(&near, VERVE_TRANSPORT_DC));
    assert_ok(end_open(&doomed, VERVE_TRANSPORT_DC));
    for (size_t i = 0; i < count; i++)
        lost[i] = connect_paths(&near, &doomed).near;
    struct connection healthy = connect_ends();
    end_close(&doomed);
    for (size_t i = 0; i < count; i++) {
        do
            queue_packet(lost[i], FULL);
        while (i < DC_INITIATORS && can_send(lost[i]));
    }
    for (int i = 0; i < 20; i++)
        exchange(healthy, i % 2 ? 32 : FULL);
    cr_assert_eq(healthy.near->failures + far.out_of_order, 0);
}

Test(dc, dead_peers_on_every_initiator__make_the_pool_grow)
{
    struct owner *lost[2 * DC_INITIATORS + 1];
    exchange_beside_dead_peers(lost, COUNT_OF(lost));
    for (size_t i = 0; i < COUNT_OF(lost); i++)
        cr_assert_eq(lost[i]->failures, 0);
}

Test(dc, more_dead_peers_than_the_pool_can_hold__fail_early)
{
    struct owner *lost[3 * DC_INITIATORS_MAX];
    exchange_beside_dead_peers(lost, COUNT_OF(lost));
    cr_assert_eq(lost[0]->error, -EHOSTUNREACH);
}

/* The others never run dry, so only their yielding frees an initiator. */
Test(dc, streams_on_every_initiator__let_another_path_through)
{
    struct connection streams[DC_INITIATORS];
    struct connection late = connect_ends();
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = connect_ends();
    set_fault(completion_delay, MILLISECOND);
    const struct rc_queue *queue = rc_queue_of_path(late.near->path);
    int64_t give_up = now() + PATIENCE;
    for (int round = 0; !queue->confirmed; round++) {
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            if (can_send(streams[i].near))
                queue_packet(streams[i].near, 300);
        }
        if (round == 1)
            queue_packet(late.near, 32);
        pump();
        cr_assert_lt(now(), give_up);
    }
}

Test(dc, path_close__takes_an_initiator_back_from_a_stalled_peer)
{
    struct connection connection = connect_ends();
    exchange(connection, 32);
    simnic_freeze(dc_link_of(far.link)->target->qp_num, SIMNIC_TO);
    queue_packet(connection.near, FULL);
    pump();
    cr_assert_not(all_are_idle(&near));
    owner_close(connection.near);
    pump_until(all_are_idle(&near));
    simnic_thaw(SIMNIC_ALL_QPS);
    exchange(connect_ends(), 32);
    cr_assert_eq(far.received, 2);
}

Test(dc, a_new_address__gets_a_new_target)
{
    struct connection old = connect_ends();
    exchange(old, 32);
    simnic_move_gid(simnic_active_port(), near.nic->current->choice.gid_index, 20);
    pump_until(old.near->failures && old.far->failures);
    disconnect(old);
    exchange(connect_ends(), FULL);
}

Test(dc, an_initiator_that_cannot_start__fails_paths_until_it_can)
{
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    struct connection first = connect_ends();
    struct connection bystander = connect_ends();
    set_fault(max_connected, 0);
    simnic_fail_post(1);
    queue_packet(first.near, 32);
    pump_until(first.near->failures && bystander.near->failures);
    set_fault(max_connected, -1);
    cr_assert_not(all_are_idle(&near));
    exchange(connect_ends(), 32);
    pump_until(all_are_idle(&near));
}

Test(dc, unequal_port_mtus__keep_messages_to_one_packet)
{
    struct simnic_port *port = simnic_add_host("mlx5_7", NULL, "192.0.2.7/24");
    struct simnic_port_attr attr = simnic_port_attr(port);
    attr.mtu = 1024;
    simnic_set_port(port, &attr);
    end_close(&far);
    request.by = NIC_BY_DEVICE;
    strcpy(request.device, "mlx5_7");
    assert_ok(end_open(&far, VERVE_TRANSPORT_DC));
    struct connection connection = connect_ends();
    cr_assert_eq(connection.near->path->mtu, 1024);
    exchange(connection, FULL);
}
