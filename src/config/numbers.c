/* Values that are one integer: counts, sizes, times and named choices. */
#include "base/error.h"
#include "config/values.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/ip.h>
#include <string.h>

#define DIGITS    "0123456789"
#define PKEY_BASE 0x7fff

static void format_quantity(int64_t value, const struct unit *units, struct text *out)
{
    /* Packet sizes read better as 4096 than as 4KiB. */
    if (!value || (units == size_units && value < 64 * (int64_t)KIB))
        units = count_units;
    while (value % units->scale)
        units++;
    text_add(out, "%" PRId64 "%s", value / units->scale, units->names[0]);
}

int count_parse(const char *text, int64_t min, int64_t max, int64_t *value)
{
    if (!number_parse(text, count_units, value) || *value < min || *value > max)
        return fail(-EINVAL, "'%s' is not a number from %" PRId64 " to %" PRId64, text, min, max);
    return 0;
}

static void store(const struct config_key *key, void *field, int64_t value)
{
    if (key->size == sizeof(bool))
        *(bool *)field = value;
    else if (key->size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)value;
    else
        *(int64_t *)field = value;
}

/* No key's range goes beyond INT32_MAX unless its field has 64 bits. */
static int64_t load(const struct config_key *key, const void *field)
{
    if (key->size == sizeof(bool))
        return *(const bool *)field;
    return key->size == sizeof(int32_t) ? *(const int32_t *)field : *(const int64_t *)field;
}

void key_describe(const struct config_key *key, struct text *out)
{
    const char *separator = "";
    for (const struct word *word = key->words; word && word->name; word++) {
        if (word->synonym)
            continue;
        text_add(out, "%s%s", separator, word->name);
        separator = ", ";
    }
    if (key->type->syntax) {
        text_add(out, "%s%s", *separator ? ", or " : "", key->type->syntax);
    } else if (key->type->units) {
        text_add(out, "%s", *separator ? ", or " : "");
        format_quantity(key->min, key->type->units, out);
        text_add(out, " to ");
        format_quantity(key->max, key->type->units, out);
    }
}

static int refuse_word(const struct config_key *key, const char *text)
{
    struct text valid = {0};
    key_describe(key, &valid);
    struct nearest nearest = {.typed = text};
    for (const struct word *word = key->words; word && word->name; word++)
        if (!word->synonym)
            nearest_offer(&nearest, word->name);

    bool numeric = key->type->units && strpbrk(text, DIGITS);
    if (nearest.name && !numeric && *text)
        return fail(-EINVAL, "'%s' is not valid; did you mean '%s'? It takes %s", text,
                    nearest.name, valid.chars);
    const char *hint = "";
    if (key->type->units == time_units)
        hint = ", with a unit: ns, us, ms, s, min or h";
    else if (key->type->units == size_units)
        hint = ", in bytes or with a unit: K, M, G, KiB, MiB or GiB";
    return fail(-EINVAL, "'%s' is not valid; it takes %s%s", text, valid.chars, hint);
}

static int refuse_range(const struct config_key *key, const char *text, int64_t value)
{
    struct text valid = {0};
    struct text limit = {0};
    key_describe(key, &valid);
    format_quantity(value < key->min ? key->min : key->max, key->type->units, &limit);
    return fail(-EINVAL, "'%s' is out of range; the nearest valid value is %s. It takes %s", text,
                limit.chars, valid.chars);
}

static int parse_number(const struct config_key *key, const char *text, void *field)
{
    for (const struct word *word = key->words; word && word->name; word++) {
        if (strcasecmp(word->name, text) == 0) {
            store(key, field, word->value);
            return 0;
        }
    }
    const struct unit *units = key->type->units;
    if (units == count_units && key->max >= (int64_t)KIB)
        units = size_units; /* "64K" sessions */
    int64_t value;
    if (!units || !number_parse(text, units, &value))
        return refuse_word(key, text);
    if (value < key->min || value > key->max)
        return refuse_range(key, text, value);
    store(key, field, value);
    return 0;
}

