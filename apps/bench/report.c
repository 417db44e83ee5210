#include "report.h"

#include <stdlib.h>
#include <string.h>

#include "common/app.h"
#include "plot.h"
#include "table.h"

#define JSON_STYLE (JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7))

static void print_cell(FILE *out, const char *text)
{
    if (!strpbrk(text, ",\"\r\n")) {
        fputs(text, out);
        return;
    }
    fputc('"', out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fputc('"', out);
}

void csv_print(FILE *out, json_t *result, bool with_header)
{
    const char *key, *separator = "";
    json_t *value;

    if (with_header) {
        json_object_foreach(result, key, value)
        {
            fprintf(out, "%s%s", separator, key);
            separator = ",";
        }
        fputc('\n', out);
    }
    separator = "";
    json_object_foreach(result, key, value)
    {
        char *dumped =
            json_is_string(value) || json_is_null(value) ? NULL : json_dumps(value, JSON_STYLE);
        const char *text = dumped ? dumped : json_string_value(value);
        fputs(separator, out);
        print_cell(out, text ? text : "");
        free(dumped);
        separator = ",";
    }
    fputc('\n', out);
}

int report_add(struct report *report, json_t *result)
{
    bool first = !report->results;

    if (first)
        report->results = json_array();
    if (json_array_append(report->results, result))
        return app_error(APP_FAILED, "out of memory");
    switch (report->options->format) {
    case FORMAT_JSON:
        json_dumpf(result, stdout, JSON_STYLE);
        putchar('\n');
        break;
    case FORMAT_CSV:
        csv_print(stdout, result, first);
        break;
    case FORMAT_TABLE:
        if (first)
            table_print_heading(stdout, report->options->mode, result);
        table_print_row(stdout, report->options->mode, result);
        break;
    }
    /* app_finish reports it. */
    return fflush(stdout) == 0 ? APP_OK : APP_FAILED;
}

int report_finish(struct report *report)
{
    const struct options *options = report->options;
    size_t count = json_array_size(report->results);
    int status = APP_OK;

    if (count && options->format == FORMAT_TABLE)
        table_print_ending(stdout, options->mode, json_array_get(report->results, count - 1),
                           &report->latency);
    fflush(stdout);
    if (count && options->plot)
        status = plot_draw(options->plot, options->mode, report->results, &report->latency);
    json_decref(report->results);
    report->results = NULL;
    return status;
}
