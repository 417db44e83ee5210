#include "host/state.h"

#include "base/error.h"
#include "base/log.h"
#include "host/files.h"
#include "host/ports.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

/* Its strings are the state's. */
struct entry {
    const struct setting *setting;
    const char *device, *value;
    char target[TARGET_SIZE]; /* an interface under its present name; the hardware's if `gone` */
    bool gone;                /* a NIC, which may come back */
    bool deleted;             /* a virtual interface, and its setting with it */
};

int state_lock(bool writing)
{
    if (writing && directory_make(AT(STATE_DIRECTORY), 0700))
        return fail(-EACCES, "%s; run as root", verve_errmsg());
    /* The tools inherit it, so one that outlives a killed run holds off the next until it ends. */
    int fd = open(AT(STATE_DIRECTORY), O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return writing ? fail_errno("cannot open " STATE_DIRECTORY " (run as root)") : 0;
    if (!flock(fd, LOCK_EX | LOCK_NB))
        return 0;
    log_info("waiting for another verve-roce to finish");
    return flock(fd, LOCK_EX) ? fail_errno("cannot lock " STATE_DIRECTORY) : 0;
}

/* An interface may have been renamed, and its old name given to another NIC. */
static void follow_hardware(struct entry *entry, const char *hardware)
{
    char id[HARDWARE_ID_SIZE];
    entry->deleted =
        !*hardware && entry->setting->scope == SCOPE_LINK && !netdev_exists(entry->target);
    if (!*hardware || !strcmp(netdev_hardware_id(entry->target, id), hardware))
        return;
    entry->gone = !netdev_with_hardware_id(hardware, entry->target);
    if (entry->gone)
        snprintf(entry->target, sizeof(entry->target), "%s", hardware);
}

static bool parse_entry(json_t *object, struct entry *entry)
{
    const char *name;
    const char *target;
    const char *hardware = "";
    *entry = (struct entry){0};
    if (json_unpack(object, "{ss ss ss ss s?s}", "setting", &name, "target", &target, "device",
                    &entry->device, "value", &entry->value, "hardware", &hardware))
        return false;
    entry->setting = setting_named(name);
    if (!entry->setting || !is_plain_name(target) || strlen(entry->value) >= VALUE_SIZE ||
        strlen(target) >= (entry->setting->scope == SCOPE_LINK ? IFNAMSIZ : TARGET_SIZE))
        return false;
    snprintf(entry->target, sizeof(entry->target), "%s", target);
    follow_hardware(entry, hardware);
    return true;
}

/* For a state that has been loaded, and so checked. */
static bool entry_at(const struct state *state, size_t index, struct entry *entry)
{
    return parse_entry(json_array_get(state->saved, index), entry);
}

int state_load(struct state *state)
{
    state->saved = NULL;
    int error = stored_list_read(AT(STATE_FILE), "saved", &state->saved);
    if (error == -ENOENT) {
        state->saved = json_array();
        return state->saved ? 0 : fail(-ENOMEM, "out of memory for the saved state");
    }
    struct entry entry;
    for (size_t i = 0; !error && i < json_array_size(state->saved); i++)
        if (!entry_at(state, i, &entry))
            error = fail(-EINVAL, "entry %zu of " STATE_FILE " is not valid; repair or remove it",
                         i + 1);
    return error;
}

void state_destroy(struct state *state)
{
    json_decref(state->saved);
    state->saved = NULL;
}

static int store(const struct state *state)
{
    if (!json_array_size(state->saved))
        return file_remove(AT(STATE_FILE));
    return stored_list_write(AT(STATE_FILE), "saved", state->saved);
}

static bool is_saved(const struct state *state, const struct step *step)
{
    struct entry entry;
    for (size_t i = 0; entry_at(state, i, &entry); i++)
        if (entry.setting == step->setting && !strcmp(entry.target, step->target))
            return true;
    return false;
}

/* On mlx5 a change of PFC also clears global pause. A bond overwrites its members' MTUs. */
static bool is_at_risk(const struct plan *plan, const struct step *step)
{
    char bond[IFNAMSIZ];
    const struct step *cause = NULL;
    if (step->setting == &setting_pause)
        cause = plan_find(plan, &setting_pfc, step->target);
    else if (step->setting == &setting_mtu)
        cause = plan_find(plan, &setting_mtu, netdev_bond_or_self(step->target, bond));
    return step->status == STEP_DIFFERS ||
           (step->status == STEP_OK && cause && cause->status == STEP_DIFFERS);
}

int state_remember(struct state *state, const struct plan *plan)
{
    size_t before = json_array_size(state->saved);
    list_for_each (node, &plan->steps) {
        const struct step *step = step_of(node);
        char id[HARDWARE_ID_SIZE];
        if (!is_at_risk(plan, step) || is_saved(state, step))
            continue;
        bool physical = step->setting->scope == SCOPE_LINK && *netdev_hardware_id(step->target, id);
        json_t *object = json_pack("{ss ss ss ss* ss}", "setting", step->setting->name, "target",
                                   step->target, "device", step->device, "hardware",
                                   physical ? id : NULL, "value", step->current);
        if (json_array_append_new(state->saved, object))
            return fail(-ENOMEM, "cannot save %s of %s: out of memory, or a name is not UTF-8",
                        step->setting->name, step->target);
    }
    return json_array_size(state->saved) == before ? 0 : store(state);
}

static void plan_entry(const struct entry *entry, struct plan *plan)
{
    if (entry->deleted || plan_find(plan, entry->setting, entry->target))
        return;
    struct desired desired = {entry->setting, entry->target, entry->device, entry->value,
                              .exact = true};
    if (entry->gone)
        desired.error = fail(-ENODEV, "the NIC is not there; its value stays saved");
    plan_add(plan, &desired);
}

void state_plan_restore(const struct state *state, struct plan *plan,
                        bool (*chosen)(const char *device, const void *arg), const void *arg)
{
    struct entry entry;
    bool others_remain = false;
    for (size_t i = 0; entry_at(state, i, &entry); i++)
        others_remain |= *entry.device && !entry.deleted && !chosen(entry.device, arg);

    /* Several runs may have saved the MTUs of a stack in any order. */
    for (int order = 0; order <= NETDEV_HEIGHT_MAX; order++)
        for (size_t i = 0; entry_at(state, i, &entry); i++)
            if (order == (entry.setting == &setting_mtu ? netdev_mtu_order(entry.target) : 0) &&
                (*entry.device ? chosen(entry.device, arg) : !others_remain))
                plan_entry(&entry, plan);
}

static bool is_back(const struct step *step)
{
    return step->status == STEP_OK || step->status == STEP_CHANGED;
}

int state_forget(struct state *state, const struct plan *plan)
{
    for (size_t i = json_array_size(state->saved); i--;) {
        struct entry entry;
        if (!entry_at(state, i, &entry))
            continue;
        const struct step *step = plan_find(plan, entry.setting, entry.target);
        const struct step *pfc = plan_find(plan, &setting_pfc, entry.target);
        bool still_at_risk = entry.setting == &setting_pause && pfc && !is_back(pfc);
        if (entry.deleted || (step && is_back(step) && !still_at_risk))
            json_array_remove(state->saved, i);
    }
    return store(state);
}
