#include "control/address.h"

#include "control/rig.h"

Test(address, address_check__good_forms)
{
    static const char *const good[] = {"10.0.0.1:7000", "[fd00::1]:65535", "[fe80::1%eth0]:1",
                                       "db-3.example:0", ":7000"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        cr_assert_eq(address_check(good[i]), 0, "%s", verve_errmsg());
}

Test(address, address_check__bad_forms_say_why)
{
    static const char *const bad[][2] = {
        {NULL, "NULL"},          {"", "no port"},           {"host", "no port"},
        {"[::1]", "no port"},    {"host:", "0 to 65535"},   {"host:65536", "0 to 65535"},
        {"host:-1", "0 to 655"}, {"host:http", "0 to 655"}, {"host:4294967297", "0 to 655"},
        {"::1:80", "brackets"},  {"[]:80", "character"},    {"a b:80", "character"},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        cr_assert_eq(address_check(bad[i][0]), -EINVAL, "case %zu", i);
        EXPECT_WORDS(verve_errmsg(), bad[i][1]);
    }
    char long_host[1000];
    snprintf(long_host, sizeof(long_host), "%0900d:1", 0);
    cr_assert_eq(address_check(long_host), -EINVAL);
    EXPECT_WORDS(verve_errmsg(), "too long");
}

Test(address, address_format__round_trips)
{
    static const char *const texts[] = {"10.0.0.1:7000", "[fd00::1]:7000", "[::]:0",
                                        "[fe80::1%7]:65535"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct host_port name;
        struct address_list list;
        char text[ADDRESS_TEXT_SIZE];
        cr_assert(!address_parse(&name, texts[i]) && address_numeric(&name, &list));
        cr_assert_str_eq(address_format(&list.at[0], text), texts[i]);
    }
}
