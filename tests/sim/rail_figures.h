/* What rails achieve in the simulator, for the tests and for bench-sim. */
#ifndef VERVE_TESTS_SIM_RAIL_FIGURES_H
#define VERVE_TESTS_SIM_RAIL_FIGURES_H

#include "sim/sim.h"

enum rail_fault {
    FAULT_CLIENT_PORT, /* goes down */
    FAULT_SERVER_PORT,
    FAULT_SILENCE,
    FAULT_QUEUE_PAIR, /* this and the rest are on one NIC */
    FAULT_FLOW,       /* the network drops one path's packets for good */
    FAULT_LAST_PACKET,
    FAULT_KINDS,
};

struct outage {
    int64_t small, large; /* ns; the longest call of each kind around the fault */
    int64_t healing; /* ns from the fault's end, a second later, until the rail is used again */
};

/* `sessions` each keep a small call in flight, and the first also a body of 1 MiB. */
struct outage outage_of(enum rail_fault fault, bool reliable, int sessions);

/* The share of four 100 Gb/s rails' sum that bodies reach, with the last rail at `speed`. */
double striped_share(size_t size, int in_flight, double speed, bool reliable);

/* The share of one 400 Gb/s rail that lists of 15,000 scattered pages reach, two in flight. */
double page_list_share(uint32_t sges);

#endif
