/* One random schedule of calls, cancels, pauses, restarts, lost paths and network faults. */
#ifndef VERVE_TESTS_SIM_SCHEDULE_H
#define VERVE_TESTS_SIM_SCHEDULE_H

#include "sim/sim.h"

/* How often each thing happened, which shows that the schedules reach it. */
struct schedule_tally {
    uint64_t calls, succeeded, cancelled, timed_out, reset, never_ran, retransmits, strangers,
        forgeries, paths_lost, striped;
};

/* Aborts unless every call completes once with a true result, no handler runs twice, and every
 * buffer comes back. A `meddler` may rewrite packets; only completion and buffers are then
 * checked, since a peer that lies can give any result. Every fourth seed is sealed, on a network
 * that forges. */
void schedule_run(uint64_t seed, struct schedule_tally *tally,
                  bool (*meddler)(struct sim_packet *packet, void *arg), void *arg);

#endif
