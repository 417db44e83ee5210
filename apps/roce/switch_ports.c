/* The value of --ports, as in swp1,swp[2-16]:400G:30m, and the rates and lengths of all flags. */
#include "common/ranges.h"
#include "host/switch.h"
#include "roce.h"

#include <string.h>

#define SEPARATORS ", \t\r\n"
#define DIGITS     "0123456789"
#define ITEM_SIZE  256

static const char *const rate_units[] = {"G", "Gb/s", "Gbps", "GbE", "Gbit/s", NULL};
static const char *const length_units[] = {"m", "metres", "meters", NULL};

/* A decimal number, and then nothing or the start of a unit, in any case. */
static bool read_number(const char *text, const char *const units[], double *number)
{
    char *end;
    *number = strtod(text, &end);
    bool decimal = end > text && strspn(text, DIGITS ".") == (size_t)(end - text);
    end += strspn(end, " ");
    for (size_t i = 0; decimal && units[i]; i++)
        if (!strncasecmp(units[i], end, strlen(end)))
            return true;
    return false;
}

uint32_t parse_line_rate(const char *flag, const char *text)
{
    double gbps;
    if (!read_number(text, rate_units, &gbps) || !gbps || gbps > UINT16_MAX ||
        gbps != (uint32_t)gbps)
        app_usage_error("%s takes a rate in whole Gb/s, as in 100G, not '%s'", flag, text);
    return (uint32_t)gbps;
}

double parse_cable_length(const char *flag, const char *text)
{
    double metres;
    if (!read_number(text, length_units, &metres))
        app_usage_error("%s takes a length in metres, as in 3m, not '%s'", flag, text);
    return metres;
}

/* Only the unit tells the two apart. */
static void parse_link(char *fields, struct switch_port *port)
{
    for (const char *field; (field = strsep(&fields, ":"));) {
        char unit = field[strspn(field, DIGITS ".")];
        if ((unit == 'G' || unit == 'g') && !port->gbps)
            port->gbps = parse_line_rate("--ports", field);
        else if ((unit == 'm' || unit == 'M') && port->cable_length < 0)
            port->cable_length = parse_cable_length("--ports", field);
        else
            app_usage_error("--ports takes one rate and one length after a name, each with its "
                            "unit, as in swp1:400G:3m; '%s' is neither",
                            field);
    }
}

struct item {
    struct switch_plan *plan;
    struct switch_port link;
};

static void add_port(void *arg, const char *name)
{
    const struct item *item = arg;
    if (switch_plan_add_port(item->plan, name, item->link.gbps, item->link.cable_length))
        app_usage_error("--ports: %s", verve_errmsg());
}

/* Switches' own tools write swp1-16. Elsewhere a hyphen may be part of a name. */
static void add_item(struct switch_plan *plan, char *text)
{
    struct item item = {plan, {.cable_length = -1}};
    const char *names = strsep(&text, ":");
    parse_link(text, &item.link);
    char pattern[ITEM_SIZE + 2];
    if (!strncmp(names, "swp", 3) && strchr(names, '-') &&
        !names[3 + strspn(names + 3, DIGITS "-")]) {
        snprintf(pattern, sizeof(pattern), "swp[%s]", names + 3);
        names = pattern;
    }
    ranges_expand(names, "--ports: ", add_port, &item);
}

void parse_ports(const char *list, struct switch_plan *plan)
{
    size_t before = plan->port_count;
    while (*(list += strspn(list, SEPARATORS))) {
        char item[ITEM_SIZE];
        size_t len = span_outside_brackets(list, SEPARATORS);
        if (len >= sizeof(item))
            app_usage_error("--ports: '%.32s...' is too long", list);
        snprintf(item, sizeof(item), "%.*s", (int)len, list);
        add_item(plan, item);
        list += len;
    }
    if (plan->port_count == before)
        app_usage_error("--ports needs a name");
}
