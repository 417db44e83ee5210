/* Values that are lists, separated by commas or blanks. */
#include "base/error.h"
#include "config/values.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define TRANSPORTS_ALL (TRANSPORTS_VERBS | TRANSPORT_BIT(VERVE_TRANSPORT_UDP) | TRANSPORTS_SHM)
#define TOS_COUNT      256
#define TOS_SET_SIZE   (TOS_COUNT / 8)

typedef int item_parser(char *item, void *list);

static int parse_items(const struct config_key *key, const char *text, item_parser *parse,
                       void *list)
{
    char copy[TEXT_SIZE];
    snprintf(copy, sizeof(copy), "%s", text);
    char *rest;
    char *item = strtok_r(copy, "," BLANKS, &rest);
    if (!item)
        return fail(-EINVAL, "the list is empty; it takes %s", key->type->syntax);
    for (; item; item = strtok_r(NULL, "," BLANKS, &rest)) {
        int error = parse(item, list);
        if (error)
            return error;
    }
    return 0;
}

/* A list names kinds of link, and has each one's TRANSPORT_BIT in the byte of its kind. */
#define DIRECT(bits) TRANSPORTS_ONLY_DIRECT(bits)
#define PLAIN(bits)  TRANSPORTS_ONLY_VERBS(bits)
#define BOTH(bits)   (DIRECT(bits) | PLAIN(bits))
#define RC           TRANSPORT_BIT(VERVE_TRANSPORT_RC)
#define DC           TRANSPORT_BIT(VERVE_TRANSPORT_DC)
#define UD           TRANSPORT_BIT(VERVE_TRANSPORT_UD)

struct transport_list {
    unsigned named;
    bool negated;
};

static int parse_transport(char *item, void *arg)
{
    static const struct word names[] = {
        {.name = "rc", .value = BOTH(RC)},
        {.name = "ud", .value = BOTH(UD)},
        {.name = "udp", .value = BOTH(TRANSPORT_BIT(VERVE_TRANSPORT_UDP))},
        {.name = "shm", .value = BOTH(TRANSPORTS_SHM)},
        {.name = "sm", .value = BOTH(TRANSPORTS_SHM)},
        {.name = "ib", .value = BOTH(TRANSPORTS_VERBS)},
        {.name = "all", .value = BOTH(TRANSPORTS_ALL)},
        {.name = "dc", .value = BOTH(DC)},
        {.name = "dc_x", .value = BOTH(DC)},
        {.name = "dc_mlx5", .value = BOTH(DC)},
        {.name = "rc_x", .value = DIRECT(RC)},
        {.name = "ud_x", .value = DIRECT(UD)},
        {.name = "rc_v", .value = PLAIN(RC)},
        {.name = "ud_v", .value = PLAIN(UD)},
        {.name = "rc_mlx5", .value = DIRECT(RC)},
        {.name = "ud_mlx5", .value = DIRECT(UD)},
        {.name = "rc_verbs", .value = PLAIN(RC)},
        {.name = "ud_verbs", .value = PLAIN(UD)},
    };
    struct transport_list *list = arg;
    if (*item == '^' && !list->negated)
        return fail(-EINVAL, "'^' negates the whole list, so it comes first, as in ^rc,udp");
    item += *item == '^';
    if (strcasecmp(item, "auto") == 0)
        return fail(-EINVAL, "auto stands alone; in a list, ib means rc and ud");

    struct nearest nearest = {.typed = item};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(item, names[i].name) == 0) {
            list->named |= (unsigned)names[i].value;
            return 0;
        }
        nearest_offer(&nearest, names[i].name);
    }
    nearest_offer(&nearest, "auto");
    return fail(-EINVAL,
                "'%s' is not a transport; did you mean '%s'? There are rc, rc_x, rc_v, ud, ud_x, "
                "ud_v, dc, udp, shm, ib and all",
                item, nearest.name);
}

