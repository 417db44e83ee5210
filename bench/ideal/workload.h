/*
 * The traffic of a shape, whatever the library. workload.c has main(), and echo.c binds it to
 * Verve. A twin for another library defines the echo_* functions and links the same workload.c,
 * with link-time optimisation.
 */
#ifndef VERVE_BENCH_IDEAL_WORKLOAD_H
#define VERVE_BENCH_IDEAL_WORKLOAD_H

#include <stdbool.h>
#include <stddef.h>

#define DEPTH_MAX    64
#define SESSIONS_MAX 8192
#define REQUEST_MAX  4096

/* The file `shapes` explains these. */
struct shape {
    size_t depth, sessions, size, late, timeout, copied, outside, links, gap_us, threads;
};

extern struct shape shape;

/* One call in flight. */
struct caller {
    void *call;    /* the library's */
    char *request; /* with room for shape.size bytes, and for at least 8 */
};

/* ---- The library's side. A failure ends the process. ---- */

void echo_open_server(void);

/* Starts to connect shape.sessions sessions, and fills in shape.depth callers. */
void echo_open_client(struct caller *callers);
bool echo_connected(void);

void echo_poll_server(void);
void echo_poll_client(void);
void echo_submit(struct caller *caller, size_t session);

/* ---- The workload's side ---- */

/* From the library's callback. */
void workload_on_reply(struct caller *caller, const void *reply, size_t len);

__attribute__((noreturn, cold)) void workload_fail(const char *why);

#endif
