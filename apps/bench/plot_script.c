#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "fields.h"
#include "plot.h"
#include "table.h"
#include "timing.h"
#include "units.h"

#define MOST_LABELS 13

static const char preamble[] =
    "set encoding utf8\n"
    "set terminal svg size 960,540 dynamic noenhanced font 'sans-serif,13' background 'white'\n"
    "set linetype 1 lc rgb '#0072b2' lw 2 pt 7\n"
    "set linetype 2 lc rgb '#e69f00' lw 2 pt 5\n"
    "set linetype 3 lc rgb '#cc3311' lw 2 pt 9\n"
    "set pointsize 0.6\n"
    "set border 3 lc rgb '#444444'\n"
    "set tics nomirror out\n"
    "set grid lt 1 lw 0.5 lc rgb '#dddddd'\n"
    "set key top left reverse Left opaque\n"
    "set datafile missing '?'\n"
    "set tmargin 4.5\n"
    "set rmargin 5\n";

/* Between single quotes gnuplot expands nothing, and only a quote or a line's end gets out. */
static void write_quoted(FILE *script, const char *text)
{
    fputc('\'', script);
    for (; *text; text++) {
        if (*text == '\'')
            fputs("’", script);
        else
            fputc(iscntrl((unsigned char)*text) ? '?' : *text, script);
    }
    fputc('\'', script);
}

static void write_heading(FILE *script, const char *title, enum mode mode, const json_t *result)
{
    char lines[2][256] = {"", ""};
    const json_t *endpoints = json_object_get(result, "endpoints");

    for (int i = 0; i < 2; i++) {
        FILE *line = fmemopen(lines[i], sizeof(lines[i]) - 1, "w");
        if (!line)
            continue;
        if (i == 0)
            print_workload(line, mode, result);
        else
            print_endpoint(line, json_array_get(endpoints, 0));
        if (i == 1 && json_array_size(endpoints) > 1)
            fputs(" (first thread)", line);
        fclose(line);
    }
    fprintf(script, "set label '%s' at screen 0.5,0.962 center font ',17'\n", title);
    for (int i = 0; i < 2; i++) {
        fputs("set label ", script);
        write_quoted(script, lines[i]);
        fprintf(script, " at screen 0.5,%.3f center font ',11' tc rgb '#555555'\n",
                0.92 - 0.032 * i);
    }
}

/* gnuplot labels only powers of ten by itself, and a narrow range may hold none. */
static void write_latency_axis(FILE *script, const char *label, double lowest, double highest)
{
    static const int steps[] = {1, 2, 5};
    char text[UNITS_SIZE];
    int stride = highest / lowest > 1e4 ? 3 : 1;
    double bottom = 0, top = 0;

    fprintf(script, "set ylabel '%s'\nset logscale y\nset ytics (", label);
    for (int i = 0; top <= highest; i += stride) {
        int decade = i / 3 - 3;
        top = steps[i % 3] * pow(10, decade);
        bottom = top <= lowest || i == 0 ? top : bottom;
        snprintf(text, sizeof(text), "%.10g", top);
        fprintf(script, "%s'%s' %g", i ? "," : "", text, top);
    }
    fprintf(script, ")\nset yrange [%g:%g]\n", bottom, top);
}

static void write_value(FILE *script, const json_t *result, const char *key)
{
    if (json_is_number(json_object_get(result, key)))
        fprintf(script, " %.9g", field_number(result, key));
    else
        fputs(" ?", script);
}

/* Columns: x, then p50, p99, p99.9, calls a second, request Gb/s and reply Gb/s. Sizes go by rank,
 * which for a sweep is a logarithmic axis that has room for 0. */
static void write_results(FILE *script, enum mode mode, const json_t *results)
{
    static const char *const keys[] = {"p50_us",        "p99_us", "p999_us",
                                       "calls_per_sec", "gbps",   "reply_gbps"};

    fputs("$results << END\n", script);
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        fprintf(script, "%.9g",
                mode == MODE_LOAD ? field_number(result, "offered_per_sec") : (double)i);
        for (size_t key = 0; key < sizeof(keys) / sizeof(keys[0]); key++)
            write_value(script, result, keys[key]);
        fputc('\n', script);
    }
    fputs("END\n", script);
}

static void write_size_axis(FILE *script, const json_t *results)
{
    size_t count = json_array_size(results), stride = (count + MOST_LABELS - 1) / MOST_LABELS;
    char size[UNITS_SIZE];

    fprintf(script, "set xlabel 'Request size'\nset xrange [-0.3:%zu-0.7]\nset xtics (", count);
    for (size_t i = 0; i < count; i += stride)
        fprintf(script, "%s'%s' %zu", i ? "," : "",
                format_size(size, (uint64_t)field_number(json_array_get(results, i), "size")), i);
    fputs(")\n", script);
}

static void plot_percentiles(FILE *script, const char *label, const json_t *results)
{
    double lowest = INFINITY, highest = 0;

    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        if (field_number(result, "samples") > 0) {
            lowest = fmin(lowest, field_number(result, "p50_us"));
            highest = fmax(highest, field_number(result, "p999_us"));
        }
    }
    write_latency_axis(script, label, fmin(lowest, highest), highest);
    fputs("plot $results using 1:4 with linespoints lt 3 title 'p99.9', "
          "'' using 1:3 with linespoints lt 2 title 'p99', "
          "'' using 1:2 with linespoints lt 1 title 'median'\n",
          script);
}

