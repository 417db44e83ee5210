/* report.c and checks.c */
#include "info/rig.h"

static verve_config *config;
static size_t memlock = SIZE_MAX;

static void set_up(void)
{
    add_four_nics();
    config = verve_config_new();
    cr_assert_eq(verve_config_set(config, "port_index", "1"), 0);
}

static void tear_down(void)
{
    verve_config_free(config);
    made_up_down();
}

TestSuite(report, .init = set_up, .fini = tear_down);

static void set(const char *key, const char *value)
{
    cr_assert_eq(verve_config_set(config, key, value), 0, "%s", verve_errmsg());
}

static json_t *make_report(void)
{
    struct outcome outcome;
    outcome_decide(&outcome, config_settings(config), &host);
    json_t *checks = json_array();
    check_nic(checks, &outcome);
    check_memlock(checks, &outcome, memlock);
    check_unlisted_devices(checks, &host, host.ports[0].path);
    json_t *report = report_outcome(&outcome);
    json_object_set_new(report, "checks", checks);
    return report;
}

static void expect_report(const char *wanted)
{
    json_t *report = make_report();
    expect_printed(print_report, report, wanted);
    json_decref(report);
}

Test(report, report_outcome__has_the_promised_json)
{
    json_t *report = make_report();
    json_t *ports;
    const char *device, *transport;
    int port, gid_index;
    cr_assert_eq(json_unpack(report, "{so s{ss si si ss}}", "ports", &ports, "selected", "device",
                             &device, "port", &port, "gid_index", &gid_index, "transport",
                             &transport),
                 0);
    cr_expect(json_array_size(ports) == 4 && port == 1 && gid_index == 3);
    cr_expect_str_eq(device, "mlx5_3");
    cr_expect_str_eq(transport, "rc");
    json_decref(report);
}

Test(report, print_report__marks_the_choice_and_says_why)
{
    write_sysfs(&host.ports[3], "ports/1/rate", "800 Gb/sec (4X XDR)");
    expect_report("* mlx5_3:1 active, port_index 1, RoCE, MTU 4096, 800 Gb/s");
    expect_report("\n mlx5_1:1 down, RoCE");
    expect_report("* GID 3 10.3.0.5 RoCE v2 eth3");
    expect_report("port mlx5_3:1, because port_index = 1");
    expect_report("!warning");
    set("mtu", "1400");
    expect_report("\n MTU 1024");
}

Test(report, print_report__shows_every_rail)
{
    expect_report("!Rails");
    set("rails", "mlx5_1, eth3@2, mlx5_0");
    expect_report("Rails\n 0 mlx5_1:1 down");
    expect_report("\n 1 mlx5_3:1 active, GID 2 (10.3.0.5), MTU 4096, eth3");
    expect_report("\n* mlx5_0:1 active");
    expect_report("port mlx5_3:1, because it is the first rail that is active");
    expect_report("warning rails: mlx5_1:1 is not active (down)");
    expect_report("warning gid: on mlx5_3:1, GID 2 is RoCE v1");
    set("rails", "all");
    expect_report("\n 1 mlx5_3:1 active, GID 3");
    expect_report("!warning");
}

Test(report, print_report__explains_the_transport)
{
    expect_report("rc, because expected_peers (1) is within rc_max_sessions (128)");
    set("expected_peers", "256");
    expect_report("ud, because expected_peers (256) is above rc_max_sessions (128)");
    set("transports", "^ud");
    expect_report("rc, because transports = rc, udp, and verbs come before UDP");
    set("transports", "udp");
    expect_report("Selected\n transport udp, because transports = udp\n");
    set("transports", "auto");
    set("device", "auto");
    expect_report("!Selected");
    host.count = 0;
    expect_report("udp, because this machine has no RDMA device");
}

Test(report, check_nic__warns_when_the_global_class_changes_the_dscp_of_rc)
{
    host.ports[3].forced_class = 104;
    expect_report("!traffic_class");
    host.ports[3].forced_class = 0;
    expect_report("warning traffic_class: the driver's global traffic class 0 (DSCP 0) overrides "
                  "tos = 106");
    set("transports", "ud");
    expect_report("!traffic_class");
}

Test(report, check_nic__warns_of_a_gid_that_cannot_be_routed)
{
    set("gid_index", "1");
    expect_report("warning gid: GID 1 is link-local");
    set("gid_index", "2");
    expect_report("warning gid: GID 2 is RoCE v1");
}

Test(report, check_memlock__gives_the_need_the_limit_and_the_cure)
{
    memlock = 8 * MIB;
    expect_report("ok memlock: the limit of 8192 KiB has room for 2 endpoints");
    set("receive_ring", "4096");
    expect_report("failed memlock: the limit is 8192 KiB, and an endpoint pins about 16640 KiB; "
                  "raise it with `ulimit -l");
    set("transports", "udp");
    expect_report("ok memlock");
}

Test(report, check_unlisted_devices__names_what_only_the_kernel_has)
{
    write_sysfs(&host.ports[0], "mlx5_3/node_type", "1: CA");
    expect_report("!devices");
    write_sysfs(&host.ports[0], "bnxt_re0/node_type", "1: CA");
    expect_report("warning devices: libibverbs does not list the kernel's bnxt_re0;");
}

Test(report, text_or_null__keeps_a_name_that_is_not_utf8)
{
    json_t *text = text_or_null("eth\xff");
    cr_expect_str_eq(json_string_value(text), "eth?");
    json_decref(text);
}
