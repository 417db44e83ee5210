#include "config/rig.h"

CONFIG_SUITE(lists);

Test(lists, verve_config_set__reads_what_people_type)
{
    static const char *const cases[][3] = {
        {"transports", "UD,RC", "rc, ud"},
        {"transports", "SM", "shm"},
        {"transports", "ib", "rc, ud"},
        {"transports", "all", "rc, ud, udp, shm"},
        {"transports", "^rc", "ud, udp, shm"},
        {"transports", "^ rc, udp", "ud, shm"},
        {"transports", "^ud,^udp", "rc, shm"},
        {"transports", "^ib", "udp, shm"},
        {"transports", "DC_X,rc", "rc, dc"},
        {"transports", "rc_x,UD_V", "rc_x, ud_v"},
        {"transports", "rc_mlx5 rc_verbs", "rc"},
        {"transports", "^rc_x,ud_v", "rc_v, ud_x, udp, shm"},
        {"allow", "10.0.0.0/8 192.0.2.1,::1,", "10.0.0.0/8, 192.0.2.1/32, ::1/128"},
        {"allow_tos", "0x6a, 104-105, 0", "0, 104-106"},
    };
    expect_values(cases, COUNT_OF(cases));
}

Test(lists, verve_config_set__refuses_with_the_cure_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"transports", "^all", "leaves no transport"},
        {"transports", "rc,^ud", "comes first"},
        {"transports", "upd", "did you mean 'udp'"},
        {"transports", "", "empty"},
        {"allow", "", "empty"},
        {"allow", "10.0.0.0/8;10.1.0.0/16", "10.0.0.0/8;"},
        {"allow_tos", "106-104", "106 to 255"},
    };
    expect_refusals(cases, COUNT_OF(cases));
}

Test(lists, verve_config_set__refuses_what_would_not_fit)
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