static void format_number(const struct config_key *key, const void *field, struct text *out)
{
    int64_t value = load(key, field);
    for (const struct word *word = key->words; word && word->name; word++) {
        if (word->value == value) {
            text_add(out, "%s", word->name);
            return;
        }
    }
    format_quantity(value, key->type->units, out);
}

/* Stores the TOS byte, with ECT(0), of a DSCP's name: CS0 to CS7, AF11 to AF43, or EF. */
static bool parse_class_name(const char *text, uint32_t *tos)
{
    size_t len = strlen(text);
    unsigned class = len > 2 ? (unsigned)(text[2] - '0') : 0;
    unsigned drop = len > 3 ? (unsigned)(text[3] - '0') : 0;
    if (strcasecmp(text, "EF") == 0)
        *tos = IPTOS_DSCP_EF;
    else if (len == 3 && strncasecmp(text, "CS", 2) == 0 && class <= 7)
        *tos = class << 5;
    else if (len == 4 && strncasecmp(text, "AF", 2) == 0 && class - 1 < 4 && drop - 1 < 3)
        *tos = class << 5 | drop << 3;
    else
        return false;
    *tos |= IPTOS_ECN_ECT0;
    return true;
}

static int parse_tos(const struct config_key *key, const char *text, void *field)
{
    if (parse_class_name(text, field))
        return 0;
    int error = parse_number(key, text, field);
    uint32_t tos = *(uint32_t *)field;
    if (!error && IPTOS_ECN(tos) == IPTOS_ECN_CE)
        return fail(-EINVAL,
                    "'%s' has both ECN bits set, which marks every packet as congested (CE); the "
                    "nearest valid value is %u, which is DSCP %u with ECT(0)",
                    text, tos - 1, tos >> 2);
    return error;
}

static int parse_dscp(const struct config_key *key, const char *text, void *field)
{
    uint32_t *tos = field;
    if (parse_class_name(text, tos))
        return 0;
    int error = parse_number(key, text, tos);
    *tos = *tos << 2 | IPTOS_ECN_ECT0;
    return error;
}

static void format_dscp(const struct config_key *key, const void *field, struct text *out)
{
    text_add(out, "%" PRId64, load(key, field) >> 2);
}

static int parse_pkey(const struct config_key *key, const char *text, void *field)
{
    int error = parse_number(key, text, field);
    if (!error && !(load(key, field) & PKEY_BASE))
        return fail(-EINVAL, "'%s' names no partition; the default one is 0xffff", text);
    return error;
}

static void format_pkey(const struct config_key *key, const void *field, struct text *out)
{
    if (load(key, field) < 0)
        format_number(key, field, out);
    else
        text_add(out, "0x%04" PRIx64, (uint64_t)load(key, field));
}

static int parse_page_size(const struct config_key *key, const char *text, void *field)
{
    int error = parse_number(key, text, field);
    int64_t size = load(key, field);
    if (!error && (size & (size - 1)))
        return fail(-EINVAL, "'%s' is not a power of two, such as 2MiB or 1GiB", text);
    return error;
}

const struct value_type type_choice = {parse_number, format_number, NULL, NULL, "#;"};
const struct value_type type_count = {parse_number, format_number, count_units, NULL, "#;"};
const struct value_type type_size = {parse_number, format_number, size_units, NULL, "#;"};
const struct value_type type_time = {parse_number, format_number, time_units, NULL, "#;"};
const struct value_type type_tos = {parse_tos, format_number, count_units, NULL, "#;"};
const struct value_type type_dscp = {parse_dscp, format_dscp, count_units, NULL, "#;"};
const struct value_type type_pkey = {parse_pkey, format_pkey, count_units, "0x0001 to 0xffff",
                                     "#;"};
const struct value_type type_page_size = {parse_page_size, format_number, size_units, NULL, "#;"};
