#include "base/log.h"
#include "common/metrics.h"
#include "roce.h"

#include <errno.h>
#include <string.h>

/* A longer value, such as an unusual DSCP map, pushes only its own row out of line. */
#define VALUE_WIDTH_MAX 24

static const char *const status_names[] = {
    [STEP_OK] = "ok",           [STEP_DIFFERS] = "differs",
    [STEP_CHANGED] = "changed", [STEP_UNSUPPORTED] = "unsupported",
    [STEP_FAILED] = "failed",
};

int report_refusal(int error)
{
    bool misuse = error == -EINVAL || error == -ENODEV || error == -ENOENT;
    return app_error(misuse ? APP_BAD_USAGE : APP_FAILED, "%s", verve_errmsg());
}

int report_json(json_t *value)
{
    if (!value)
        return app_error(APP_FAILED, "out of memory for the JSON");
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
    return APP_OK;
}

static const char *disruption_of(const struct step *step)
{
    return step->status == STEP_DIFFERS ? step->setting->disruption : NULL;
}

void report_disruptions(const struct plan *plan)
{
    list_for_each (node, &plan->steps) {
        const struct step *step = step_of(node);
        if (disruption_of(step))
            log_warning("changing %s on %s %s", step->setting->name, step->target,
                        disruption_of(step));
    }
}

/* Names and the tools' messages need not be UTF-8. */
static json_t *text_or_null(const char *text)
{
    json_t *value = text && *text ? json_string(text) : json_null();
    if (value)
        return value;
    char plain[VALUE_SIZE];
    snprintf(plain, sizeof(plain), "%s", text);
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at > '~')
            *at = '?';
    return json_string(plain);
}

static json_t *step_json(const struct step *step)
{
    return json_pack("{ss so so so so so ss so so}", "setting", step->setting->name, "target",
                     text_or_null(step->target), "device", text_or_null(step->device), "previous",
                     text_or_null(step->previous), "current", text_or_null(step->current), "wanted",
                     text_or_null(step->wanted), "status", status_names[step->status], "note",
                     text_or_null(step->note), "warning", text_or_null(disruption_of(step)));
}

static json_t *plan_json(const struct plan *plan)
{
    json_t *steps = json_array();
    list_for_each (node, &plan->steps) {
        if (json_array_append_new(steps, step_json(step_of(node)))) {
            json_decref(steps);
            return NULL;
        }
    }
    return json_pack("{so}", "steps", steps);
}

static void widen(int *width, const char *text, int limit)
{
    int len = (int)strlen(text);
    if (len > *width && len <= limit)
        *width = len;
}

static void print_table(const struct plan *plan)
{
    int target = sizeof("TARGET") - 1;
    int name = sizeof("SETTING") - 1;
    int found = sizeof("FOUND") - 1;
    int wanted = sizeof("WANTED") - 1;
    list_for_each (node, &plan->steps) {
        widen(&target, step_of(node)->target, TARGET_SIZE);
        widen(&name, step_of(node)->setting->name, TARGET_SIZE);
        widen(&found, step_of(node)->previous, VALUE_WIDTH_MAX);
        widen(&wanted, step_of(node)->wanted, VALUE_WIDTH_MAX);
    }
    printf("%-*s  %-*s  %-*s  %-*s  STATUS\n", target, "TARGET", name, "SETTING", found, "FOUND",
           wanted, "WANTED");
    list_for_each (node, &plan->steps) {
        const struct step *step = step_of(node);
        printf("%-*s  %-*s  %-*s  %-*s  %s%s%s\n", target, step->target, name, step->setting->name,
               found, *step->previous ? step->previous : "-", wanted, step->wanted,
               status_names[step->status], *step->note ? ": " : "", step->note);
    }
}

int report_plan(const struct plan *plan, bool json)
{
    int status = json ? report_json(plan_json(plan)) : APP_OK;
    if (!json && !metrics_on_stdout() && !list_empty(&plan->steps))
        print_table(plan);
    unsigned failed = plan_count(plan, STEP_FAILED);
    return failed ? app_error(APP_FAILED, "%u %s failed", failed, failed == 1 ? "step" : "steps")
                  : status;
}

static void add_samples(const struct plan *plan, bool unsupported)
{
    list_for_each (node, &plan->steps) {
        const struct step *step = step_of(node);
        const char *labels[] = {"device",  step->device,        "target", step->target,
                                "setting", step->setting->name, NULL};
        if ((step->status == STEP_UNSUPPORTED) == unsupported)
            metrics_sample(labels, unsupported || step->status == STEP_OK);
    }
}

void report_metrics(const struct plan *plan)
{
    metrics_family("verve_roce_setting_ok", "gauge", "Whether the setting has the wanted value.");
    add_samples(plan, false);
    metrics_family("verve_roce_setting_unsupported", "gauge",
                   "Present for each wanted setting that the device lacks.");
    add_samples(plan, true);
}
