/* What NVIDIA's doRoCE.sh leaves on a host. Removal is as final as with the script itself. */
#ifndef VERVE_HOST_DOROCE_FILES_H
#define VERVE_HOST_DOROCE_FILES_H

#include <stdbool.h>

/* The boot hook that still runs the script, or NULL. */
const char *doroce_boot_hook(void);

int doroce_remove_boot_hook(void);

/* The script's copy of itself, in /usr/bin. */
int doroce_remove_copy(void);

/* Its comment in nccl.conf, and the two assignments that follow it. Sets `*removed` if it did. */
int doroce_remove_nccl_lines(bool *removed);

#endif
