/* From the keys of each port's profile to the steps of a plan. `ports` lists port_settings. */
#ifndef VERVE_HOST_DESIRED_STATE_H
#define VERVE_HOST_DESIRED_STATE_H

#include "host/plan.h"
#include "host/port_settings.h"

/* All that the profiles ask for. */
void desire_configured(const struct list *ports, struct plan *plan);

/* What doRoCE.sh -b takes for the defaults. */
void desire_defaults(const struct list *ports, struct plan *plan);

/* NCCL's configuration without our lines. */
void desire_no_nccl(struct plan *plan);

#endif
