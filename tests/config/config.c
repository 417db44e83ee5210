#include "config/rig.h"

#include <glob.h>

CONFIG_SUITE(config);

Test(config, verve_config_get__returns_the_length_as_snprintf_does)
{
    char value[3];
    cr_expect_eq(verve_config_get(config, "max_message", value, sizeof(value)), 5);
    cr_expect_str_eq(value, "64");
    cr_expect_eq(verve_config_get(config, "max_message", NULL, 0), 5);
    expect_error(verve_config_get(config, "slot", value, sizeof(value)), "'slots'");
}

Test(config, verve_config__refuses_null)
{
    cr_expect_eq(verve_config_set(NULL, "tos", "0"), -EINVAL);
    cr_expect_eq(verve_config_set(config, "tos", NULL), -EINVAL);
    cr_expect_eq(verve_config_get(config, "tos", NULL, 4), -EINVAL);
    cr_expect_eq(verve_config_load(NULL, NULL, NULL), -EINVAL);
}

Test(config, verve_config_load__finds_the_file_through_verve_config)
{
    setenv("VERVE_CONFIG", file_of("slots = 8", 9), 1);
    cr_assert_eq(verve_config_load(config, NULL, NULL), 0);
    cr_expect_eq(settings->session.slots, 8);
    setenv("VERVE_CONFIG", "/no/such.conf", 1);
    cr_expect_eq(verve_config_load(config, NULL, NULL), -ENOENT);
    must_load("", NULL);
}

Test(config, verve_config_load__names_the_nearest_profile)
{
    expect_error(load("tos = 0\n[public]\n[storage]\n", "storge"),
                 "did you mean 'storage'? It has public, storage");
    expect_error(load("tos = 0\n", "storage"), "nor any other");
    cr_expect_eq(settings->session.tos, 106);
    must_load("[empty]", "empty");
}

static int add_name(const char *name, void *names)
{
    text_add(names, "%s ", name);
    return strcmp(name, "stop") == 0 ? 7 : 0;
}

Test(config, config_each_profile__visits_each_once_until_told_to_stop)
{
    static const char file[] = "[b]\n[a]\ntos = 0\n[B]\n[stop]\n[c]\n";
    struct text names = {0};
    cr_expect_eq(config_each_profile(file_of(file, strlen(file)), add_name, &names), 7);
    cr_expect_str_eq(names.chars, "b a stop ");
}

Test(config, config_override_session__lays_only_what_was_set)
{
    struct session_settings session = settings->session;
    session.slots = 7;
    session.window = 9;
    must_set("dscp", "40");
    must_set("window", "128");
    must_set("peer_endpoint", "core3");
    cr_assert_eq(config_override_session(config, &session), 0);
    cr_expect(session.tos == 162 && session.window == 128 && session.slots == 7);
    cr_expect_str_eq(session.peer_endpoint, "core3");

    must_set("tos", "0");
    must_set("workers", "2");
    expect_error(config_override_session(config, &session), "workers applies to a whole endpoint");
    cr_expect_eq(session.tos, 162);
}

Test(config, verve_config_load__takes_every_example)
{
    glob_t examples;
    cr_assert_eq(glob(EXAMPLES "/*.conf", 0, NULL, &examples), 0);
    for (size_t i = 0; i < examples.gl_pathc; i++)
        cr_expect_eq(verve_config_load(config, examples.gl_pathv[i], NULL), 0, "%s",
                     verve_errmsg());
    globfree(&examples);
}

Test(config, verve_config_load__a_default_or_global_section_applies_to_all)
{
    static const char file[] = "device = a\n[p]\nslots = 4\n[DEFAULT]\ndevice = b\nslots = 8\n"
                               "[global]\ntos = 136\n";
    must_load(file, NULL);
    cr_expect(settings->session.tos == 136 && settings->session.slots == 8);
    cr_expect_str_eq(settings->nic.device, "b");
    must_set("tos", "0");
    must_load(file, "p");
    cr_expect(settings->session.tos == 136 && settings->session.slots == 4);
    must_load(file, "default");
    cr_expect_eq(settings->session.slots, 8);

    struct text names = {0};
    cr_expect_eq(config_each_profile(file_of(file, strlen(file)), add_name, &names), 0);
    cr_expect(strchr(names.chars, 'p') && !strcasestr(names.chars, "l"), "%s", names.chars);
}
