/* The change in the ports' counters while a test runs, from `verve-info --health` on each host. */
#ifndef VERVE_ACCEPT_WATCH_H
#define VERVE_ACCEPT_WATCH_H

#include "job.h"

struct watch {
    struct nic *const *nics;
    struct job **jobs;
    int count;
    double began;
    double seconds; /* that each job watches for */

    bool outlasted; /* by the test */

    /* After watch_finish */
    bool whole;    /* every port was watched until the test had ended */
    json_t *drops; /* {"HOST DEVICE counter": change}; the caller releases it */
};

/* Returns once every port's counters have been read. */
void watch_start(struct watch *watch, const struct options *options, struct nic *const *nics,
                 int count);

/* Call it the moment the test has ended. */
void watch_mark_end(struct watch *watch);

/* Waits out the rest of the watch, and adds the changes to each NIC's `counters`. */
void watch_finish(struct watch *watch);

void report_counters(const struct rack *rack);

#endif
