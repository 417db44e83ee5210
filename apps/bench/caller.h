/* One thread of a client, and the steps that it takes for each result. */
#ifndef VERVE_BENCH_CALLER_H
#define VERVE_BENCH_CALLER_H

#include <jansson.h>

#include "worker.h"

/* One result's worth of work, for the whole process. */
struct trial {
    struct workload workload;
    struct quota quota;
};

struct costs {
    uint64_t retransmits, bytes_copied;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each thread has its own cache lines */
struct caller {
    _Alignas(64) const struct options *options;
    struct worker *worker;
    int index;
    const char *address;
    const struct trial *trial;

    /* In an incast each session has a flow; otherwise one flow has them all. The first caller of
     * an incast has one more of each, last, for the small call. */
    verve_session **sessions;
    uint32_t session_count;
    struct flow *flows;
    uint32_t flow_count, load_count; /* load_count leaves out that small call */
    uint32_t running;

    json_t *hello;                  /* the server's reply */
    struct verve_session_info path; /* of the first session */
    unsigned transports;            /* a bit for each enum verve_transport of any session */

    /* Of the last measurement */
    struct histogram latency, probe_latency;
    struct costs own_costs, server_costs;
    bool server_costs_known, ordinary_memory;
    uint64_t reverse_calls, reverse_ns, reverse_errors;

    int status;                 /* an exit status; other than APP_OK, the run ends */
    char problem[PROBLEM_SIZE]; /* why; empty after Ctrl-C */
};

/* The steps, as jobs for worker_start. Each takes a caller, and on failure sets its status. */
void caller_connect(void *arg);
void caller_prepare(void *arg); /* buffers, the reply format, and the warm-up */
void caller_measure(void *arg);
void caller_count_costs(void *arg);

/* On the thread that owns the endpoint. */
void caller_release_buffers(struct caller *caller);
void caller_destroy(struct caller *caller);

#endif
