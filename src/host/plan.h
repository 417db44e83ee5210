/* What the host has against what it should have, and the way from one to the other. */
#ifndef VERVE_HOST_PLAN_H
#define VERVE_HOST_PLAN_H

#include "base/list.h"
#include "config/nic_request.h"
#include "host/setting.h"

#define NOTE_SIZE 320

enum step_status {
    STEP_OK,
    STEP_DIFFERS,
    STEP_CHANGED,
    STEP_UNSUPPORTED,
    STEP_FAILED,
};

struct step {
    struct list link;
    const struct setting *setting;
    char target[TARGET_SIZE];
    char device[DEVICE_NAME_SIZE]; /* empty for SCOPE_HOST */
    char current[VALUE_SIZE];      /* as last read; empty if it could not be */
    char previous[VALUE_SIZE];     /* as first read */
    char wanted[VALUE_SIZE];
    enum step_status status;
    bool required; /* unsupported is a failure */
    bool at_most;  /* a smaller number than `wanted` will do */
    bool missing;  /* failed for want of a tool or a kernel feature */
    char note[NOTE_SIZE];
};

/* One profile's request. Several may meet in one step. */
struct desired {
    const struct setting *setting;
    const char *target, *device;
    const char *value;
    const char *origin; /* the profile, for messages; must outlive the plan */
    bool exact;         /* `value` is not a request to merge in, but the whole of what is wanted */
    int error;          /* an error, with its sentence set, that stands in for reading */
};

struct plan {
    struct list steps;
    struct list requests;
    int error; /* the first -ENOMEM, which plan_finish returns */
};

#define step_of(node) container_of(node, struct step, link)

void plan_init(struct plan *plan);
void plan_destroy(struct plan *plan);

/* Reads the setting if it is new to the plan. Returns its step, or NULL if memory fails. */
struct step *plan_add(struct plan *plan, const struct desired *desired);

/* After the last plan_add. -EINVAL if two profiles cannot both have their way. */
int plan_finish(struct plan *plan);

struct step *plan_find(const struct plan *plan, const struct setting *setting, const char *target);
unsigned plan_count(const struct plan *plan, enum step_status status);

/* Counts the steps that are `missing` as unsupported. */
void plan_excuse_missing(struct plan *plan);

/* Writes what differs, then reads everything back. A step that fails does not stop the others. */
void plan_execute(struct plan *plan);

PRINTF_LIKE(2, 3) void step_note(struct step *step, const char *format, ...);

#endif
