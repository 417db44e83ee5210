#ifndef VERVE_TESTS_CONFIG_RIG_H
#define VERVE_TESTS_CONFIG_RIG_H

#include "config/keys.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The defaults, in an empty environment. */
extern verve_config *config;
extern const struct settings *settings;

void rig_up(void);
void rig_down(void);

#define CONFIG_SUITE(name) TestSuite(name, .init = rig_up, .fini = rig_down)

/* Returns the path of the case's one file, which now holds these bytes. */
const char *file_of(const char *contents, size_t len);

int load(const char *contents, const char *profile);
void must_load(const char *contents, const char *profile);
void must_set(const char *key, const char *value);

/* Lasts until the next call. */
const char *get(const char *key);

void expect_error(int result, const char *text);

/* Each case is a key, a value, and what it then reads as, or a part of the error. */
void expect_values(const char *const cases[][3], size_t count);
void expect_refusals(const char *const cases[][3], size_t count);

#endif
