/* numbers.c, names.c and lists.c */
#include "config/rig.h"

CONFIG_SUITE(values);

Test(values, verve_config_set__reads_what_people_type)
{
    static const char *const cases[][3] = {
        {"tos", "0x6A", "106"},
        {"tos", " 0106 ", "106"},
        {"mtu", "4K", "4096"},
        {"mtu", "1400", "1400"},
        {"max_message", "64 MiB", "64MiB"},
        {"max_message", "1gb", "1GiB"},
        {"max_message", "1.5M", "1536KiB"},
        {"max_sessions", "64k", "65536"},
        {"expected_peers", "1000000", "1000000"},
        {"call_timeout", "250ms", "250ms"},
        {"call_timeout", "0.25 S", "250ms"},
        {"call_timeout", "2 minutes", "2min"},
        {"call_timeout", "None", "none"},
        {"spin", "0", "0"},
        {"spin", "20\u00b5s", "20us"},
        {"congestion_control", "OFF", "no"},
        {"rttcc", "true", "yes"},
        {"roce_version", "v1", "1"},
        {"Roce-Mode", "Semi_Lossless", "semi-lossless"},
        {"pkey", "32769", "0x8001"},
        {"transports", "UD,RC", "rc, ud"},
        {"transports", "ib", "rc, ud"},
        {"transports", "all", "rc, ud, udp"},
        {"transports", "^rc", "ud, udp"},
        {"transports", "^ rc, udp", "ud"},
        {"transports", "^ud,^udp", "rc"},
        {"transports", "^ib", "udp"},
        {"subnet", "FD00::/16", "fd00::/16"},
        {"allow", "10.0.0.0/8 192.0.2.1,::1,", "10.0.0.0/8, 192.0.2.1/32, ::1/128"},
        {"allow_tos", "0x6a, 104-105, 0", "0, 104-106"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        must_set(cases[i][0], cases[i][1]);
        cr_expect_str_eq(get(cases[i][0]), cases[i][2], "%s = %s", cases[i][0], cases[i][1]);
    }
}

Test(values, verve_config_set__refuses_with_the_cure_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"tos", "107", "nearest valid value is 106"},
        {"tos", "", "0 to 255"},
        {"tos", "0x", "not valid"},
        {"dscp", "106", "nearest valid value is 63"},
        {"slots", "0", "nearest valid value is 1."},
        {"slots", "-5", "nearest valid value is 1."},
        {"max_queued", "1.000", "not valid"},
        {"max_queued", "1,000", "not valid"},
        {"max_message", "2GiB", "nearest valid value is 1GiB"},
        {"max_message", "99999999999999999999T", "nearest valid value is 1GiB"},
        {"max_message", "64 MiBs", "with a unit"},
        {"call_timeout", "30", "with a unit"},
        {"call_timeout", "0", "none"},
        {"peer_timeout", "49ms", "nearest valid value is 50ms"},
        {"hugepages", "required", "did you mean 'require'"},
        {"hugepage_size", "3M", "power of two"},
        {"roce_mode", "losless", "did you mean 'lossless'"},
        {"gid_index", "atuo", "did you mean 'auto'"},
        {"pkey", "0x8000", "no partition"},
        {"device", "mlx5_0:0", "count from 1"},
        {"device", "mlx5_0,mlx5_1", "not one name"},
        {"device", "", "not one name"},
        {"netdev", "an-interface-name", "the limit is 15"},
        {"subnet", "10.0.0.0/33", "0 to 32"},
        {"transports", "rc,dc", "dc is unsupported"},
        {"transports", "^all", "leaves no transport"},
        {"transports", "rc,^ud", "comes first"},
        {"transports", "upd", "did you mean 'udp'"},
        {"transports", "", "empty"},
        {"allow", "", "empty"},
        {"allow", "10.0.0.0/8;10.1.0.0/16", "10.0.0.0/8;"},
        {"allow_tos", "106-104", "106 to 255"},
        {"key_file", "a\nb", "control character"},
    };
    struct settings before;
    memcpy(&before, settings, sizeof(before));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_error(verve_config_set(config, cases[i][0], cases[i][1]), cases[i][2]);
        cr_expect(strstr(verve_errmsg(), cases[i][0]) == verve_errmsg(), "%s", verve_errmsg());
    }
    cr_expect_arr_eq(settings, &before, sizeof(before));
}

Test(values, verve_config_set__refuses_what_would_not_fit)
{
    struct text list = {0};
    for (int i = 0; i <= ALLOW_MAX; i++)
        text_add(&list, "10.0.0.%d,", i);
    expect_error(verve_config_set(config, "allow", list.chars), "more than 32");

    char value[TEXT_SIZE + 1] = {0};
    memset(value, 'x', 256);
    expect_error(verve_config_set(config, "key_file", value), "the limit is 255");
    memset(value, ' ', TEXT_SIZE);
    expect_error(verve_config_set(config, "allow", value), "the limit is 1999");
}

Test(values, verve_config_set__dscp_gives_tos_with_ect0)
{
    must_set("dscp", "40");
    cr_expect_eq(settings->session.tos, 162);
    must_set("tos", "96");
    cr_expect_str_eq(get("dscp"), "24");
}
