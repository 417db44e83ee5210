#include "host/plan.h"

#include "base/error.h"
#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A desired value that was merged in, kept to see whether a later one undid it. */
struct request {
    struct list link;
    struct step *step;
    const char *origin;
    char value[];
};

void plan_init(struct plan *plan)
{
    list_init(&plan->steps);
    list_init(&plan->requests);
    plan->error = 0;
}

void plan_destroy(struct plan *plan)
{
    list_for_each (node, &plan->steps)
        free(step_of(node));
    list_for_each (node, &plan->requests)
        free(container_of(node, struct request, link));
    plan_init(plan);
}

struct step *plan_find(const struct plan *plan, const struct setting *setting, const char *target)
{
    list_for_each (node, &plan->steps)
        if (step_of(node)->setting == setting && !strcmp(step_of(node)->target, target))
            return step_of(node);
    return NULL;
}

unsigned plan_count(const struct plan *plan, enum step_status status)
{
    unsigned count = 0;
    list_for_each (node, &plan->steps)
        count += step_of(node)->status == status;
    return count;
}

void step_note(struct step *step, const char *format, ...)
{
    char note[NOTE_SIZE]; /* an argument may be the old note */
    va_list args;
    va_start(args, format);
    vsnprintf(note, sizeof(note), format, args);
    va_end(args);
    memcpy(step->note, note, sizeof(note));
}

static void record_error(struct step *step, int error)
{
    step->status = error == -EOPNOTSUPP ? STEP_UNSUPPORTED : STEP_FAILED;
    step->missing = error == -ENOPKG;
    step_note(step, "%s%s", verve_errmsg(),
              error == -EACCES || error == -EPERM ? "; run as root" : "");
}

static bool has_error(const struct step *step)
{
    return step->status == STEP_UNSUPPORTED || step->status == STEP_FAILED;
}

static int read_step(struct step *step)
{
    int error = step->setting->read(step->setting, step->target, step->current);
    if (error)
        *step->current = '\0';
    return error;
}

static bool is_satisfied(const struct step *step)
{
    if (step->at_most)
        return strtoul(step->current, NULL, 10) <= strtoul(step->wanted, NULL, 10);
    if (step->setting->satisfies)
        return step->setting->satisfies(step->current, step->wanted);
    return !strcmp(step->current, step->wanted);
}

static struct step *add_step(struct plan *plan, const struct desired *desired)
{
    struct step *step = calloc(1, sizeof(*step));
    if (!step)
        return NULL;
    step->setting = desired->setting;
    snprintf(step->target, sizeof(step->target), "%s", desired->target);
    if (desired->setting->scope != SCOPE_HOST)
        snprintf(step->device, sizeof(step->device), "%s", desired->device);
    int error = desired->error ? desired->error : read_step(step);
    if (error)
        record_error(step, error);
    memcpy(step->previous, step->current, VALUE_SIZE);
    memcpy(step->wanted, step->current, VALUE_SIZE);
    list_append(&plan->steps, &step->link);
    return step;
}

static void merge(const struct setting *setting, char *wanted, const char *request, bool first)
{
    if (setting->merge)
        setting->merge(wanted, request, first);
    else
        value_set(wanted, "%s", request);
}

static bool add_request(struct plan *plan, struct step *step, const struct desired *desired,
                        bool first)
{
    size_t size = strlen(desired->value) + 1;
    struct request *request = malloc(sizeof(*request) + size);
    if (!request)
        return false;
    request->step = step;
    request->origin = desired->origin;
    memcpy(request->value, desired->value, size);
    list_append(&plan->requests, &request->link);
    merge(step->setting, step->wanted, desired->value, first);
    return true;
}

struct step *plan_add(struct plan *plan, const struct desired *desired)
{
    struct step *known = plan_find(plan, desired->setting, desired->target);
    struct step *step = known ? known : add_step(plan, desired);
    if (step && desired->exact)
        value_set(step->wanted, "%s", desired->value);
    else if (!step || !add_request(plan, step, desired, !known))
        plan->error = -ENOMEM;
    return step;
}

