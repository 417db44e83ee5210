#include "bench/cores.h"

#include <criterion/criterion.h>

#include "bench/values.h"

Test(cores, take_core__prefers_near_whole_cores_and_avoids_core_0)
{
    static const int order[] = {1, 4, 5, 0, 2, 3, 6, 7, NO_CORE};
    struct topology topology;
    cpu_set_t vacant;

    cr_assert(cpu_list_parse("0-7", &vacant));
    cr_assert(cpu_list_parse("0-1,4-5\n", &topology.near));
    cr_assert(cpu_list_parse("4-7", &topology.siblings));
    for (size_t i = 0; i < sizeof(order) / sizeof(order[0]); i++)
        cr_assert_eq(take_core(&vacant, &topology), order[i], "choice %zu", i);
}

Test(cores, topology_read__takes_every_core_as_near_without_a_node)
{
    struct topology topology;

    topology_read(&topology, -1);
    cr_assert_eq(CPU_COUNT(&topology.near), CPU_SETSIZE);
}
