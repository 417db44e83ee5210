/* Which NIC the configuration asks for. */
#ifndef VERVE_CONFIG_NIC_REQUEST_H
#define VERVE_CONFIG_NIC_REQUEST_H

#include "base/prefix.h"

#include <stdint.h>

#define DEVICE_NAME_SIZE 64
#define RAILS_MAX        16

enum nic_selector {
    NIC_BY_DEFAULT, /* the only active port */
    NIC_BY_DEVICE,
    NIC_BY_PORT_INDEX,
    NIC_BY_NETDEV,
    NIC_BY_SUBNET,
    NIC_BY_RAILS, /* the request then holds only what applies to every rail */
};

struct nic_request {
    enum nic_selector by;
    char device[DEVICE_NAME_SIZE];
    int port;       /* counts from 1; 0: automatic */
    int port_index; /* counts active ports from 0 */
    char netdev[16];
    struct ip_prefix subnet;
    int gid_index; /* -1: automatic */
    int pkey;      /* -1: the first with full membership */
};

/* An entry by device may turn out to name an interface. */
struct rail_list {
    bool all;
    uint32_t count;
    struct nic_request entries[RAILS_MAX];
};

/* Makes such an entry name the interface; false if it cannot. */
bool nic_request_as_netdev(struct nic_request *request);

#endif
