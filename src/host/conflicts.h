#ifndef VERVE_HOST_CONFLICTS_H
#define VERVE_HOST_CONFLICTS_H

#include "host/plan.h"
#include "host/port_settings.h"

/* Logs a warning for each thing on this host that may defeat the plan. */
void conflicts_warn(const struct list *ports, const struct plan *plan);

/* The same for a boot hook that doRoCE.sh left. */
void conflicts_warn_of_boot_hook(void);

#endif
