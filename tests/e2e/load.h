/* Calls with bodies both ways, kept in flight between rig.client and rig.server, every byte
 * checked. */
#ifndef VERVE_TESTS_E2E_LOAD_H
#define VERVE_TESTS_E2E_LOAD_H

#include "e2e/rig.h"

/* Some calls have no body, and the rest up to `largest` bytes. Each must succeed, and run once. */
void load_start(size_t largest);

/* Runs until every one of them has completed a few times more. */
void load_check(void);

/* Also checks that the session never went down. */
void load_stop(void);

#endif
