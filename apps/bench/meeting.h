/* Where the clients of an incast wait for each other, and learn each other's results. */
#ifndef VERVE_BENCH_MEETING_H
#define VERVE_BENCH_MEETING_H

#include "verve.h"

/* Handles METHOD_MEET. A process holds one meeting at a time, across all of its endpoints. */
void meeting_join(verve_request *request, const void *data, size_t len, void *arg);

/* Sends away whoever is waiting. Call it before the endpoints close. */
void meeting_end(void);

#endif
