/* What the ideal NIC offers besides verbs. It is preloaded, so programs find these with dlsym. */
#ifndef VERVE_BENCH_IDEAL_NIC_H
#define VERVE_BENCH_IDEAL_NIC_H

#include <stdint.h>

#define IDEAL_LATE_MAX 15

/* The next `polls` polls of a CQ miss each completion. Call it before there is any. */
void ideal_set_late(unsigned polls);

/* Sends posted so far, in the whole process. */
uint64_t ideal_packets(void);

/* Only on the fake mlx5, which does nothing until this is called. */
void ideal_step(void);

#endif
