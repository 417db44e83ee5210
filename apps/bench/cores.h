/* Which core a spinning thread gets. */
#ifndef VERVE_BENCH_CORES_H
#define VERVE_BENCH_CORES_H

#include <sched.h>

#define NO_CORE (-1)

struct topology {
    cpu_set_t near;     /* on the NIC's node */
    cpu_set_t siblings; /* hardware threads that are not the first of their core */
};

/* Of this machine. A `node` of -1 makes every core near. */
void topology_read(struct topology *topology, int node);

/* Removes the best core from `vacant` and returns it, or NO_CORE. Near ones come first; among
 * those whole cores, then siblings, and last core 0, which serves most interrupts and timers. */
int take_core(cpu_set_t *vacant, const struct topology *topology);

#endif
