#include "config/rig.h"

CONFIG_SUITE(names);

Test(names, verve_config_set__reads_what_people_type)
{
    static const char *const cases[][3] = {
        {"subnet", "FD00::/16", "fd00::/16"},
    };
    expect_values(cases, COUNT_OF(cases));
}

Test(names, verve_config_set__refuses_with_the_cure_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"device", "mlx5_0:0", "count from 1"}, {"device", "mlx5_0,mlx5_1", "not one name"},
        {"device", "", "not one name"},         {"netdev", "an-interface-name", "the limit is 15"},
        {"subnet", "10.0.0.0/33", "0 to 32"},   {"key_file", "a\nb", "control character"},
    };
    expect_refusals(cases, COUNT_OF(cases));
}
