#include "rig.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

static void count_port_states(struct ibv_device *device, int *states)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr attr;
    struct ibv_port_attr port;
    cr_assert_eq(ibv_query_device(context, &attr), 0);
    for (uint8_t number = 1; number <= attr.phys_port_cnt; number++) {
        cr_assert_eq(ibv_query_port(context, number, &port), 0);
        states[port.state]++;
    }
    cr_assert_eq(ibv_query_port(context, 0, &port), EINVAL);
    ibv_close_device(context);
}

Test(topology, reset__one_active_port_among_unusable_ones)
{
    for_each_profile(profile)
    {
        simnic_reset(profile);
        int states[IBV_PORT_ACTIVE + 1] = {0};
        int iwarp = 0;
        struct ibv_device **list = ibv_get_device_list(NULL);
        for (struct ibv_device **at = list; *at; at++) {
            count_port_states(*at, states);
            iwarp += (*at)->transport_type == IBV_TRANSPORT_IWARP;
        }
        ibv_free_device_list(list);
        cr_assert_eq(states[IBV_PORT_ACTIVE], 1);
        cr_assert(states[IBV_PORT_DOWN] && states[IBV_PORT_INIT] && iwarp);
    }
}

static int first_listed(void)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    int index = ibv_get_device_index(list[0]);
    ibv_free_device_list(list);
    return index;
}

Test(topology, get_device_list__shuffled_by_the_seed)
{
    int order[2][32];
    for (int run = 0; run < 2; run++) {
        simnic_reset("mlx5-roce");
        for (size_t i = 0; i < COUNT_OF(order[0]); i++)
            order[run][i] = first_listed();
    }
    cr_assert_arr_eq(order[0], order[1], sizeof(order[0]));
    cr_assert_arr_neq(order[0], order[0] + 1, sizeof(order[0]) - sizeof(int));
}

static bool is_own_address(const struct ibv_gid_entry *entry)
{
    char name[IF_NAMESIZE];
    struct ifaddrs *list;
    bool found = false;
    cr_assert_not_null(if_indextoname(entry->ndev_ifindex, name));
    cr_assert_eq(if_nametoindex(name), entry->ndev_ifindex);
    cr_assert_eq(getifaddrs(&list), 0);
    for (struct ifaddrs *at = list; at; at = at->ifa_next) {
        struct sockaddr_in *address = (struct sockaddr_in *)at->ifa_addr;
        found |= address && address->sin_family == AF_INET && strcmp(at->ifa_name, name) == 0 &&
                 memcmp(&address->sin_addr, entry->gid.raw + 12, 4) == 0;
    }
    freeifaddrs(list);
    return found;
}

Test(topology, query_gid__the_usable_entry_is_last)
{
    simnic_reset("mlx5-roce");
    struct simnic_port_info port = simnic_port_info(simnic_active_port());
    struct ibv_context *context = open_context(port.device);
    struct ibv_gid_entry table[8];
    cr_assert_eq(ibv_query_gid_table(context, table, 7, 0), -EINVAL);
    cr_assert_eq(ibv_query_gid_table(context, table, 8, 0), 8);
    cr_assert_eq(table[1].port_num, 1);
    cr_assert_eq(table[3].gid.raw[0], 0xfe);
    cr_assert_not(is_own_address(&table[5]));
    cr_assert_eq(table[6].gid_type, IBV_GID_TYPE_ROCE_V1);
    cr_assert(table[7].gid_type == IBV_GID_TYPE_ROCE_V2 && is_own_address(&table[7]));
    cr_assert(table[7].gid_index == 9 && port.gid_index == 9 && port.number == 2);

    union ibv_gid hole = {.raw = {1}};
    cr_assert_eq(ibv_query_gid_ex(context, 2, 2, table, 0), ENODATA);
    cr_assert(ibv_query_gid(context, 2, 2, &hole) == 0 && hole.raw[0] == 0);
    ibv_close_device(context);
}

Test(topology, open_device__refused)
{
    simnic_reset_empty(NULL);
    struct simnic_model model = simnic_model(NULL);
    model.open_error = EACCES;
    simnic_add_port("locked", &model);
    cr_assert(!open_context("locked") && errno == EACCES);
}

Test(topology, create_qp__no_ud_on_iwarp)
{
    simnic_reset("irdma");
    host_open(&a, simnic_find_port("irdma9", 1));
    host_open(&b, simnic_active_port());
    struct ibv_qp_init_attr request = qp_request(&a, IBV_QPT_UD);
    cr_assert(!ibv_create_qp(a.pd, &request) && errno == EOPNOTSUPP);
    rig_close();
}

static void assert_file(const char *folder, const char *name, const char *expected)
{
    char path[512];
    char text[64] = "";
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    cr_assert_not_null(file, "%s", path);
    cr_assert_eq(fread(text, 1, sizeof(text) - 1, file), strlen(expected));
    cr_assert_str_eq(text, expected);
    fclose(file);
}

Test(topology, sysfs__follows_the_port)
{
    rig_open_hosts("mlx5-roce");
    char folder[IBV_SYSFS_PATH_MAX];
    memcpy(folder, a.context->device->ibdev_path, sizeof(folder));
    assert_file(folder, "device/numa_node", "0\n");
    assert_file(folder, "tc/1/traffic_class", "");
    assert_file(folder, "ports/1/state", "4: ACTIVE\n");
    set_port(a.port, forced_class, 96);
    simnic_set_port_state(a.port, IBV_PORT_DOWN);
    assert_file(folder, "tc/1/traffic_class", "Global tclass=96\n");
    assert_file(folder, "ports/1/state", "1: DOWN\n");
    rig_close();
    simnic_reset_empty(NULL);
    cr_assert_neq(access(folder, F_OK), 0);
}

Test(topology, move_gid__old_handles_stop_working)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    simnic_move_gid(a.port, simnic_port_info(a.port).gid_index, 17);
    cr_assert_eq(next_event(&a).event_type, IBV_EVENT_GID_CHANGE);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_ADDRESS);
    cr_assert_eq(address_of(&a, &b).grh.sgid_index, 17);
    replace_ah(&a, address_of(&a, &b));
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);

    simnic_set_gid(a.port, 9, &(struct simnic_gid){.address = "198.51.100.9", .foreign = true});
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    rig_close();
}

Test(topology, set_port__flap_lid_and_pkey)
{
    rig_open("mlx5-ib", IBV_QPT_UD);
    simnic_set_port_state(b.port, IBV_PORT_DOWN);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_PORT_ERR);
    cr_assert_neq(try_datagram(), SIMNIC_DROP_NONE);
    simnic_set_port_state(b.port, IBV_PORT_ACTIVE);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_PORT_ACTIVE);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);

    set_port(a.port, pkeys[1], 0x8001);
    cr_assert_eq(next_event(&a).event_type, IBV_EVENT_PKEY_CHANGE);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_PKEY);
    set_port(a.port, pkeys[1], 0x7fff);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);

    set_port(b.port, lid, 77);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_LID_CHANGE);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_ADDRESS);
    replace_ah(&a, address_of(&a, &b));
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);

    set_port(b.port, pkeys[1], 0x7fff);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(simnic_counters().drops[SIMNIC_DROP_PKEY], 2, "two limited members talked");
    rig_close();
}