static int parse_transports(const struct config_key *key, const char *text, void *field)
{
    unsigned *transports = field;
    *transports = TRANSPORTS_AUTO;
    if (strcasecmp(text, "auto") == 0)
        return 0;
    struct transport_list list = {.negated = *text == '^'};
    int error = parse_items(key, text + list.negated, parse_transport, &list);
    if (error)
        return error;
    unsigned kinds = list.negated ? BOTH(TRANSPORTS_ALL) & ~list.named : list.named;
    unsigned direct = TRANSPORTS_OF_ANY_KIND(kinds / DIRECT(1));
    unsigned plain = kinds / PLAIN(1);
    *transports = direct | plain | DIRECT(direct & ~plain) | PLAIN(plain & ~direct);
    return *transports ? 0
                       : fail(-EINVAL, "'%s' leaves no transport; allow rc, ud, udp or shm", text);
}

static void format_transports(const struct config_key *key, const void *field, struct text *out)
{
    (void)key;
    unsigned transports = *(const unsigned *)field;
    char names[TRANSPORTS_TEXT_SIZE];
    text_add(out, "%s", transports ? transports_format(transports, names) : "auto");
}

static int parse_allowed_prefix(char *item, void *arg)
{
    struct settings *settings = arg;
    if (settings->allow_count == ALLOW_MAX)
        return fail(-EINVAL, "the list has more than %d entries; use wider prefixes", ALLOW_MAX);
    return ip_prefix_parse(&settings->allow[settings->allow_count++], item);
}

static int parse_allow(const struct config_key *key, const char *text, void *field)
{
    struct settings *settings = container_of(field, struct settings, allow);
    memset(field, 0, key->size);
    settings->allow_count = 0;
    if (strcasecmp(text, "all") == 0)
        return 0;
    return parse_items(key, text, parse_allowed_prefix, settings);
}

static void format_allow(const struct config_key *key, const void *field, struct text *out)
{
    (void)key;
    const struct settings *settings = container_of(field, const struct settings, allow);
    if (!settings->allow_count)
        text_add(out, "all");
    for (uint32_t i = 0; i < settings->allow_count; i++) {
        char text[IP_PREFIX_TEXT_SIZE];
        text_add(out, "%s%s", i ? ", " : "", ip_prefix_format(&settings->allow[i], text));
    }
}

static int parse_tos_range(char *item, void *arg)
{
    uint64_t *set = arg;
    char *dash = strchr(item + 1, '-');
    if (dash)
        *dash = '\0';
    int64_t first;
    int64_t last;
    if (count_parse(item, 0, TOS_COUNT - 1, &first) ||
        count_parse(dash ? dash + 1 : item, first, TOS_COUNT - 1, &last))
        return -EINVAL;
    for (int64_t tos = first; tos <= last; tos++)
        set[tos / 64] |= UINT64_C(1) << (tos % 64);
    return 0;
}

static int parse_allow_tos(const struct config_key *key, const char *text, void *field)
{
    bool all = strcasecmp(text, "all") == 0;
    memset(field, all ? 0xff : 0, TOS_SET_SIZE);
    return all ? 0 : parse_items(key, text, parse_tos_range, field);
}

static bool has_tos(const uint64_t *set, unsigned tos)
{
    return tos < TOS_COUNT && (set[tos / 64] >> (tos % 64) & 1);
}

static void format_allow_tos(const struct config_key *key, const void *field, struct text *out)
{
    (void)key;
    const char *separator = "";
    for (unsigned tos = 0; tos < TOS_COUNT; tos++) {
        if (!has_tos(field, tos))
            continue;
        unsigned first = tos;
        while (has_tos(field, tos + 1))
            tos++;
        if (tos - first + 1 == TOS_COUNT)
            text_add(out, "all");
        else if (tos > first)
            text_add(out, "%s%u-%u", separator, first, tos);
        else
            text_add(out, "%s%u", separator, tos);
        separator = ", ";
    }
}

const struct value_type type_transports = {parse_transports, format_transports, NULL,
                                           "auto, or a list of rc, rc_x, rc_v, ud, ud_x, ud_v, "
                                           "dc, udp, shm, ib and all; a leading ^ negates it",
                                           "#"};
const struct value_type type_allow = {parse_allow, format_allow, NULL,
                                      "all, or a list of up to 32 addresses and prefixes", "#"};
const struct value_type type_allow_tos = {parse_allow_tos, format_allow_tos, NULL,
                                          "all, or a list of TOS bytes and ranges such as 104-106",
                                          "#"};
