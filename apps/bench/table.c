#include "table.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "fields.h"
#include "timing.h"
#include "units.h"

#define BAR "########################################"

#define HISTOGRAM_ROWS 16
#define FLOW_ROWS      64

enum style {
    STYLE_SIZE,
    STYLE_COUNT,
    STYLE_FIGURE,
};

struct column {
    const char *title, *key;
    int width;
    enum style style;
};

/* clang-format off */
#define SIZE        {"size", "size", 9, STYLE_SIZE}
#define CALLS       {"calls", "calls", 7, STYLE_COUNT}
#define RATE        {"calls/s", "calls_per_sec", 9, STYLE_COUNT}
#define GBPS        {"Gb/s", "gbps", 10, STYLE_FIGURE}
#define P50         {"p50 us", "p50_us", 9, STYLE_FIGURE}
#define P99         {"p99 us", "p99_us", 9, STYLE_FIGURE}
#define P999        {"p99.9 us", "p999_us", 10, STYLE_FIGURE}
#define MAXIMUM     {"max us", "max_us", 9, STYLE_FIGURE}
#define COPIED      {"copied B", "bytes_copied", 10, STYLE_COUNT}
#define RETRANSMITS {"resent", "retransmits", 8, STYLE_COUNT}
#define ERRORS      {"errors", "errors", 8, STYLE_COUNT}

static const struct column columns[][10] = {
    [MODE_LAT] = {SIZE, CALLS, {"min us", "min_us", 9, STYLE_FIGURE}, P50, P99, P999, MAXIMUM,
                  RETRANSMITS, ERRORS},
    [MODE_RATE] = {SIZE, CALLS, RATE, GBPS, P50, P99, P999, RETRANSMITS, ERRORS},
    [MODE_BW] = {SIZE, GBPS, {"back Gb/s", "reply_gbps", 11, STYLE_FIGURE}, RATE, P50, COPIED,
                 RETRANSMITS, ERRORS},
    [MODE_LOAD] = {{"offered/s", "offered_per_sec", 9, STYLE_COUNT}, RATE, P50, P99, P999, MAXIMUM,
                   {"unsent", "unsent", 8, STYLE_COUNT}, RETRANSMITS, ERRORS},
    [MODE_INCAST] = {SIZE, {"total Gb/s", "total_gbps", 12, STYLE_FIGURE},
                     {"fairness", "fairness", 10, STYLE_FIGURE},
                     {"small p50 us", "probe_p50_us", 14, STYLE_FIGURE},
                     {"small p99 us", "probe_p99_us", 14, STYLE_FIGURE}, RETRANSMITS, ERRORS},
};
/* clang-format on */

/* Host names come from other machines, and must not steer the terminal. */
static void print_name(FILE *out, const char *name, int width)
{
    for (; *name; name++, width--)
        fputc(iscntrl((unsigned char)*name) ? '?' : *name, out);
    fprintf(out, "%*s", width > 0 ? width : 0, "");
}

void print_endpoint(FILE *out, const json_t *endpoint)
{
    char pages[UNITS_SIZE];

    for (const char *letter = field_text(endpoint, "transport"); *letter; letter++)
        fputc(toupper((unsigned char)*letter), out);
    if (*field_text(endpoint, "device")) {
        fputs(" on ", out);
        print_name(out, field_text(endpoint, "device"), 0);
        fprintf(out, ":%.0f, GID %.0f (%s)", field_number(endpoint, "port"),
                field_number(endpoint, "gid_index"), field_text(endpoint, "gid"));
    } else {
        fputs(" with no RDMA device or GID", out);
    }
    if (*field_text(endpoint, "rails"))
        fprintf(out, ", rails %s", field_text(endpoint, "rails"));
    if (json_is_integer(json_object_get(endpoint, "gpu")))
        fprintf(out, ", GPU %.0f", field_number(endpoint, "gpu"));
    if (json_is_true(json_object_get(endpoint, "server_gpu")))
        fputs(", a GPU at the server", out);
    fprintf(out, ", MTU %.0f, TOS %.0f, %s pages, ", field_number(endpoint, "mtu"),
            field_number(endpoint, "tos"),
            format_size(pages, (uint64_t)field_number(endpoint, "page_size")));
    if (json_is_integer(json_object_get(endpoint, "core")))
        fprintf(out, "core %.0f", field_number(endpoint, "core"));
    else
        fputs("not pinned", out);
}

static void print_counted(FILE *out, double count, const char *noun, const char *after)
{
    fprintf(out, "%.0f %s%s%s", count, noun, count == 1 ? "" : "s", after);
}

void print_workload(FILE *out, enum mode mode, const json_t *result)
{
    char size[UNITS_SIZE];

    if (mode == MODE_LOAD)
        fprintf(out, "%s requests, at most ",
                format_size(size, (uint64_t)field_number(result, "size")));
    print_counted(out, field_number(result, "depth"), "call", " in flight, ");
    print_counted(out, field_number(result, "threads"), "thread", ", ");
    print_counted(out, field_number(result, "sessions"), mode == MODE_INCAST ? "sender" : "session",
                  "");
    if (field_number(result, "clients") > 1)
        fprintf(out, " here, %.0f clients", field_number(result, "clients"));
    if (field_number(result, "reply_size") != field_number(result, "size"))
        fprintf(out, ", %s replies",
                format_size(size, (uint64_t)field_number(result, "reply_size")));
    if (json_is_true(json_object_get(result, "bidirectional")))
        fputs(", both ways", out);
    if (json_is_true(json_object_get(result, "verified")))
        fputs(", verified", out);
    if (json_is_true(json_object_get(result, "events")))
        fputs(", sleeping", out);
}

