#include "rpc/trace.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>

static const char digits[] = "0123456789abcdef";

/* These two return the end of the field. Parsing gives NULL if it is malformed, or `text` is. */
static const char *parse_field(const char *text, uint8_t *bytes, size_t count, bool is_last)
{
    if (!text || strspn(text, digits) != 2 * count)
        return NULL;
    for (size_t i = 0; i < count; i++, text += 2)
        bytes[i] =
            (uint8_t)((strchr(digits, text[0]) - digits) << 4 | (strchr(digits, text[1]) - digits));
    return is_last ? text : *text == '-' ? text + 1 : NULL;
}

static char *format_field(char *text, const uint8_t *bytes, size_t count)
{
    *text++ = '-';
    for (size_t i = 0; i < count; i++) {
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 15];
    }
    return text;
}

int trace_parse(struct trace_context *trace, const char *text)
{
    static const uint8_t zeros[sizeof(trace->trace_id)];
    uint8_t version = 0;
    *trace = (struct trace_context){.is_set = 1};
    const char *at = parse_field(text, &version, 1, false);
    at = parse_field(at, trace->trace_id, sizeof(trace->trace_id), false);
    at = parse_field(at, trace->parent_id, sizeof(trace->parent_id), false);
    at = parse_field(at, &trace->flags, 1, true);
    /* A later version may have more fields. */
    if (!at || version == UINT8_MAX || (*at && (!version || *at != '-')))
        return fail(-EINVAL, "a traceparent is 00-, 32 hex digits, -, 16 more, - and 2 more, all "
                             "in lower case");
    if (!memcmp(trace->trace_id, zeros, sizeof(trace->trace_id)) ||
        !memcmp(trace->parent_id, zeros, sizeof(trace->parent_id)))
        return fail(-EINVAL, "neither id of a traceparent may be all zeros");
    return 0;
}

void trace_format(const struct trace_context *trace, char text[VERVE_TRACE_SIZE])
{
    if (trace->is_set) {
        *text++ = '0';
        *text++ = '0';
        text = format_field(text, trace->trace_id, sizeof(trace->trace_id));
        text = format_field(text, trace->parent_id, sizeof(trace->parent_id));
        text = format_field(text, &trace->flags, 1);
    }
    *text = 0;
}
