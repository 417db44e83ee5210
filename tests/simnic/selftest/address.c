#include "rig.h"

#include <time.h>

Test(address, create_ah__bad_fields)
{
    rig_open_hosts("mlx5-roce");
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.is_global = 0;
    assert_breaks(SIMNIC_RULE_ADDRESS, cr_assert_null(ibv_create_ah(a.pd, &attr)));
    attr = address_of(&a, &b);
    attr.sl = 16;
    assert_breaks(SIMNIC_RULE_ADDRESS, cr_assert_null(ibv_create_ah(a.pd, &attr)));
    attr = address_of(&a, &b);
    attr.grh.traffic_class = 107;
    assert_breaks(SIMNIC_RULE_SENT_CE, replace_ah(&a, attr));
    rig_close();
}

Test(address, create_ah__infiniband_needs_a_lid_and_perhaps_a_grh)
{
    rig_open_hosts("mlx5-ib");
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.dlid = 0;
    assert_breaks(SIMNIC_RULE_ADDRESS, cr_assert_null(ibv_create_ah(a.pd, &attr)));
    set_port(a.port, grh_required, true);
    attr = address_of(&a, &b);
    assert_breaks(SIMNIC_RULE_ADDRESS, cr_assert_null(ibv_create_ah(a.pd, &attr)));
    attr.is_global = 1;
    replace_ah(&a, attr);
    rig_close();
}

static int error_of_ah(struct ibv_ah_attr attr)
{
    struct ibv_ah *ah = ibv_create_ah(a.pd, &attr);
    return ah ? ibv_destroy_ah(ah) : errno;
}

Test(address, create_ah__unusable_gids)
{
    rig_open_hosts("mlx5-roce");
    struct ibv_ah_attr attr = address_of(&a, &b);
    simnic_set_gid(a.port, 7, &(struct simnic_gid){.address = "198.51.100.7", .foreign = true});
    attr.grh.sgid_index = 7;
    cr_assert_eq(error_of_ah(attr), ENODEV);
    attr.grh.sgid_index = 6;
    cr_assert_eq(error_of_ah(attr), ENODATA);
    attr.grh.sgid_index = 1;
    cr_assert_eq(error_of_ah(attr), EINVAL, "IPv6 reached IPv4");
    attr.grh.sgid_index = 3;
    cr_assert_eq(error_of_ah(attr), 0);
    attr.grh.dgid.raw[15]++;
    cr_assert_eq(error_of_ah(attr), ETIMEDOUT);
    rig_close();
}

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

Test(address, resolve__slow_failing_and_capped)
{
    rig_open_hosts("bnxt_re");
    a.qp = make_qp(&a, qp_request(&a, IBV_QPT_RC));
    struct ibv_qp_attr attr = rc_attr(&a, &b, 1);
    set_fault(ah_delay, 10 * MILLISECOND);
    set_fault(rtr_delay, 10 * MILLISECOND);
    set_fault(ah_error, ETIMEDOUT);
    set_fault(rtr_error, ENETUNREACH);
    int64_t start = now();
    cr_assert_eq(error_of_ah(attr.ah_attr), ETIMEDOUT);
    cr_assert_eq(ibv_modify_qp(a.qp, &attr, RC_RTR_MASK), ENETUNREACH);
    cr_assert_geq(now() - start, 20 * MILLISECOND);

    set_fault(ah_error, 0);
    set_fault(rtr_error, 0);
    set_fault(max_ah, 1);
    set_fault(max_connected, 0);
    replace_ah(&a, attr.ah_attr);
    cr_assert_eq(error_of_ah(attr.ah_attr), ENOMEM);
    cr_assert_eq(ibv_modify_qp(a.qp, &attr, RC_RTR_MASK), ENOMEM);
    cr_assert_eq(state_of(a.qp), IBV_QPS_INIT);
    rig_close();
}

Test(address, resolve__on_a_polling_thread)
{
    rig_open_hosts("mlx5-roce");
    a.qp = make_qp(&a, qp_request(&a, IBV_QPT_RC));
    simnic_mark_polling_thread(true);
    assert_breaks(SIMNIC_RULE_SLOW_VERB, replace_ah(&a, address_of(&a, &b)));
    assert_breaks(SIMNIC_RULE_SLOW_VERB, start_rc(a.qp, rc_attr(&a, &b, 1)));
    rig_close();
}

static enum simnic_drop try_gids(int source, int destination)
{
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.grh.sgid_index = (uint8_t)source;
    cr_assert_eq(ibv_query_gid(b.context, 1, destination, &attr.grh.dgid), 0);
    replace_ah(&a, attr);
    return try_datagram();
}

Test(address, follow__only_routable_v2_crosses_a_router)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    cr_assert_eq(try_gids(3, 3), SIMNIC_DROP_NONE);
    cr_assert_eq(try_gids(2, 2), SIMNIC_DROP_ROUTER);
    cr_assert_eq(try_gids(1, 1), SIMNIC_DROP_ROUTER);
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.grh.hop_limit = 1;
    replace_ah(&a, attr);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_ROUTER);

    set_fault(routers, 0);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    cr_assert_eq(try_gids(2, 2), SIMNIC_DROP_NONE);
    cr_assert_eq(try_gids(1, 1), SIMNIC_DROP_NONE);
    rig_close();
}

Test(address, follow__wrong_version_vlan_or_mac)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    set_fault(routers, 0);
    simnic_set_gid(b.port, 2, NULL);
    cr_assert_eq(try_gids(2, 3), SIMNIC_DROP_ADDRESS);

    simnic_set_gid(a.port, 4, &(struct simnic_gid){.address = "192.0.2.9", .vlan = 5});
    cr_assert_eq(try_gids(4, 3), SIMNIC_DROP_ADDRESS);

    cr_assert_eq(try_gids(3, 3), SIMNIC_DROP_NONE);
    simnic_change_mac(b.port);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_ADDRESS);
    cr_assert_eq(try_gids(3, 3), SIMNIC_DROP_NONE);
    rig_close();
}

Test(address, follow__the_interface_mtu_leaves_no_room_for_headers)
{
    rig_open("irdma", IBV_QPT_UD);
    set_port(a.port, netdev_mtu, 4096);
    post_send(&a, 0, 4096, 0);
    cr_assert_eq(simnic_counters().drops[SIMNIC_DROP_TOO_LONG], 1);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    rig_close();
}
