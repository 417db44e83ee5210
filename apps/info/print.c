/* The text forms of the JSON answers. */
#include "info/info.h"

#include <stdlib.h>
#include <string.h>

#define VALUE_SIZE 32

/* A scalar as text, which lasts until the end of the caller's block. */
#define FIELD(object, key) format_value(json_object_get(object, key), (char[VALUE_SIZE]){0})

static const char *format_value(const json_t *value, char text[VALUE_SIZE])
{
    if (json_is_string(value))
        return json_string_value(value);
    if (json_is_integer(value))
        snprintf(text, VALUE_SIZE, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        snprintf(text, VALUE_SIZE, "%g", json_real_value(value));
    else if (json_is_boolean(value))
        return json_is_true(value) ? "yes" : "no";
    else
        return "-";
    return text;
}

static bool has(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return value && !json_is_null(value) && !json_is_false(value);
}

static void print_card(FILE *out, const json_t *port)
{
    const json_t *pcie = json_object_get(json_object_get(port, "pcie"), "current");
    struct text facts = {0};
    if (has(port, "capable"))
        text_add(&facts, ", up to %s Gb/s", FIELD(json_object_get(port, "capable"), "speed_gbps"));
    if (has(pcie, "width"))
        text_add(&facts, ", PCIe %s GT/s x%s", FIELD(pcie, "speed_gts"), FIELD(pcie, "width"));
    if (has(port, "firmware"))
        text_add(&facts, ", firmware %s", FIELD(port, "firmware"));
    if (has(port, "dma_buf"))
        text_add(&facts, ", dma-buf");
    if (facts.len)
        fprintf(out, "     %s\n", facts.chars + 1);
}

static void print_port(FILE *out, const json_t *port)
{
    fprintf(out, "%c %s:%s  %s", has(port, "selected") ? '*' : ' ', FIELD(port, "device"),
            FIELD(port, "port"), FIELD(port, "state"));
    if (has(port, "port_index"))
        fprintf(out, ", port_index %s", FIELD(port, "port_index"));
    if (has(port, "error"))
        fprintf(out, ", cannot be opened: %s", FIELD(port, "error"));
    else
        fprintf(out, ", %s, MTU %s", FIELD(port, "link_layer"), FIELD(port, "mtu"));
    if (has(port, "speed_gbps"))
        fprintf(out, ", %s Gb/s", FIELD(port, "speed_gbps"));
    if (has(port, "lid"))
        fprintf(out, ", LID %s", FIELD(port, "lid"));
    if (has(port, "numa_node"))
        fprintf(out, ", NUMA node %s", FIELD(port, "numa_node"));
    fputc('\n', out);
    print_card(out, port);

    const json_t *gids = json_object_get(port, "gids");
    for (size_t i = 0; i < json_array_size(gids); i++) {
        const json_t *gid = json_array_get(gids, i);
        fprintf(out, "    %c GID %-3s %-28s %-10s %s\n", has(gid, "selected") ? '*' : ' ',
                FIELD(gid, "index"), FIELD(gid, "gid"), FIELD(gid, "type"),
                has(gid, "foreign") ? "(another namespace)" : FIELD(gid, "netdev"));
    }
}

static void print_selected(FILE *out, const json_t *selected)
{
    const json_t *why = json_object_get(selected, "why");
    fprintf(out, "\nSelected\n");
    if (has(selected, "device")) {
        fprintf(out, "  port       %s:%s, because %s\n", FIELD(selected, "device"),
                FIELD(selected, "port"), FIELD(why, "port"));
        fprintf(out, "  GID        %s (%s), because %s\n", FIELD(selected, "gid_index"),
                FIELD(selected, "gid"), FIELD(why, "gid"));
        fprintf(out, "  MTU        %s\n", FIELD(selected, "mtu"));
    }
    if (has(selected, "pkey"))
        fprintf(out, "  P_Key      0x%04x\n",
                (unsigned)json_integer_value(json_object_get(selected, "pkey")));
    fprintf(out, "  transport  %s, because %s\n", FIELD(selected, "transport"),
            FIELD(why, "transport"));
    json_int_t tos = json_integer_value(json_object_get(selected, "tos"));
    fprintf(out, "  TOS        %lld (DSCP %lld)\n", tos, tos >> 2);
}

static void print_rails(FILE *out, const json_t *rails)
{
    for (size_t i = 0; i < json_array_size(rails); i++) {
        const json_t *rail = json_array_get(rails, i);
        fprintf(out, "%s  %-2zu %s:%s  %s", i ? "" : "\nRails\n", i, FIELD(rail, "device"),
                FIELD(rail, "port"), FIELD(rail, "state"));
        if (has(rail, "gid"))
            fprintf(out, ", GID %s (%s), MTU %s", FIELD(rail, "gid_index"), FIELD(rail, "gid"),
                    FIELD(rail, "mtu"));
        if (has(rail, "netdev"))
            fprintf(out, ", %s", FIELD(rail, "netdev"));
        if (has(rail, "numa_node"))
            fprintf(out, ", NUMA node %s", FIELD(rail, "numa_node"));
        fputc('\n', out);
    }
}

static void print_trial(FILE *out, const json_t *trial)
{
    fprintf(out, "  %-9s  %-7s", FIELD(trial, "transport"), FIELD(trial, "status"));
    if (has(trial, "error"))
        fprintf(out, "  %s: %s\n", FIELD(trial, "step"), FIELD(trial, "error"));
    else
        fprintf(out, "  %9.2f  %9.2f  %9.0f  %7.2f  %8s  %11s\n",
                json_real_value(json_object_get(trial, "median_us")),
                json_real_value(json_object_get(trial, "p99_us")),
                json_real_value(json_object_get(trial, "calls_per_second")),
                json_real_value(json_object_get(trial, "gbps")), FIELD(trial, "calls"),
                FIELD(trial, "retransmits"));
    const json_t *log = json_object_get(trial, "log");
    for (size_t i = 0; i < json_array_size(log); i++)
        fprintf(out, "%13s%s\n", "", json_string_value(json_array_get(log, i)));
}

static void print_self_test(FILE *out, const json_t *test)
{
    const json_t *host = json_object_get(test, "host");
    fprintf(out, "\nSelf-test\n  Verve %s, rdma-core %s, Linux %s on %s\n", FIELD(host, "verve"),
            FIELD(host, "rdma_core"), FIELD(host, "kernel"), FIELD(host, "architecture"));
    if (has(host, "pci_id"))
        fprintf(out, "  card %s, board %s, driver %s, version %s\n", FIELD(host, "pci_id"),
                FIELD(host, "board_id"), FIELD(host, "driver"), FIELD(host, "driver_version"));
    fprintf(out, "\n  transport  result   median us     p99 us    calls/s     Gb/s   checked  "
                 "retransmits\n");
    const json_t *trials = json_object_get(test, "transports");
    for (size_t i = 0; i < json_array_size(trials); i++)
        print_trial(out, json_array_get(trials, i));
}

void print_report(FILE *out, const json_t *report)
{
    const json_t *ports = json_object_get(report, "ports");
    fprintf(out, "Ports\n%s", json_array_size(ports) ? "" : "  none\n");
    for (size_t i = 0; i < json_array_size(ports); i++)
        print_port(out, json_array_get(ports, i));
    const json_t *gpus = json_object_get(report, "gpus");
    if (json_integer_value(json_object_get(gpus, "count")))
        fprintf(out, "\nGPUs\n  %s, peer memory: %s, dma-buf: %s\n", FIELD(gpus, "count"),
                has(gpus, "peer_memory") ? FIELD(gpus, "peer_memory") : "no",
                FIELD(gpus, "dma_buf"));
    if (has(report, "selected"))
        print_selected(out, json_object_get(report, "selected"));
    print_rails(out, json_object_get(report, "rails"));

    const json_t *checks = json_object_get(report, "checks");
    fprintf(out, "\nChecks\n");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        fprintf(out, "  %-8s %s: %s\n", FIELD(check, "status"), FIELD(check, "check"),
                FIELD(check, "message"));
    }
    if (has(report, "self_test"))
        print_self_test(out, json_object_get(report, "self_test"));
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Prints the scalars of `object` by name. `port` and `prefix` start each line. */
static void print_facts(FILE *out, const char *port, const char *prefix, json_t *object)
{
    const char **names = calloc(json_object_size(object) + 1, sizeof(*names));
    if (!names)
        return;
    size_t count = 0;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const json_t *value = json_object_iter_value(at);
        if (!json_is_object(value) && !json_is_array(value))
            names[count++] = json_object_iter_key(at);
    }
    qsort(names, count, sizeof(*names), compare_names);
    for (size_t i = 0; i < count; i++)
        fprintf(out, "%s  %s%-*s %s\n", port, prefix, MAX(52 - (int)strlen(prefix), 0), names[i],
                FIELD(object, names[i]));
    free(names);
}

