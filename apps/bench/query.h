/* The client's half of a control call: one question, put to one session or to many. */
#ifndef VERVE_BENCH_QUERY_H
#define VERVE_BENCH_QUERY_H

#include <jansson.h>

#include "flow.h"
#include "protocol.h"

struct query {
    /* Set by the caller; the rest starts as zero. */
    enum method method;
    double timeout;      /* seconds; 0: none */
    bool wait_for_ready; /* wait for a session that is down to connect again */
    bool ignores_stop;   /* keep waiting after Ctrl-C */

    uint32_t count, pending;
    struct query_call *calls;
    char *question;
    json_t *replies; /* an array, in order of arrival */
    int error;       /* of the first failure; -EINTR after Ctrl-C */
    char problem[PROBLEM_SIZE];
};

/* Takes `question`, which may be NULL after a failed allocation. query_finish must follow. */
void query_start(struct query *query, verve_session **sessions, uint32_t count, json_t *question);

/* Runs the loop until all have answered. Returns the replies, which the caller releases, or NULL
 * with `error` and `problem` set. */
json_t *query_finish(struct query *query, verve_endpoint *endpoint);

#endif
