#include "cores.h"

#include <limits.h>
#include <string.h>

#include "base/sysfs.h"

void topology_read(struct topology *topology, int node)
{
    char list[SYSFS_LINE_SIZE];

    sysfs_line(list, "/sys/devices/system/node/node%d/cpulist", node);
    if (!cpu_list_parse(list, &topology->near))
        memset(&topology->near, 0xff, sizeof(topology->near));

    cpu_set_t allowed, threads;
    CPU_ZERO(&topology->siblings);
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        sysfs_line(list, "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        if (!cpu_list_parse(list, &threads))
            continue;
        for (int lower = 0; lower < cpu; lower++)
            if (CPU_ISSET(lower, &threads))
                CPU_SET(cpu, &topology->siblings);
    }
}

static int drawback(int cpu, const struct topology *topology)
{
    return 4 * !CPU_ISSET(cpu, &topology->near) + 2 * (cpu == 0) +
           !!CPU_ISSET(cpu, &topology->siblings);
}

int take_core(cpu_set_t *vacant, const struct topology *topology)
{
    int best = NO_CORE, least = INT_MAX;

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, vacant) && drawback(cpu, topology) < least) {
            least = drawback(cpu, topology);
            best = cpu;
        }
    }
    if (best != NO_CORE)
        CPU_CLR(best, vacant);
    return best;
}
