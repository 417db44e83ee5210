/* On a made-up sysfs tree. */
#include "info/rig.h"

static struct surveyed_port *port;
static json_t *before;

static void set_up(void)
{
    static const char *const files[][2] = {
        {"ports/1/rate", "100 Gb/sec (4X EDR)"},
        {"device/current_link_speed", "16.0 GT/s PCIe"},
        {"device/max_link_speed", "16.0 GT/s PCIe"},
        {"device/current_link_width", "16"},
        {"device/max_link_width", "16"},
        {"device/local_cpulist", "0-1023"},
        {"ports/1/counters/symbol_error", "3"},
        {"ports/1/counters/port_xmit_wait", "100"},
        {"ports/1/counters/port_rcv_data", "5"},
        {"ports/1/counters/port_rcv_errors", "N/A (no PMA)"},
        {"ports/1/hw_counters/out_of_buffer", "10"},
        {"ports/1/hw_counters/np_cnp_sent", "7"},
        {"ports/1/hw_counters/lifespan", "10"},
    };
    port = add_connectx("mlx5_0", 1, IBV_PORT_ACTIVE, "made-up0", "10.0.0.1");
    port->numa_node = 1;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        write_sysfs(port, files[i][0], files[i][1]);
    before = counters_read(port);
}

static void tear_down(void)
{
    json_decref(before);
    made_up_down();
}

TestSuite(health, .init = set_up, .fini = tear_down);

static void expect_health(const char *wanted)
{
    json_t *after = counters_read(port);
    json_t *health =
        json_pack("{si s[o]}", "seconds", 1, "ports", health_of_port(port, before, after));
    expect_printed(print_health, health, wanted);
    json_decref(health);
    json_decref(after);
}

Test(health, print_health__of_a_sound_host_is_sorted_and_has_no_totals)
{
    expect_health("mlx5_0:1 speed_gbps 100\n"
                  "mlx5_0:1 state active\n"
                  "mlx5_0:1 pcie capable speed_gts 16\n"
                  "mlx5_0:1 pcie capable width 16\n"
                  "mlx5_0:1 pcie current speed_gts 16\n"
                  "mlx5_0:1 pcie current width 16\n"
                  "mlx5_0:1 errors counters/symbol_error 0\n"
                  "mlx5_0:1 errors hw_counters/out_of_buffer 0\n"
                  "mlx5_0:1 pause counters/port_xmit_wait 0\n"
                  "mlx5_0:1 congestion hw_counters/np_cnp_sent 0\n");
    expect_health("mlx5_0:1 numa_node 1\n");
    expect_health("!warning");
}

Test(health, health_of_port__in_a_narrow_or_slow_slot)
{
    write_sysfs(port, "device/current_link_width", "8");
    expect_health("runs at 16 GT/s x8, and the card can do 16 GT/s x16");
    expect_health("!PCIe carries");
    write_sysfs(port, "device/current_link_speed", "8.0 GT/s PCIe");
    expect_health("PCIe carries at most 63 Gb/s, less than the port's 100 Gb/s");
}

Test(health, health_of_port__of_a_virtual_function_shows_the_cards_link)
{
    write_sysfs(port, "device/current_link_speed", "Unknown");
    expect_health("pcie current -\n");
    expect_health("!warning");
    write_sysfs(port, "device/physfn/current_link_speed", "8.0 GT/s PCIe");
    write_sysfs(port, "device/physfn/current_link_width", "16");
    expect_health("runs at 8 GT/s x16");
}

Test(health, health_of_port__away_from_the_cards_cpus)
{
    write_sysfs(port, "device/local_cpulist", "1000-1003,1008");
    expect_health("none of the card's CPUs (1000-1003,1008)");
    write_sysfs(port, "device/local_cpulist", "2000-2003,0-1023");
    expect_health("!warning");
}

Test(health, health_of_port__gives_the_change_in_each_counter)
{
    write_sysfs(port, "ports/1/counters/symbol_error", "4");
    write_sysfs(port, "ports/1/hw_counters/out_of_buffer", "52");
    write_sysfs(port, "ports/1/counters/port_xmit_wait", "6");
    expect_health("errors counters/symbol_error 1\n");
    expect_health("warning errors: hw_counters/out_of_buffer rose by 42");
    expect_health("pause counters/port_xmit_wait 6\n");
    expect_health("!warning congestion");
    write_sysfs(port, "ports/1/counters/symbol_error", "65535");
    expect_health("counters/symbol_error is stuck");
}
