/* The commands of verve-roce. Each returns its exit status. */
#ifndef VERVE_APPS_ROCE_ROCE_H
#define VERVE_APPS_ROCE_ROCE_H

#include "common/app.h"
#include "host/desired_state.h"

#include <jansson.h>

/* Each parses the arguments, of which the first operand is the command's name. */
int run_host_command(int argc, char **argv);
int run_switch_command(int argc, char **argv);
int run_doroce(int argc, char **argv);

/* flags.c */

extern const char roce_usage[];

/* The names from flags such as -d a,b -d c. They point into argv, which is cut up for it. */
#define NAMES_MAX 512
struct names {
    char *items[NAMES_MAX];
    size_t count;
};
void names_add(struct names *names, const char *flag, const char *list);

/* switch_ports.c. Bad text is a usage error. */

struct switch_plan;
void parse_ports(const char *list, struct switch_plan *plan);
uint32_t parse_line_rate(const char *flag, const char *text);
double parse_cable_length(const char *flag, const char *text);

/* choose.c */

/* Calls `visit` for --profile, or else for the top of the file and each of its profiles, with the
 * environment and the flags laid over them. Stops at the first non-zero result. */
typedef int layer_visitor(const struct settings *settings, const char *origin, void *arg);
int each_layer(const struct app_args *args, layer_visitor *visit, void *arg);

/* Adds port settings for each RoCE port of the devices, or with none given of every device. */
int choose_devices(struct list *ports, const struct names *devices, const struct settings *settings,
                   const char *origin);

/* The ports that the flags name, or else those that the configuration names, with their profiles'
 * settings. -ENOENT if nothing is named. */
int choose_port_settings(struct list *ports, const struct app_args *args,
                         const struct names *devices, bool all);

/* settings_check_class for each port. */
int check_classes(const struct list *ports);

/* For a file with its keys in a section, such as [verve], that was not meant as a profile. */
void warn_of_default_class(const struct list *ports, const struct app_args *args);

/* report.c */

/* Prints the steps, as a table or as JSON. */
int report_plan(const struct plan *plan, bool json);

/* Adds a sample for each step to common/metrics.h. */
void report_metrics(const struct plan *plan);

/* Warns of each step that will disturb traffic. */
void report_disruptions(const struct plan *plan);

/* Consumes `value`, which is NULL if memory failed. */
int report_json(json_t *value);

/* Prints verve_errmsg(), and returns the exit status for a failure to choose or to plan. */
int report_refusal(int error);

/* host_commands.c */

/* Saves what `plan` replaces, carries it out and reports it. The caller holds the lock. */
int apply_plan(struct plan *plan, bool json);

#endif
