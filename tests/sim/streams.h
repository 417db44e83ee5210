/* Calls with bodies, kept in flight on a pair, which must all succeed. No byte is really copied. */
#ifndef VERVE_TESTS_SIM_STREAMS_H
#define VERVE_TESTS_SIM_STREAMS_H

#include "sim/sim.h"

struct stream {
    struct verve_call call;
    struct sim_pair *pair;
    const struct iovec *body; /* the request's, and where the server puts it */
    int body_count;
    bool stopping;
    uint64_t calls, runs;
    int64_t began, longest; /* ns */
};

/* The caller has set the first three fields after `call`. */
void stream_start(struct stream *stream);

#endif
