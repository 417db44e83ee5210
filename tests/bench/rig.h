/* A client and a server on UDP loopback, both driven by the test's own thread. */
#ifndef VERVE_TESTS_BENCH_RIG_H
#define VERVE_TESTS_BENCH_RIG_H

#include "bench/service.h"

extern struct rig {
    verve_endpoint *client;
    verve_session *session;
    struct service service;
} rig;

void rig_open(void);
void rig_open_on(const char *transports);
void rig_close(void);

/* Polls each end once. */
void rig_turn(void);

#endif
