/* Prometheus text, as node_exporter's textfile collector reads it. A process writes one file. */
#ifndef VERVE_APPS_COMMON_METRICS_H
#define VERVE_APPS_COMMON_METRICS_H

#include <stdbool.h>

/* `path` is a file, or "-" for standard output. `verdict` names a gauge that ends the text. If the
 * process exits before metrics_end, the file gets that gauge as 0, so that it never keeps an
 * earlier run's good news. Exits with a usage error if `json` would share standard output. */
void metrics_begin(const char *path, bool json, const char *verdict, const char *help);

/* Whether the text takes the place of the usual output. */
bool metrics_on_stdout(void);

/* `type` is "gauge" or "counter". The strings must outlast the family's samples. */
void metrics_family(const char *name, const char *type, const char *help);

/* `labels` is names and values in turn, then NULL. A value may hold any bytes, or be NULL. */
void metrics_sample(const char *const labels[], double value);

/* Replaces the file atomically, with the verdict 1 if `status` is APP_OK. Returns `status`, or
 * APP_FAILED if it could not. Without metrics_begin, it only returns `status`. */
int metrics_end(int status);

#endif
