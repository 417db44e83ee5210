#include "cores.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "values.h"

static bool read_cpu_list(const char *path, cpu_set_t *cpus)
{
    char line[4096];
    FILE *file = fopen(path, "re");

    if (!file)
        return false;
    bool found = fgets(line, sizeof(line), file) && parse_cpu_list(line, cpus);
    fclose(file);
    return found;
}

void topology_read(struct topology *topology, int node)
{
    char path[96];

    snprintf(path, sizeof(path), "/sys/devices/system/node/node%d/cpulist", node);
    if (!read_cpu_list(path, &topology->near))
        memset(&topology->near, 0xff, sizeof(topology->near));

    cpu_set_t allowed, threads;
    CPU_ZERO(&topology->siblings);
    CPU_ZERO(&allowed);
    sched_getaffinity(0, sizeof(allowed), &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        if (!read_cpu_list(path, &threads))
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
