#include "host/fixture.h"

#include <sys/stat.h>

HOST_SUITE(report);

#define METRICS "/sim/roce.prom"
#define CHECK   "check --prometheus roce.prom -d "
#define PFC     "verve_roce_setting_ok{device=\"mlx5_0\",target=\"eth0\",setting=\"pfc\"} "

Test(report, report_metrics__follow_the_verdict_and_never_go_stale)
{
    struct stat file;
    sim_link_open("eth0")->no_pause = true;
    sim_link_open("eth0")->rx_pause = sim_link_open("eth0")->tx_pause = false;
    expect_exit(1, CHECK "mlx5_0");
    expect_in(out, "differs");
    expect_in(get(METRICS), PFC "0\n");
    expect_in(get(METRICS), "\nverve_roce_ok 0\n");
    cr_assert(!stat(AT(METRICS), &file) && (file.st_mode & 0777) == 0644);

    expect_exit(0, "apply -d mlx5_0");
    expect_exit(0, CHECK "mlx5_0");
    expect_in(get(METRICS), PFC "1\n");
    expect_in(get(METRICS), "unsupported{device=\"mlx5_0\",target=\"eth0\",setting=\"global_pause");
    expect_in(get(METRICS), "\nverve_roce_ok 1\n");
    expect_exit(0, "check --prometheus - -d mlx5_0");
    expect_file(METRICS, out);

    expect_exit(2, CHECK "mlx5_9");
    expect_in(get(METRICS), "\nverve_roce_ok 0\n");
    expect_not_in(get(METRICS), PFC);
    expect_exit(2, "apply --prometheus - -d mlx5_0");
}
