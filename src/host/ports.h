/* RoCE ports and the interfaces behind them. These come from sysfs rather than libibverbs, as
 * they must be found at boot: while links are down, and before uverbs is loaded. */
#ifndef VERVE_HOST_PORTS_H
#define VERVE_HOST_PORTS_H

#include "config/nic_request.h"
#include "host/netdev.h"

#include <net/if.h>

#define RDMA_DEVICES "/sys/class/infiniband"

#define PCI_NAME_SIZE    32
#define HARDWARE_ID_SIZE 80

struct roce_port {
    char device[DEVICE_NAME_SIZE];
    int number;
    char netdev[IFNAMSIZ]; /* may be a bond; empty if there is none in this namespace */
};

/* A visitor's non-zero result ends the walk, and is returned. */
typedef int port_visitor(const struct roce_port *port, void *arg);

/* Visits every RoCE port that `request` names, or with NIC_BY_DEFAULT every one there is.
 * -ENODEV, with a list of those there are, if it names nothing. */
int ports_each(const struct nic_request *request, port_visitor *visit, void *arg);

/* Visits the interfaces that carry the port's frames: its own, or the members of its bond. */
int port_each_link(const struct roce_port *port, netdev_visitor *visit, void *arg);

/* The port's firmware version is major.minor.build. Zero for what cannot be read. */
void port_firmware(const struct roce_port *port, unsigned long *major, unsigned long *minor);

/* What stays the same when an interface is renamed; empty for a virtual one. Returns `id`. */
const char *netdev_hardware_id(const char *netdev, char id[HARDWARE_ID_SIZE]);
bool netdev_with_hardware_id(const char *id, char netdev[IFNAMSIZ]);

/* The payload that a RoCE packet can have on Ethernet of this MTU; 0 if not even the smallest. */
unsigned roce_mtu(unsigned link_mtu);

#endif
