#include "fixture.h"

#include <signal.h>

HOST_SUITE(classes);

Test(classes, global_tclass__is_set_only_when_forced_and_cleared_with_minus_one)
{
    expect_exit(0, "apply -d mlx5_0 --set force_tclass=yes");
    expect_file(TCLASS0, "Global tclass=106\n");
    expect_exit(0, "restore");
    cr_assert_eq(logged("traffic_class -1"), 1);
    put(TCLASS0, "Global tclass=236\nsrc_ip=192.0.2.1,tclass=16\n");
    expect_exit(0, "plan -d mlx5_0 --set force_tclass=yes --json");
    expect_step("mlx5_0:1", "global_tclass", "current", "236");
    put(TCLASS0, "src_ip=192.0.2.1,tclass=16\n");
    erase(MLX5_1 "/tc");
    expect_exit(0, "plan --all --set force_tclass=yes --json");
    expect_step("mlx5_0:1", "global_tclass", "current", "unset");
    expect_step("mlx5_1:1", "global_tclass", "status", "unsupported");
}

Test(classes, cm_tos__names_what_is_missing)
{
    erase(MLX5_0 "/cm");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "rdma_cm knows no device mlx5_0");
    erase("/sys/kernel/config/rdma_cm");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "modprobe rdma_cm");
    put("/proc/mounts", "proc /proc proc rw 0 0\n");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "configfs is not mounted");
}

Test(classes, cm_tos__removes_only_its_own_directory)
{
    put_link("/sys/kernel/config/rdma_cm/mlx5_1/ports", MLX5_1 "/cm");
    expect_exit(0, "apply --all");
    cr_assert(!file_exists(AT("/sys/kernel/config/rdma_cm/mlx5_0")));
    expect_file("/sys/kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos", "106\n");

    put(CM_TOS0, "0\n");
    setenv("SIM_SIGNAL_AT", "1", 1);
    setenv("SIM_SIGNAL", "15", 1);
    expect_exit(128 + SIGTERM, "apply --all");
    cr_assert(!file_exists(AT("/sys/kernel/config/rdma_cm/mlx5_0")));
}

Test(classes, cm_roce_version__follows_the_gid_types)
{
    expect_exit(0, "apply -d mlx5_0 --set roce_version=1");
    expect_file(MLX5_0 "/cm/1/default_roce_mode", "IB/RoCE v1\n");
    erase(MLX5_0 "/ports/1/gid_attrs/types/1");
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    expect_exit(0, "apply -d mlx5_0 --json");
    expect_step("mlx5_0:1", "cm_roce_version", "status", "unsupported");
}
