/* A stream of calls and its tally: the measuring loop. It runs from the endpoint's callbacks. */
#ifndef VERVE_BENCH_FLOW_H
#define VERVE_BENCH_FLOW_H

#include <stdatomic.h>

#include "buffer.h"
#include "histogram.h"
#include "protocol.h"

#define PROBLEM_SIZE 1024

/* Bytes. With larger messages a reading of the clock is no cost worth saving. */
#define SAMPLED_UP_TO 4096

struct workload {
    size_t size, reply_size; /* bytes; equal sizes make an echo */
    uint32_t depth;          /* calls in flight */
    bool verify;
    bool sampled;   /* time only some of the calls */
    bool bodies;    /* by METHOD_BODIES, since only bodies can be on a GPU */
    bool at_random; /* calls take the sessions so, and not in turn */
};

struct quota {
    uint64_t calls; /* with `seconds` 0 */
    double seconds;
    double rate; /* calls a second, at random times; 0: each reply sends the next call */
};

struct slot;

struct flow {
    /* Set by the owner before flow_create. */
    verve_session **sessions;
    uint32_t session_count;
    struct histogram *latency;           /* in ns */
    void (*finished)(struct flow *flow); /* once for each start; it may destroy the flow */
    void *owner;
    struct workload workload;

    uint32_t next_session, in_flight;
    uint32_t until_sample;
    uint64_t remaining;      /* calls still to send; 0 ends the flow */
    uint64_t deadline;       /* ns; nothing is sent after it */
    _Atomic uint64_t calls;  /* that succeeded; any thread may read it */
    uint64_t errors, unsent; /* unsent: fell due in an open loop with `depth` calls in flight */
    uint64_t started, ended; /* ns; `ended` is 0 while it runs */
    bool abandoned;

    struct slot *slots, *idle;
    struct buffer requests, responses;
    struct bodies_header header;
    uint64_t serial; /* the seed of the last verified call */

    double mean_gap; /* ns between arrivals; 0 in a closed loop */
    double next_due; /* ns since `started` */
    uint64_t random;

    char problem[PROBLEM_SIZE]; /* about the first failure, which ends the flow */
};

/* On failure `problem` says why. Either way, flow_destroy follows, with nothing in flight. */
int flow_create(struct flow *flow, verve_endpoint *endpoint, const struct workload *workload);
void flow_destroy(struct flow *flow);

/* Clears the tally, but not `latency`, and sends the first calls. */
void flow_start(struct flow *flow, const struct quota *quota);

/* Drives an open loop: sends what is due, and returns the ns until more is. */
uint64_t flow_pace(struct flow *flow);

/* Stops the clock now, and cancels what is in flight without counting it. */
void flow_abandon(struct flow *flow);

#endif
