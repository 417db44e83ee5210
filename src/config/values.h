/* The types that a key's value may have. */
#ifndef VERVE_CONFIG_VALUES_H
#define VERVE_CONFIG_VALUES_H

#include "config/keys.h"

#define BLANKS " \t\v\f\r\n"

/* numbers.c */
extern const struct value_type type_choice, type_count, type_size, type_time;
extern const struct value_type type_tos, type_dscp, type_pkey, type_page_size;

/* names.c */
extern const struct value_type type_text, type_device, type_netdev, type_subnet;

/* lists.c */
extern const struct value_type type_transports, type_allow, type_allow_tos;

/* rails.c */
extern const struct value_type type_rails;

/* Decimal or 0x hex, within `min` and `max`. */
int count_parse(const char *text, int64_t min, int64_t max, int64_t *value);

/* Cuts the blanks off both ends, in place. */
char *trim_blanks(char *text);

#endif
