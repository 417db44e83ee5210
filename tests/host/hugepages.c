#include "fixture.h"

HOST_SUITE(hugepages);

#define POOL(node) "/sys/devices/system/node/node" #node "/hugepages/hugepages-2048kB/nr_hugepages"

Test(hugepages, hugepages__go_on_the_nics_node_and_never_shrink)
{
    expect_exit(0, "apply -d mlx5_0 --set reserve_hugepages=9M");
    expect_file(POOL(1), "5\n");
    expect_file(POOL(0), "0\n");
    expect_exit(0, "apply -d mlx5_0 --set reserve_hugepages=2M");
    expect_file(POOL(1), "5\n");
    put(PCI0 "/numa_node", "-1\n");
    expect_exit(1, "apply -d mlx5_0 --set reserve_hugepages=16G");
    expect_in(out, "found 4096 of 8192 pages");
    expect_exit(1, "apply -d mlx5_0 --set reserve_hugepages=1G --set hugepage_size=1G");
    expect_in(out, "no pool of hugepages node0:1048576kB");
    expect_exit(0, "restore");
    expect_file(POOL(0), "0\n");
    expect_file(POOL(1), "0\n");
}
