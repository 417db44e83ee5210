/* The server's half of METHOD_BODIES. */
#ifndef VERVE_BENCH_BODIES_H
#define VERVE_BENCH_BODIES_H

#include <stdbool.h>

#include "verve.h"

struct landing;

/* The buffers of one endpoint's requests. */
struct bodies {
    verve_endpoint *endpoint;
    struct landing *idle;
    bool closing; /* so none is kept */
};

/* `bodies` is the handler's argument. */
verve_handler bodies_serve;

void bodies_free_idle(struct bodies *bodies);

#endif
