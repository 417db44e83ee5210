/* Fields of a JSON object. One that is missing or null, or of no object, reads as 0 or "". */
#ifndef VERVE_BENCH_FIELDS_H
#define VERVE_BENCH_FIELDS_H

#include <jansson.h>

static inline double field_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline const char *field_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

#endif
