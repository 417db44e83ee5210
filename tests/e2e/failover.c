/* Losing a path fails no call: on one NIC, and on several rails. */
#include "e2e/load.h"
#include "simnic/simnic.h"

#include <stdio.h>

#define RAILS 2

/* Longer than any of these faults, even on a loaded machine. */
#define PATIENT "peer_timeout=30s "

SUITE(failover);

static struct simnic_port *ports[2][RAILS]; /* the server's, and the client's */
static atomic_ullong carried[RAILS];        /* bytes that the client has sent */

static void start_on_one_nic(void)
{
    start_pair(PATIENT, PATIENT);
    load_start(200 * KIB);
}

Test(failover, one_nic__queue_pair_errors)
{
    start_on_one_nic();
    for (int round = 0; round < 4; round++) {
        simnic_break(SIMNIC_ALL_QPS, round % 2 ? SIMNIC_BREAK_SEND : SIMNIC_BREAK_QP);
        load_check();
    }
    load_stop();
}

Test(failover, one_nic__the_port_flaps)
{
    start_on_one_nic();
    struct simnic_port *port = simnic_active_port();
    simnic_set_port_state(port, IBV_PORT_DOWN);
    run_for(200 * MILLISECOND);
    simnic_set_port_state(port, IBV_PORT_ACTIVE);
    load_check();
    load_stop();
}

Test(failover, one_nic__the_gid_moves)
{
    if (simnic_model(NULL).infiniband)
        cr_skip_test("an InfiniBand port's first GID stays where it is");
    start_on_one_nic();
    struct simnic_port *port = simnic_active_port();
    int index = simnic_port_info(port).gid_index;
    simnic_move_gid(port, index, index + 2);
    load_check();
    load_stop();
    struct verve_endpoint_info info;
    assert_ok(verve_describe(rig.client, &info, sizeof(info)));
    cr_assert_eq(info.gid_index, index + 2);
    cr_assert_gt(counter(rig.client, VERVE_PATHS_LOST), 0);
}

Test(failover, one_nic__the_device_is_removed_and_returns)
{
    start_on_one_nic();
    struct simnic_port *port = simnic_active_port();
    for (int round = 0; round < 2; round++) {
        simnic_kill_device(port);
        run_until(!describe(rig.session).rails);
        run_for(20 * MILLISECOND);
        simnic_revive_device(port);
        load_check();
    }
    load_stop();
}

static atomic_uint bad_flow; /* its label; 0 until one is seen */

static enum simnic_verdict drop_first_flow(const struct simnic_packet *packet, void *arg)
{
    unsigned none = 0;
    (void)arg;
    atomic_compare_exchange_strong(&bad_flow, &none, packet->flow_label);
    return packet->flow_label == bad_flow ? SIMNIC_DROP : SIMNIC_PASS;
}

static enum simnic_verdict count_bytes(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    for (int rail = 0; rail < RAILS; rail++)
        carried[rail] += packet->from_port == ports[1][rail] ? packet->len : 0;
    return SIMNIC_PASS;
}

/* The server names its rails in the other order, and nothing is routed between them. */
static void make_rails(void)
{
    if (simnic_model(NULL).infiniband)
        cr_skip_test("the simulated fabric has one InfiniBand subnet");
    simnic_add_rails(ports[0], RAILS, "far", 1);
    simnic_add_rails(ports[1], RAILS, "near", 2);
    set_fault(subnets_apart, true);
    simnic_observe(count_bytes, NULL);
}

/* UD borrows bulk QPs only if RC is allowed too. */
static const char *on_rails(const char *rails, char settings[static 128])
{
    snprintf(settings, 128, PATIENT "rails=%s %s", rails,
             link_under_test() == VERVE_TRANSPORT_UD ? "transports=ud,rc expected_peers=1000" : "");
    return settings;
}

static void start_on_rails(void)
{
    char settings[2][128];
    enum verve_transport transport = link_under_test();
    start_pair(on_rails("far1,far0", settings[0]), on_rails("near0,near1", settings[1]));
    cr_assert_eq(describe(rig.session).transport, transport);
    load_start(MIB);
}

static void await_traffic_on(int rail)
{
    unsigned long long before = carried[rail];
    run_until(carried[rail] > before + 256 * KIB && describe(rig.session).rails == RAILS);
}

static void lose_each_port(void (*set)(struct simnic_port *port, bool is_cut))
{
    make_rails();
    start_on_rails();
    for (int i = 0; i < 2 * RAILS; i++) {
        await_traffic_on(i % RAILS);
        set(ports[i / RAILS][i % RAILS], true);
        run_until(describe(rig.session).rails == RAILS - 1);
        load_check();
        set(ports[i / RAILS][i % RAILS], false);
        await_traffic_on(i % RAILS);
    }
    load_stop();
}

static void set_down(struct simnic_port *port, bool is_down)
{
    simnic_set_port_state(port, is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE);
}

static void set_removed(struct simnic_port *port, bool is_removed)
{
    (is_removed ? simnic_kill_device : simnic_revive_device)(port);
}

Test(failover, rails__each_port_goes_down)
{
    lose_each_port(set_down);
}

Test(failover, rails__each_port_goes_silent)
{
    lose_each_port(simnic_set_black_hole);
}

Test(failover, rails__each_device_is_removed)
{
    lose_each_port(set_removed);
}

Test(failover, rails__a_session_starts_with_a_cable_out)
{
    make_rails();
    set_down(ports[0][0], true);
    start_on_rails();
    cr_assert_eq(describe(rig.session).rails, 1);
    set_down(ports[0][0], false);
    await_traffic_on(0);
    load_stop();
}

Test(failover, rails__a_paused_peer_loses_none)
{
    make_rails();
    start_on_rails();
    await_traffic_on(1);
    uint64_t lost = counter(rig.client, VERVE_PATHS_LOST);
    set_paused(rig.server, true);
    run_for(300 * MILLISECOND);
    cr_assert_eq(counter(rig.client, VERVE_PATHS_LOST), lost);
    set_paused(rig.server, false);
    load_stop();
}

Test(failover, one_nic__a_flow_that_the_network_drops_is_replaced)
{
    if (link_under_test() == VERVE_TRANSPORT_DC || simnic_model(NULL).infiniband ||
        (link_under_test() == VERVE_TRANSPORT_UD && simnic_model(NULL).priority_from_tos))
        cr_skip_test("this link has one flow to each host");
    start_pair(PATIENT, PATIENT);
    simnic_observe(drop_first_flow, NULL);
    check_echo(rig.session);
    cr_assert(counter(rig.client, VERVE_PATHS_LOST) && !rig.connected.downs);
}