static int check_requests(const struct plan *plan)
{
    list_for_each (node, &plan->requests) {
        const struct request *request = container_of(node, struct request, link);
        const struct step *step = request->step;
        char again[VALUE_SIZE];
        memcpy(again, step->wanted, VALUE_SIZE);
        merge(step->setting, again, request->value, false);
        if (step->status != STEP_UNSUPPORTED && strcmp(again, step->wanted) != 0)
            return fail(-EINVAL,
                        "%s wants %s '%s' on %s, but another profile wants '%s'; make them agree, "
                        "or choose one with --profile",
                        request->origin, step->setting->name, again, step->target, step->wanted);
    }
    return 0;
}

/* Where PFC cannot take over, global pause is all that keeps the link from dropping. */
static void keep_pause(const struct plan *plan, const struct step *pfc)
{
    struct step *pause = plan_find(plan, &setting_pause, pfc->target);
    if (!pause || strcmp(pause->wanted, "off") != 0)
        return;
    if (pause->status == STEP_CHANGED) {
        if (setting_pause.write(&setting_pause, pause->target, pause->previous) || read_step(pause))
            return;
    } else if (pause->status != STEP_DIFFERS) {
        return;
    }
    pause->status = STEP_UNSUPPORTED;
    step_note(pause, "left as it was, since PFC cannot take its place");
}

static void apply_dependencies(const struct plan *plan)
{
    list_for_each (node, &plan->steps) {
        struct step *step = step_of(node);
        if (step->setting == &setting_pfc && has_error(step) && strcmp(step->wanted, "off") != 0 &&
            strcmp(step->current, step->wanted) != 0)
            keep_pause(plan, step);
        if (step->required && step->status == STEP_UNSUPPORTED) {
            step->status = STEP_FAILED;
            step_note(step, "lossless needs PFC, but %s; use roce_mode = lossy", step->note);
        }
    }
}

int plan_finish(struct plan *plan)
{
    if (plan->error)
        return fail(plan->error, "out of memory for the plan");
    list_for_each (node, &plan->steps)
        if (!has_error(step_of(node)))
            step_of(node)->status = is_satisfied(step_of(node)) ? STEP_OK : STEP_DIFFERS;
    int error = check_requests(plan);
    if (!error)
        apply_dependencies(plan);
    return error;
}

void plan_excuse_missing(struct plan *plan)
{
    list_for_each (node, &plan->steps) {
        if (step_of(node)->missing)
            step_of(node)->status = STEP_UNSUPPORTED;
        step_of(node)->missing = false;
    }
}

static bool goes_first(const struct step *step)
{
    return step->setting->exclusive && !strcmp(step->wanted, "off");
}

static bool pfc_is_in_the_way(const struct plan *plan, const struct step *step)
{
    const struct step *pfc = plan_find(plan, &setting_pfc, step->target);
    return step->setting == &setting_pause && !goes_first(step) && pfc &&
           pfc->status == STEP_FAILED && strcmp(pfc->current, "off") != 0;
}

static void write_step(const struct plan *plan, struct step *step)
{
    const struct setting *setting = step->setting;
    if (has_error(step))
        return;
    int error = setting->exclusive || setting->inherited ? read_step(step) : 0;
    if (!error && !is_satisfied(step) && pfc_is_in_the_way(plan, step))
        error = fail(-EBUSY, "PFC is still on, and the two exclude each other");
    if (!error && !is_satisfied(step)) {
        log_debug("%s: %s goes from '%s' to '%s'", step->target, setting->name, step->current,
                  step->wanted);
        error = setting->write(setting, step->target, step->wanted);
        step->status = STEP_CHANGED;
    }
    if (error) {
        record_error(step, error);
        read_step(step);
    }
}

/* Also the steps that were not written: one write can undo another. */
static void verify_step(struct step *step)
{
    if (has_error(step))
        return;
    int error = read_step(step);
    if (error) {
        record_error(step, error == -EOPNOTSUPP ? -EIO : error);
    } else if (!is_satisfied(step)) {
        step->status = STEP_FAILED;
        step_note(step, "it reads back as '%s'; the device or another program overruled it",
                  step->current);
    } else if (step->status == STEP_DIFFERS) {
        step->status = STEP_CHANGED;
    }
}

void plan_execute(struct plan *plan)
{
    if (!plan_count(plan, STEP_DIFFERS))
        return;
    list_for_each (node, &plan->steps)
        if (goes_first(step_of(node)))
            write_step(plan, step_of(node));
    list_for_each (node, &plan->steps)
        if (!goes_first(step_of(node)))
            write_step(plan, step_of(node));
    list_for_each (node, &plan->steps)
        verify_step(step_of(node));
    apply_dependencies(plan);
}
