/* Data Center Bridging over netlink. -EOPNOTSUPP means that the driver lacks the feature. */
#ifndef VERVE_HOST_DCB_H
#define VERVE_HOST_DCB_H

#include <stdbool.h>
#include <stdint.h>

#define DSCP_COUNT     64
#define PRIORITY_COUNT 8

/* For each DSCP, a bit for each priority that it is mapped to. Some drivers allow several. */
struct dscp_map {
    uint8_t priorities[DSCP_COUNT];
};

int dcb_get_pfc(const char *netdev, uint8_t *priorities);

/* Keeps the cable length and the rest of the port's PFC settings. */
int dcb_set_pfc(const char *netdev, uint8_t priorities);

int dcb_get_dscp_map(const char *netdev, struct dscp_map *map);

/* An empty map returns the port to trusting the VLAN tag's priority. */
int dcb_set_dscp_map(const char *netdev, const struct dscp_map *map);

/* Whether the NIC's own DCBX agent is in charge, and so may overrule the host. */
bool dcb_firmware_in_charge(const char *netdev);

#endif
