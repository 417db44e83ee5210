/* Echoes checked messages between two endpoints of this thread, through verve.h alone. */
#ifndef VERVE_APPS_INFO_LOOPBACK_H
#define VERVE_APPS_INFO_LOOPBACK_H

#include "base/text.h"
#include "verve.h"

#include <stdbool.h>

/* It holds no pointer, and is kept up to date, so another process can read how far a run got. */
struct loopback_result {
    char step[64];      /* what is being tried */
    bool opened;        /* the library took the configuration */
    int error;          /* the first */
    struct text reason; /* for `error` */

    uint32_t mtu;
    size_t largest_body; /* bytes; the memlock limit may lower it */
    uint64_t calls, retransmits;
    double median_us, p99_us, calls_per_second, gbps;
};

/* Sets result->error unless all is well. A small call may take `patience` ns, and SIGALRM ends the
 * process soon after that if the library hangs. */
void loopback_run(const verve_config *config, int64_t patience, struct loopback_result *result);

#endif