static void print_port_health(FILE *out, json_t *port)
{
    struct text name = {0};
    text_add(&name, "%s:%s", FIELD(port, "device"), FIELD(port, "port"));
    print_facts(out, name.chars, "", port);

    print_facts(out, name.chars, "capable ", json_object_get(port, "capable"));

    json_t *pcie = json_object_get(port, "pcie");
    const json_t *redirects = json_object_get(pcie, "acs_redirects");
    if (json_is_array(redirects))
        fprintf(out, "%s  %-52s %zu\n", name.chars, "pcie acs_redirects",
                json_array_size(redirects));
    print_facts(out, name.chars, "pcie ", pcie);
    print_facts(out, name.chars, "pcie capable ", json_object_get(pcie, "capable"));
    print_facts(out, name.chars, "pcie current ", json_object_get(pcie, "current"));
    json_t *counters = json_object_get(port, "counters");
    print_facts(out, name.chars, "errors ", json_object_get(counters, "errors"));
    print_facts(out, name.chars, "signal ", json_object_get(counters, "signal"));
    print_facts(out, name.chars, "pause ", json_object_get(counters, "pause"));
    print_facts(out, name.chars, "congestion ", json_object_get(counters, "congestion"));

    const json_t *checks = json_object_get(port, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        fprintf(out, "%s  %s %s: %s\n", name.chars, FIELD(check, "status"), FIELD(check, "check"),
                FIELD(check, "message"));
    }
}

void print_health(FILE *out, const json_t *health)
{
    const json_t *ports = json_object_get(health, "ports");
    fprintf(out, "# Counters show their change over %s s.\n", FIELD(health, "seconds"));
    print_facts(out, "host", "gpus ", json_object_get(health, "gpus"));
    for (size_t i = 0; i < json_array_size(ports); i++)
        print_port_health(out, json_array_get(ports, i));
}

void print_keys(FILE *out, const json_t *answer)
{
    const json_t *keys = json_object_get(answer, "keys");
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *key = json_array_get(keys, i);
        const char *initial = FIELD(key, "default");
        fprintf(out, "%s: %s (default %s%s)\n    %s\n", FIELD(key, "key"), FIELD(key, "values"),
                *initial ? initial : "empty", has(key, "per_session") ? "; per session" : "",
                FIELD(key, "help"));
    }
}
