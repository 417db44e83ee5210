/* On a made-up sysfs tree. */
#include "common/metrics.h"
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

static json_t *take_health(void)
{
    json_t *after = counters_read(port);
    json_t *health =
        json_pack("{si s[o]}", "seconds", 1, "ports",
                  health_of_port(port, &(struct machine){.survey = &host}, before, after));
    json_decref(after);
    return health;
}

static void expect_health(const char *wanted)
{
    json_t *health = take_health();
    expect_printed(print_health, health, wanted);
    json_decref(health);
}

Test(health, print_health__of_a_sound_host_is_sorted_and_has_no_totals)
{
    expect_health("mlx5_0:1 speed_gbps 100\n"
                  "mlx5_0:1 state active\n"
                  "mlx5_0:1 width -\n"
                  "mlx5_0:1 pcie acs_redirects -\n"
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

Test(health, health_of_port__tells_faults_and_drops_from_corrected_errors)
{
    static const char *const names[] = {"rx_crc_errors_phy", "rx_prio3_cong_discard",
                                        "rx_err_lane_0_phy"};
    for (int round = 0; round < 2; round++) {
        json_decref(before);
        before = counters_read(port);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            struct text file = {0};
            text_add(&file, "hw_counters/%s", names[i]);
            write_sysfs(port, file.chars, round ? "7" : "2");
        }
    }
    json_t *health = take_health();
    expect_json(health, "'faults':{'hw_counters/rx_crc_errors_phy':5}");
    expect_json(health, "'drops':{'hw_counters/rx_prio3_cong_discard':5}");
    expect_json(health, "'signal':{'hw_counters/rx_err_lane_0_phy':5}");
    expect_json(health, "!lane_0_phy rose");
    json_decref(health);
}

Test(health, health_of_port__fails_unless_active)
{
    expect_health("!failed");
    port->attr.state = IBV_PORT_DOWN;
    expect_health("failed state: mlx5_0:1 is down");
    port->attr.state = IBV_PORT_INIT;
    expect_health("failed state");
}

static void print_metrics(FILE *out, const json_t *health)
{
    struct text path = {0};
    text_add(&path, "%s/verve.prom", port->path);
    json_t *totals = json_pack("[O]", before);
    metrics_begin(path.chars, false, "verve_health_ok", "The verdict.");
    health_metrics(health, totals);
    cr_assert_eq(metrics_end(0), 0);
    json_decref(totals);
    FILE *file = fopen(path.chars, "re");
    for (int byte; (byte = fgetc(file)) != EOF;)
        fputc(byte, out);
    fclose(file);
}

Test(health, health_metrics__has_totals_in_base_units_and_keeps_names_as_text)
{
    static const char *const lines[] = {
        "# TYPE verve_port_up gauge\nverve_port_up{device=\"mlx5_0\",port=\"1\"} 1\n",
        "verve_port_speed_bytes{device=\"mlx5_0\",port=\"1\"} 12500000000\n",
        "verve_port_pcie_lanes{device=\"mlx5_0\",port=\"1\"} 4\n",
        "kind=\"faults\",counter=\"counters/symbol_error\"} 3\n",
        "board_id=\"a\\\"} 1\\\\%C3%A9\",firmware=\"\"} 1\n",
        "gauge\nverve_port_problem{device=\"mlx5_0\",port=\"1\",check=\"pcie\"} 1\n# HELP",
        "\nverve_health_ok 1\n",
        "!verve_port_max_speed_bytes",
    };
    write_sysfs(port, "device/current_link_width", "4");
    write_sysfs(port, "board_id", "a\"} 1\\\u00e9");
    json_t *health = take_health();
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        expect_printed(print_metrics, health, lines[i]);
    json_decref(health);
}
