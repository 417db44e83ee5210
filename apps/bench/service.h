/* The handlers of one endpoint. A client has them too, to be called back in a run with -b. */
#ifndef VERVE_BENCH_SERVICE_H
#define VERVE_BENCH_SERVICE_H

#include <stdbool.h>

#include "bodies.h"
#include "verve.h"

struct shared_body;

/* What METHOD_SIZED replies with. */
struct reply_format {
    size_t reply_size;
    struct shared_body *body; /* NULL for a small or verified reply */
};

struct service {
    verve_endpoint *endpoint;
    const char *hello; /* the reply to METHOD_HELLO; NULL serves the measured methods only */
    struct reply_format format; /* for sessions that set none */
    struct shared_body *last_body;
    struct bodies bodies;
};

/* `service` must last until the endpoint is closed. */
int service_start(struct service *service);

/* Just before that. */
void service_stop(struct service *service);

/* -ENOMEM leaves the format cleared. */
int reply_format_set(struct reply_format *format, struct service *service, size_t reply_size,
                     bool verify);
void reply_format_clear(struct reply_format *format);

#endif
