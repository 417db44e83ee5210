/* Steady large messages through one switch port, with a small call beside them. */
#ifndef VERVE_TESTS_SIM_TRAFFIC_H
#define VERVE_TESTS_SIM_TRAFFIC_H

#include "sim/sim.h"

struct traffic {
    struct sim_network network;
    uint64_t seed;
    int senders;
    int depth;       /* calls in flight for each */
    size_t size;     /* bytes in each message */
    bool as_replies; /* one client reads from all of them, instead of all writing to one server */
    bool uncontrolled;
    int64_t handler_time; /* ns before each reply, while the server's loop goes on */
    int64_t noise;        /* ns; about every millisecond some node is off its CPU up to this long */
    int64_t warm_up, duration;
};

struct traffic_result {
    double gbps;     /* of payload, as it arrives for the first time */
    double fairness; /* Jain's index */
    double small_p50_us, small_p99_us;
    double start_up_loss, loss; /* shares of packets that overflowed the switch */
    uint64_t calls;
};

/* One sender of 1 MiB requests, one at a time, on the simulator's default network. */
struct traffic traffic_alone(void);

/* `senders` of them into a port with a 1 MiB buffer that marks from 150 KiB. */
struct traffic traffic_incast(int senders);

struct traffic_result traffic_run(const struct traffic *traffic);

#endif
