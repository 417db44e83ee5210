#include "common/metrics.h"

#include "common/app.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    const char *path, *verdict, *verdict_help;
    FILE *stream; /* into `text`; NULL before metrics_begin and after metrics_end */
    char *text;
    size_t len;
    const char *name, *type, *help; /* of the family; `type` is NULL once that has been printed */
} metrics;

static void end_as_failed(void)
{
    metrics_end(APP_FAILED);
}

void metrics_begin(const char *path, bool json, const char *verdict, const char *help)
{
    metrics.path = path;
    metrics.verdict = verdict;
    metrics.verdict_help = help;
    if (json && metrics_on_stdout())
        app_usage_error("--json and --prometheus - both print; give --prometheus a file");
    metrics.stream = open_memstream(&metrics.text, &metrics.len);
    if (!metrics.stream || atexit(end_as_failed))
        exit(app_error(APP_FAILED, "out of memory for the metrics"));
}

bool metrics_on_stdout(void)
{
    return metrics.path && strcmp(metrics.path, "-") == 0;
}

void metrics_family(const char *name, const char *type, const char *help)
{
    metrics.name = name;
    metrics.type = type;
    metrics.help = help;
}

/* One byte that is not UTF-8 would have the whole file refused, so others than ASCII go as %XX. */
static void print_label_value(const char *value)
{
    for (const unsigned char *at = (const unsigned char *)value; at && *at; at++) {
        if (*at < ' ' || *at > '~')
            fprintf(metrics.stream, "%%%02X", *at);
        else
            fprintf(metrics.stream, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    }
}

void metrics_sample(const char *const labels[], double value)
{
    FILE *stream = metrics.stream;
    if (!stream)
        return;
    if (metrics.type)
        fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", metrics.name, metrics.help, metrics.name,
                metrics.type);
    metrics.type = NULL;
    fputs(metrics.name, stream);
    for (size_t i = 0; labels[i]; i += 2) {
        fprintf(stream, "%c%s=\"", i ? ',' : '{', labels[i]);
        print_label_value(labels[i + 1]);
        fputc('"', stream);
    }
    fprintf(stream, "%s %.17g\n", labels[0] ? "}" : "", value);
}

/* These return false with errno set. */

static bool write_and_close(FILE *file)
{
    if (!file)
        return false;
    bool written = fwrite(metrics.text, 1, metrics.len, file) == metrics.len;
    return fclose(file) == 0 && written;
}

/* The collector reads only *.prom, so it passes over the temporary file. */
static bool write_file(void)
{
    struct stat old;
    if (lstat(metrics.path, &old) == 0 && !S_ISREG(old.st_mode))
        return write_and_close(fopen(metrics.path, "we"));
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", metrics.path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return false;
    bool readable = fchmod(fd, 0644) == 0;
    if (write_and_close(fdopen(fd, "w")) && readable && rename(temporary, metrics.path) == 0)
        return true;
    int error = errno;
    unlink(temporary);
    errno = error;
    return false;
}

int metrics_end(int status)
{
    if (!metrics.stream)
        return status;
    metrics_family(metrics.verdict, "gauge", metrics.verdict_help);
    metrics_sample((const char *[]){NULL}, status == APP_OK);
    bool written = fclose(metrics.stream) == 0;
    metrics.stream = NULL;
    if (written && metrics_on_stdout())
        fwrite(metrics.text, 1, metrics.len, stdout);
    else if (!written || !write_file())
        status = app_error(APP_FAILED, "cannot write %s: %s", metrics.path, strerror(errno));
    free(metrics.text);
    return status;
}
