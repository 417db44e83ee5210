#include "config/rig.h"

CONFIG_SUITE(numbers);

Test(numbers, verve_config_set__reads_what_people_type)
{
    static const char *const cases[][3] = {
        {"dscp", "CS3", "24"},
        {"dscp", "af31", "26"},
        {"dscp", "AF43", "38"},
        {"dscp", "EF", "46"},
        {"tos", "AF31", "106"},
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
    };
    expect_values(cases, COUNT_OF(cases));
}

Test(numbers, verve_config_set__refuses_with_the_cure_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"dscp", "CS8", "not valid"},
        {"dscp", "AF30", "not valid"},
        {"dscp", "AF51", "not valid"},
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
    };
    expect_refusals(cases, COUNT_OF(cases));
}

Test(numbers, verve_config_set__dscp_gives_tos_with_ect0)
{
    must_set("dscp", "40");
    cr_expect_eq(settings->session.tos, 162);
    must_set("tos", "96");
    cr_expect_str_eq(get("dscp"), "24");
}
