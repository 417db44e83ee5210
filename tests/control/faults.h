/* Failures to order, through the linker's --wrap. */
#ifndef VERVE_TESTS_CONTROL_FAULTS_H
#define VERVE_TESTS_CONTROL_FAULTS_H

#include <stdatomic.h>
#include <stdbool.h>

/* The allocation that counts this down to 0 fails. */
extern atomic_long allocations_until_failure;

/* The next recv on the control thread fails with this errno. */
extern atomic_int next_recv_error;

/*
 * No name reaches a real resolver. These exist:
 *   one.test    127.0.0.1
 *   two.test    127.0.0.2, then 127.0.0.1
 *   slow.test   127.0.0.1, once `resolver_stuck` is false
 */
extern atomic_bool resolver_stuck;
extern atomic_int lookups_begun;

#endif
