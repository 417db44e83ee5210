#include "base/prefix.h"

#include "base/compiler.h"
#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

static struct ip_prefix parsed(const char *text)
{
    struct ip_prefix prefix;
    cr_assert_eq(ip_prefix_parse(&prefix, text), 0, "%s", verve_errmsg());
    return prefix;
}

Test(prefix, ip_prefix_contains__at_the_edges)
{
    static const struct {
        const char *prefix, *inside, *outside;
    } cases[] = {
        {"10.0.0.0/8", "10.255.255.255", "11.0.0.0"},
        {"10.0.4.9/22", "10.0.7.255", "10.0.8.0"},
        {"10.0.0.1", "::ffff:10.0.0.1", "10.0.0.0"},
        {"0.0.0.0/0", "255.255.255.255", "::1"},
        {"fc00::/7", "fdff::1", "fe00::"},
        {"::1/128", "::1", "::"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct ip_prefix prefix = parsed(cases[i].prefix);
        struct ip_prefix inside = parsed(cases[i].inside);
        struct ip_prefix outside = parsed(cases[i].outside);
        cr_assert(ip_prefix_contains(&prefix, &inside.address), "%s", cases[i].prefix);
        cr_assert(!ip_prefix_contains(&prefix, &outside.address), "%s", cases[i].prefix);
    }
}

Test(prefix, ip_prefix_parse__bad_text_is_quoted)
{
    static const char *const bad[] = {"",
                                      "host",
                                      "10.0.0",
                                      "10.0.0.0/",
                                      "10.0.0.0/33",
                                      "::/129",
                                      "::/-0",
                                      "::/1x",
                                      "/8",
                                      "::/18446744073709551617",
                                      "1111:2222:3333:4444:5555:6666:7777:8888:9999:aaaa:bbbb"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        cr_assert_eq(ip_prefix_parse(&(struct ip_prefix){0}, bad[i]), -EINVAL, "%s", bad[i]);
        cr_assert(strstr(verve_errmsg(), bad[i]));
    }
}

Test(prefix, ip_format__both_families)
{
    char text[IP_TEXT_SIZE];
    struct ip_prefix prefixes[] = {parsed("::ffff:1.2.3.4"), parsed("FD00:0::1")};
    cr_assert_str_eq(ip_format(&prefixes[0].address, text), "1.2.3.4");
    cr_assert_str_eq(ip_format(&prefixes[1].address, text), "fd00::1");
}
