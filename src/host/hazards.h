#ifndef VERVE_HOST_HAZARDS_H
#define VERVE_HOST_HAZARDS_H

#include "host/intent.h"

/* Logs a warning for each thing on this host that may defeat the plan. */
void hazards_warn(const struct list *intents, const struct plan *plan);

/* The same for a boot hook that doRoCE.sh left. */
void hazards_warn_of_boot_hook(void);

#endif
