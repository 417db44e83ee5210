#include "host/conflicts.h"

#include "base/log.h"
#include "host/dcb.h"
#include "host/doroce_files.h"
#include "host/files.h"

#include <ctype.h>
#include <string.h>

static int is_lldpad(const char *pid, void *arg)
{
    (void)arg;
    char name[32];
    return isdigit((unsigned char)*pid) &&
           !attribute_read(AT("/proc/%s/comm", pid), name, sizeof(name)) && !strcmp(name, "lldpad");
}

static void warn_of_global_class(const struct port_settings *entry, const struct plan *plan)
{
    char target[TARGET_SIZE];
    char value[VALUE_SIZE];
    unsigned long forced;
    snprintf(target, sizeof(target), "%s:%d", entry->port.device, entry->port.number);
    const struct step *step = plan_find(plan, &setting_global_tclass, target);
    if (step)
        value_set(value, "%s", step->wanted);
    else if (setting_global_tclass.read(&setting_global_tclass, target, value))
        return;
    if (!value_to_number(value, &forced) && forced >> 2 != entry->settings.session.tos >> 2)
        log_warning("the global traffic class %lu of %s overrides tos %u of %s; see force_tclass",
                    forced, target, entry->settings.session.tos, entry->origin);
}

static void warn_of_step(const struct step *step)
{
    if (step->setting == &setting_pfc && step->status == STEP_UNSUPPORTED &&
        strcmp(step->wanted, "off") != 0)
        log_warning("%s has no PFC, so RoCE is lossy there", step->target);
    if (step->setting == &setting_pfc && *step->current && dcb_firmware_in_charge(step->target))
        log_warning(
            "DCBX on %s is in the firmware's hands, which may refuse or undo PFC and trust; "
            "`dcb dcbx set dev %s host ieee` takes it back",
            step->target, step->target);
    if (step->setting == &setting_rttcc && step->status == STEP_DIFFERS)
        log_warning("rttcc must be the same on both ports of the card that has %s", step->target);
}

void conflicts_warn(const struct list *ports, const struct plan *plan)
{
    list_for_each (node, ports) {
        const struct port_settings *entry = port_settings_of(node);
        warn_of_global_class(entry, plan);
        if (entry->settings.host.roce_mode != ROCE_LOSSY && !settings_priority(&entry->settings))
            log_warning("tos %u of %s is on priority 0, so PFC pauses all other traffic too",
                        entry->settings.session.tos, entry->origin);
    }
    list_for_each (node, &plan->steps)
        warn_of_step(step_of(node));
    if (directory_each(AT("/proc"), is_lldpad, NULL) > 0)
        log_warning("lldpad is running, and may undo PFC and trust; stop it for these ports");
}

void conflicts_warn_of_boot_hook(void)
{
    const char *hook = doroce_boot_hook();
    if (hook)
        log_warning("%s still runs doRoCE.sh at boot; remove that line", hook);
}
