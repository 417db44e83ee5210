#ifndef VERVE_TESTS_INFO_RIG_H
#define VERVE_TESTS_INFO_RIG_H

#include "info/info.h"
#include "verbs/device/made_up.h"

#include <stdlib.h>

/* Expects `wanted` in the text form of `answer`, or with a leading '!' not. Blanks are squeezed. */
void expect_printed(void (*print)(FILE *, const json_t *), const json_t *answer,
                    const char *wanted);

#endif
