/* The ethtool statistics, from a stand-in for the kernel: no virtual interface has watched ones. */
#include "info/rig.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>

TestSuite(counters, .fini = made_up_down);

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's --wrap fixes the name. */
int __wrap_ioctl(int fd, unsigned long command, struct ifreq *interface)
{
    static const char names[][ETH_GSTRING_LEN] = {"rx_bytes", "rx3_dropped", "rx_prio3_pause",
                                                  "a_name_without_terminator_errors"};
    static const __u64 totals[] = {1000, 2, 5000000000, 4};
    if (fd < 0 || command != SIOCETHTOOL || strcmp(interface->ifr_name, "ens1f1") != 0)
        return -1;
    struct ethtool_drvinfo *driver = (void *)interface->ifr_data;
    struct ethtool_gstrings *strings = (void *)driver;
    struct ethtool_stats *stats = (void *)driver;
    if (driver->cmd == ETHTOOL_GDRVINFO) {
        driver->n_stats = COUNT_OF(names);
    } else if (driver->cmd == ETHTOOL_GSTRINGS && strings->string_set == ETH_SS_STATS) {
        strings->len = COUNT_OF(names);
        memcpy(strings->data, names, sizeof(names));
    } else if (driver->cmd == ETHTOOL_GSTATS) {
        stats->n_stats = COUNT_OF(totals);
        memcpy(stats->data, totals, sizeof(totals));
    }
    return 0;
}

Test(counters, counters_read__asks_the_interface_below_a_bond)
{
    struct surveyed_port *port = add_connectx("mlx4_0", 2, IBV_PORT_ACTIVE, "bond0", "10.0.0.1");
    write_sysfs(port, "device/net/ens1f0/dev_port", "0");
    write_sysfs(port, "device/net/ens1f1/dev_port", "1");
    json_t *counters = counters_read(port);
    char *text = json_dumps(counters, JSON_SORT_KEYS);
    cr_expect_str_eq(text, "{\"ethtool/a_name_without_terminator_errors\": 4, "
                           "\"ethtool/rx_prio3_pause\": 5000000000}");
    free(text);
    json_decref(counters);
}

Test(counters, counter_group__knows_the_names_of_several_drivers)
{
    static const char *const cases[][2] = {
        {"rx_prio3_pause_duration", "pause"},
        {"rx_priority_3_xoff.nic", "pause"},
        {"rx_pfc_ena_frames_pri3", "pause"},
        {"np_ecn_marked_roce_packets", "congestion"},
        {"RxECNMrkd", "congestion"},
        {"cnpHandled", "congestion"},
        {"rx_discards_phy", "errors"},
        {"local_ack_timeout_err", "errors"},
        {"roce_adp_retrans", "errors"},
        {"ip4InDiscards", "errors"},
        {"ack_deferred", "none"},
        {"rx7_wqe_err", "none"},
        {"rx_queue_0_drops", "none"},
        {"tx_bytes_phy", "none"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *group = counter_group(cases[i][0]);
        cr_expect_str_eq(group ? group : "none", cases[i][1], "%s", cases[i][0]);
    }
}
