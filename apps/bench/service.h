/* The handlers of one endpoint. A client has them too, to be called back in a run with -b. */
#ifndef VERVE_BENCH_SERVICE_H
#define VERVE_BENCH_SERVICE_H

#include <stdbool.h>

#include "verve.h"

struct loan;

/* What METHOD_SIZED replies with. */
struct terms {
    size_t reply_size;
    struct loan *loan; /* NULL for a small or verified reply */
};

struct service {
    verve_endpoint *endpoint;
    const char *hello;  /* the reply to METHOD_HELLO; NULL serves the measured methods only */
    struct terms terms; /* for sessions that set none */
    struct loan *last_loan;
};

/* `service` must last until the endpoint is closed. */
int service_start(struct service *service);

/* -ENOMEM leaves the terms cleared. */
int terms_set(struct terms *terms, struct service *service, size_t reply_size, bool verify);
void terms_clear(struct terms *terms);

#endif
