#include "config/rig.h"

CONFIG_SUITE(rails);

Test(rails, parse__each_way_of_writing_a_list)
{
    const char *const cases[][3] = {
        {"rails", "ALL", "all"},
        {"rails", "None", "none"},
        {"rails", "mlx5_0:1,mlx5_1:1@3", "mlx5_0:1, mlx5_1:1@3"},
        {"rails", "mlx5_0 : 1 @ 0x3\tmlx5_1 ,", "mlx5_0:1@3, mlx5_1"},
        {"rails", "[\"eth0.100\", 'eth1']", "eth0.100, eth1"},
        {"rails", "eth0;eth1", "eth0, eth1"},
        {"rails", "0 1, 2@3", "0, 1, 2@3"},
        {"rails", "10.1.0.0 / 16 fd00::/64@5 10.2.0.1", "10.1.0.0/16, fd00::/64@5, 10.2.0.1/32"},
    };
    expect_values(cases, COUNT_OF(cases));
}

Test(rails, parse__refusals)
{
    const char *const cases[][3] = {
        {"rails", " , ", "the list is empty"},
        {"rails", "auto", "write all"},
        {"rails", "all, mlx5_0", "all stands alone"},
        {"rails", "a:1, b, a:1@3", "a is in the list twice"},
        {"rails", "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16", "more than 16"},
        {"rails", "mlx5_0:0", "the port in 'mlx5_0:0' must be 1 to 255"},
        {"rails", "eth0.7@eth0", "the GID index in"},
        {"rails", "mlx5_0 1", "as in mlx5_0:1"},
        {"rails", "^mlx5_0", "name each rail"},
        {"rails", "mlx5_*", "name each rail"},
        {"rails", "10.1.0/16", "not an IP address"},
    };
    expect_refusals(cases, COUNT_OF(cases));
}

Test(rails, layers__rails_are_the_nic_setting_and_subnet_narrows_them)
{
    const char *file = "rails = a, b:2@5, 10.9.0.0/16\ngid_index = 3\npkey = 7\n"
                       "[one]\nsubnet = 10.0.0.0/8\ndevice = c\n[narrow]\nsubnet = 10.0.0.0/8\n";
    must_load(file, "one");
    cr_expect(settings->nic.by == NIC_BY_DEVICE && !settings->rails.count);
    must_load(file, "narrow");
    cr_expect(settings->nic.by == NIC_BY_RAILS && !settings->nic.device[0]);
    struct nic_request first = rail_request(settings, 0), second = rail_request(settings, 1);
    cr_expect(first.gid_index == 3 && first.pkey == 7 && first.subnet.length == 104);
    cr_expect(second.gid_index == 5 && second.port == 2);
    cr_expect_eq(rail_request(settings, 2).subnet.length, 112);
    cr_expect_eq(transports_allowed(TRANSPORTS_AUTO, &settings->nic, false), TRANSPORTS_VERBS);
    must_set("rails", "none");
    cr_expect_eq(settings->nic.by, NIC_BY_DEFAULT);

    expect_error(load("device = a\nrails = all\n", NULL), ":2: rails and device both choose");
    expect_error(load("rails = a\nnetdev = b\n", NULL), "rails and netdev both choose");
    must_load("rails = a\ndevice = auto\nport_index = auto\n", NULL);
    cr_expect_str_eq(get("rails"), "a");
}
