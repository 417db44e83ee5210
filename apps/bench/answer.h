/* The server's half of a control call. */
#ifndef VERVE_BENCH_ANSWER_H
#define VERVE_BENCH_ANSWER_H

#include <jansson.h>

#include "verve.h"

/* Parses a request as json_unpack would, and returns the document, which the caller releases. On
 * failure it refuses the request and returns NULL. */
json_t *answer_parse(verve_request *request, const void *data, size_t len, const char *format, ...);

/* Each of these ends the request. A `reply` of NULL stands for a failed allocation. */
void answer(verve_request *request, const json_t *reply);
void answer_text(verve_request *request, const char *json);
__attribute__((format(printf, 2, 3))) void answer_refusal(verve_request *request,
                                                          const char *format, ...);

/* For a request whose reply the library would not take. */
__attribute__((cold)) void answer_failed(verve_request *request);

#endif
