/* Mellanox registers and firmware configuration, through mstflint or NVIDIA's MFT.
 * -EOPNOTSUPP means that the device lacks the feature, and -ENOPKG that the tool is missing. */
#ifndef VERVE_HOST_MELLANOX_H
#define VERVE_HOST_MELLANOX_H

#include "host/ports.h"

#include <stdint.h>

/* The PCI address behind `netdev`, if that is an mlx5 physical function. */
int mellanox_function(const char *netdev, char pci[PCI_NAME_SIZE]);

/* One feature of the ROCE_ACCL register. */
struct accl_field {
    const char *value, *selector;
};

int accl_get(const char *pci, const struct accl_field *field, bool *on);
int accl_set(const char *pci, const struct accl_field *field, bool on);

/* Whether a congestion control algorithm of the PPCC register is enabled. */
int ppcc_get(const char *pci, unsigned slot, bool *enabled);
int ppcc_set(const char *pci, unsigned slot, bool enabled);

/* The value in force now, not the one for the next boot. */
int firmware_config_get(const char *pci, const char *name, uint32_t *value);

#endif
