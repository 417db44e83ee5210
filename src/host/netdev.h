/* Interfaces that stand on others: VLANs, macvlans and bonds, in stacks of any height. */
#ifndef VERVE_HOST_NETDEV_H
#define VERVE_HOST_NETDEV_H

#include "base/prefix.h"

#include <net/if.h>
#include <stdbool.h>

#define NETDEVS "/sys/class/net"

#define NETDEV_HEIGHT_MAX 8 /* the kernel's limit on nesting */

/* A visitor's non-zero result ends the walk, and is returned. */
typedef int netdev_visitor(const char *netdev, void *arg);

/* The interfaces directly below, or directly above. */
int netdev_each_lower(const char *netdev, netdev_visitor *visit, void *arg);
int netdev_each_upper(const char *netdev, netdev_visitor *visit, void *arg);

bool netdev_exists(const char *netdev);
bool netdev_is_bond(const char *netdev);

/* Whether `upper` is `lower`, or stands on it. */
bool netdev_stands_on(const char *upper, const char *lower);

/* Whether an interface that stands on `lower` has an address in `subnet`. */
bool netdev_carries_subnet(const char *lower, const struct ip_prefix *subnet);

/* The bond that `netdev` is a member of, or else itself. Returns `base`. */
const char *netdev_bond_or_self(const char *netdev, char base[IFNAMSIZ]);

/* MTUs must be written in rising order of this, up to NETDEV_HEIGHT_MAX: a bond sets its members',
 * and no other interface's may exceed that of the one below. */
int netdev_mtu_order(const char *netdev);

#endif
