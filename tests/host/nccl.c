#include "fixture.h"

#include <sys/stat.h>

HOST_SUITE(nccl);

#define APPLY "apply --set nccl=yes --json "
#define IPV4  "0000:0000:0000:0000:0000:ffff:c633:6409\n"
#define IPV6  "2001:0db8:0000:0000:0000:0000:0000:0001\n"
#define EMPTY "0000:0000:0000:0000:0000:0000:0000:0000\n"

static void expect_index(const char *index)
{
    expect_step("nccl.conf", "nccl_gid_index", "wanted", index);
}

Test(nccl, write__keeps_every_other_byte)
{
    static const char theirs[] =
        "# NCCL_IB_TC is ours\r\nNCCL_IB_TC=96\nNCCL_IB_TCX=1\nNCCL_DEBUG=WARN";
    struct stat before;
    struct stat after;
    put("/etc/site/nccl.conf", theirs);
    put_link(NCCL, "/etc/site/nccl.conf");
    cr_assert(!chmod(AT(NCCL), 0640) && !stat(AT(NCCL), &before));
    FILE *reader = fopen(AT(NCCL), "re");

    expect_exit(0, APPLY "-d mlx5_0 --tclass 162");
    expect_step("nccl.conf", "nccl_tos", "previous", "96 (not by verve-roce)");
    expect_exit(0, APPLY "-d mlx5_0");
    const char *text = get("/etc/site/nccl.conf");
    cr_assert_str_eq(text + strlen(text) - strlen(theirs), theirs);
    cr_assert_eq(strstr(text, "\nNCCL_IB_TC="), strstr(text, "\nNCCL_IB_TC=106\n"));
    expect_in(text, "\nNCCL_IB_GID_INDEX=3\n");
    expect_not_in(text, "162");
    cr_assert(!stat(AT(NCCL), &after) && after.st_mode == before.st_mode);
    cr_assert(!fstat(fileno(reader), &after) && after.st_size == before.st_size,
              "a reader must keep the old file whole");
    fclose(reader);

    expect_exit(0, "restore");
    expect_file(NCCL, theirs);
}

Test(nccl, restore__keeps_lines_added_since)
{
    expect_exit(0, APPLY "-d mlx5_0");
    FILE *file = fopen(AT(NCCL), "ae");
    fputs("NCCL_IB_GID_INDEX=5\n", file);
    fclose(file);
    expect_exit(0, "restore");
    expect_file(NCCL, "NCCL_IB_GID_INDEX=5\n");
}

Test(nccl, apply__leaves_a_file_that_is_right)
{
    put(NCCL, "NCCL_IB_TC=106\nNCCL_IB_GID_INDEX=3\n");
    expect_exit(0, APPLY "-d mlx5_0");
    expect_file(NCCL, "NCCL_IB_TC=106\nNCCL_IB_GID_INDEX=3\n");
    put(NCCL, "NCCL_IB_TC=1060\n");
    expect_exit(1, "check -d mlx5_0 --set nccl=yes --json");
    expect_step("nccl.conf", "nccl_tos", "status", "differs");
}

Test(nccl, gid__is_found_past_holes_and_strangers)
{
    erase(MLX5_0 "/ports/1/gid_attrs/types");
    host_set_gid("mlx5_0", 1, "fe80:0000:0000:0000:0000:0000:0000:0001\n", "RoCE v2\n", "eth0\n");
    host_set_gid("mlx5_0", 3, EMPTY, NULL, NULL);
    host_set_gid("mlx5_0", 4, IPV4, "RoCE v2\n", "pod7\n");
    host_set_gid("mlx5_0", 5, IPV6, "RoCE v2\n", "eth0\n");
    host_set_gid("mlx5_0", 10, IPV4, "IB/RoCE v1\n", "eth0\n");
    host_set_gid("mlx5_0", 11, IPV4, "RoCE v2\n", "eth0\n");
    expect_exit(0, APPLY "-d mlx5_0");
    expect_index("11");
    expect_exit(0, APPLY "-d mlx5_0 -x 6");
    expect_index("6");

    host_stack("eth0.7", "eth0");
    host_set_gid("mlx5_0", 13, IPV4, "RoCE v2\n", "eth0.7\n");
    expect_exit(0, APPLY "--set netdev=eth0.7");
    expect_index("13");
}

Test(nccl, gid__is_never_guessed)
{
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    expect_exit(0, APPLY "-d mlx5_0");
    expect_in(step("nccl.conf", "nccl_gid_index", "note"), "no routable RoCE v2 GID");
    expect_not_in(get(NCCL), "GID_INDEX");
    expect_exit(0, APPLY "--all");
    expect_index("3");

    host_set_gid("mlx5_0", 7, IPV4, "RoCE v2\n", "eth0\n");
    expect_exit(0, APPLY "--all");
    expect_index("auto");
    expect_not_in(get(NCCL), "GID_INDEX");
}

Test(nccl, gid__of_another_writer_is_disabled_where_the_nics_differ)
{
    static const char theirs[] = "# Added by doRoCE scirpt:\nNCCL_IB_TC=106\nNCCL_IB_GID_INDEX=3\n";
    put(NCCL, theirs);
    expect_exit(0, APPLY "--all");
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    host_set_gid("mlx5_0", 7, IPV4, "RoCE v2\n", "eth0\n");
    expect_exit(1, "check --all --set nccl=yes --json");
    expect_step("nccl.conf", "nccl_gid_index", "status", "differs");
    expect_exit(0, APPLY "--all");
    expect_not_in(get(NCCL), "\nNCCL_IB_GID_INDEX");
    expect_in(get(NCCL), "\nNCCL_IB_TC=106\n");
    expect_exit(0, "check --all --set nccl=yes");
    expect_exit(0, "restore");
    expect_file(NCCL, theirs);
}