static void plot_sweep(FILE *script, enum mode mode, const json_t *results)
{
    static const char *const titles[] = {
        [MODE_LAT] = "Round trip by size",
        [MODE_RATE] = "Call rate by size",
        [MODE_BW] = "Bandwidth by size",
        [MODE_LOAD] = "Latency under load",
    };

    write_heading(script, titles[mode], mode, json_array_get(results, 0));
    write_results(script, mode, results);
    if (mode == MODE_LOAD) {
        fputs("set xlabel 'Calls offered a second'\nset format x '%.1s%c'\nset xrange [0:*]\n",
              script);
        plot_percentiles(script, "Due to done (µs)", results);
        return;
    }
    write_size_axis(script, results);
    if (mode == MODE_LAT)
        plot_percentiles(script, "Round trip (µs)", results);
    else if (mode == MODE_RATE)
        fputs("set ylabel 'Calls a second'\nset format y '%.1s%c'\nset yrange [0:*]\n"
              "plot $results using 1:5 with linespoints lt 1 notitle\n",
              script);
    else
        fputs("set ylabel 'Payload (Gb/s)'\nset yrange [0:*]\n"
              "plot $results using 1:6 with linespoints lt 1 title 'requests', "
              "'' using 1:7 with linespoints lt 2 title 'replies'\n",
              script);
}

static double quantile_us(const struct histogram *latency, double fraction)
{
    return 1e6 * ns_to_seconds(histogram_quantile(latency, fraction));
}

/* x counts the nines of the percentile, so that the tail has room. */
static void plot_distribution(FILE *script, enum mode mode, const json_t *result,
                              const struct histogram *latency)
{
    double nines = fmax(1, log10((double)histogram_total(latency)));
    char title[128], size[UNITS_SIZE], rate[UNITS_SIZE], gbps[UNITS_SIZE];

    snprintf(title, sizeof(title), "Latency of %s calls, at %s calls/s and %s Gb/s",
             format_size(size, (uint64_t)field_number(result, "size")),
             format_count(rate, field_number(result, "calls_per_sec")),
             format_figure(gbps, field_number(result, "gbps")));
    write_heading(script, title, mode, result);
    fputs("$latency << END\n", script);
    for (int i = 0; i <= 200; i++) {
        double x = nines * i / 200;
        fprintf(script, "%g %g\n", x, quantile_us(latency, i == 200 ? 1 : 1 - pow(10, -x)));
    }
    fprintf(script,
            "END\nset xlabel 'Percentile'\nset xrange [0:%g]\n"
            "set xtics ('min' 0,'50' 0.301,'90' 1,'99' 2,'99.9' 3,'99.99' 4,'99.999' 5,"
            "'99.9999' 6,'99.99999' 7)\n",
            nines);
    write_latency_axis(script, mode == MODE_LOAD ? "Due to done (µs)" : "Round trip (µs)",
                       quantile_us(latency, 0), quantile_us(latency, 1));
    fputs("plot $latency using 1:2 with lines lt 1 notitle\n", script);
}

static void plot_flows(FILE *script, const json_t *result)
{
    const json_t *flows = json_object_get(result, "flows");
    size_t count = json_array_size(flows);
    char title[160], total[UNITS_SIZE], probe[UNITS_SIZE];
    double largest = 0;

    snprintf(title, sizeof(title), "Incast: %s Gb/s in all, fairness %.3f, small call p99 %s µs",
             format_figure(total, field_number(result, "total_gbps")),
             field_number(result, "fairness"),
             format_figure(probe, field_number(result, "probe_p99_us")));
    write_heading(script, title, MODE_INCAST, result);
    fputs("$flows << END\n", script);
    for (size_t i = 0; i < count; i++) {
        double gbps = field_number(json_array_get(flows, i), "gbps");
        largest = fmax(largest, gbps);
        fprintf(script, "%zu %.9g\n", i + 1, gbps);
    }
    fprintf(script,
            "END\nset xlabel 'Flow'\nset ylabel 'Goodput (Gb/s)'\nset xrange [0.4:%zu.6]\n"
            "set xtics %zu\nset yrange [0:%g]\nset grid noxtics\nset boxwidth 0.8\n"
            "plot $flows using 1:2 with boxes fill solid noborder lt 1 notitle, "
            "%.9g with lines lt 2 title 'equal share'\n",
            count, count / 20 + 1, largest > 0 ? 1.2 * largest : 1,
            field_number(result, "total_gbps") / fmax(1, (double)count));
}

void plot_write_script(FILE *script, enum mode mode, const json_t *results,
                       const struct histogram *latency)
{
    fputs(preamble, script);
    if (mode == MODE_INCAST)
        plot_flows(script, json_array_get(results, 0));
    else if (json_array_size(results) > 1)
        plot_sweep(script, mode, results);
    else
        plot_distribution(script, mode, json_array_get(results, 0), latency);
}