void table_print_heading(FILE *out, enum mode mode, const json_t *result)
{
    const json_t *endpoints = json_object_get(result, "endpoints");
    const json_t *server_cores = json_object_get(result, "server_cores");

    fprintf(out, "%s: ", mode_name(mode));
    print_workload(out, mode, result);
    fputc('\n', out);
    for (size_t i = 0; i < json_array_size(endpoints); i++) {
        print_endpoint(out, json_array_get(endpoints, i));
        fputc('\n', out);
    }
    fprintf(out, "Server at %s, %s", field_text(json_array_get(endpoints, 0), "server"),
            json_array_size(server_cores) ? "core" : "not pinned");
    for (size_t i = 0; i < json_array_size(server_cores); i++)
        fprintf(out, "%c%.0f", i ? ',' : ' ', json_number_value(json_array_get(server_cores, i)));
    fputs("\n\n", out);
    for (const struct column *column = columns[mode]; column->key; column++)
        fprintf(out, "%*s", column->width, column->title);
    fputc('\n', out);
}

static const char *format_cell(char text[UNITS_SIZE], const json_t *value, enum style style)
{
    if (!json_is_number(value))
        return "-";
    if (style == STYLE_SIZE)
        return format_size(text, (uint64_t)json_number_value(value));
    return (style == STYLE_COUNT ? format_count : format_figure)(text, json_number_value(value));
}

void table_print_row(FILE *out, enum mode mode, const json_t *result)
{
    char text[UNITS_SIZE];

    for (const struct column *column = columns[mode]; column->key; column++) {
        bool first = column == columns[mode];
        fprintf(out, "%s%*s", first ? "" : " ", column->width - !first,
                format_cell(text, json_object_get(result, column->key), column->style));
    }
    fputc('\n', out);
}

/* Anything above nothing shows. */
static void print_bar(FILE *out, double value, double largest)
{
    if (value > 0)
        fprintf(out, "  %.*s", (int)ceil((double)strlen(BAR) * value / largest), BAR);
    fputc('\n', out);
}

static void print_flows(FILE *out, const json_t *flows)
{
    size_t count = json_array_size(flows);
    char calls[UNITS_SIZE], gbps[UNITS_SIZE];
    double largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, field_number(json_array_get(flows, i), "gbps"));
    fprintf(out, "\n%4s  %-14s %6s %9s\n", "flow", "host", "calls", "Gb/s");
    for (size_t i = 0; i < count && i < FLOW_ROWS; i++) {
        const json_t *flow = json_array_get(flows, i);
        fprintf(out, "%4zu  ", i + 1);
        print_name(out, field_text(flow, "host"), 14);
        fprintf(out, " %6s %9s", format_count(calls, field_number(flow, "calls")),
                format_figure(gbps, field_number(flow, "gbps")));
        print_bar(out, field_number(flow, "gbps"), largest);
    }
    if (count > FLOW_ROWS)
        fprintf(out, "and %zu more, which --json and --plot show\n", count - FLOW_ROWS);
}

/* Rows grow by a constant factor up to the 99.9th percentile. One more holds the tail, which would
 * otherwise squeeze the body into a line or two. */
static void print_histogram(FILE *out, const struct histogram *latency)
{
    double lowest = fmax(1, histogram_quantile(latency, 0));
    double highest = fmax(histogram_quantile(latency, 0.999) * 1.001, lowest * 1.25);
    double step = log(highest / lowest) / (HISTOGRAM_ROWS - 1);
    double total = (double)histogram_total(latency);
    double rows[HISTOGRAM_ROWS] = {0}, largest = 0, seen = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        double row = log(fmax(histogram_bucket_value(i), lowest) / lowest) / step;
        rows[(int)fmin(row, HISTOGRAM_ROWS - 1)] += (double)latency->counts[i];
    }
    for (int row = 0; row < HISTOGRAM_ROWS; row++)
        largest = fmax(largest, rows[row]);

    fprintf(out, "%9s %7s %9s\n", "up to us", "calls", "so far");
    for (int row = 0; seen < total; row++) {
        char limit[UNITS_SIZE], calls[UNITS_SIZE];
        double ns = row == HISTOGRAM_ROWS - 1 ? histogram_quantile(latency, 1)
                                              : lowest * exp(step * (row + 1));
        seen += rows[row];
        fprintf(out, "%9s %7s %8.2f%%", format_figure(limit, 1e6 * ns_to_seconds(ns)),
                format_count(calls, rows[row]), 100 * seen / total);
        print_bar(out, rows[row], largest);
    }
}

void table_print_ending(FILE *out, enum mode mode, const json_t *result,
                        const struct histogram *latency)
{
    char text[UNITS_SIZE];

    if (mode == MODE_INCAST)
        print_flows(out, json_object_get(result, "flows"));
    if (histogram_total(latency) == 0)
        return;
    if (mode == MODE_INCAST)
        fputs("\nRound trips of the small call\n", out);
    else if (mode == MODE_LOAD)
        fprintf(out, "\nTimes from due to done at %s calls/s\n",
                format_count(text, field_number(result, "offered_per_sec")));
    else
        fprintf(out, "\nRound trips at %s%s\n",
                format_size(text, (uint64_t)field_number(result, "size")),
                field_number(result, "samples") < field_number(result, "calls") ? " (a sample)"
                                                                                : "");
    print_histogram(out, latency);
}
