#ifndef VERVE_TESTS_INFO_RIG_H
#define VERVE_TESTS_INFO_RIG_H

#include "info/info.h"
#include "verbs/device/made_up.h"

#include <stdlib.h>

/* The one interface that answers ethtool, from a stand-in for the kernel: no virtual interface has
 * watched statistics or link modes. Its card can do 400 Gb/s. */
#define ETHTOOL_NETDEV "ens1f1"

/* The same as expect_printed for compact, sorted JSON, with single quotes for double ones. */
void expect_json(const json_t *value, const char *wanted);

/* Expects `wanted` in the text form of `answer`, or with a leading '!' not. Blanks are squeezed. */
void expect_printed(void (*print)(FILE *, const json_t *), const json_t *answer,
                    const char *wanted);

#endif
