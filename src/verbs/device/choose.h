/* The rules that pick a port, GID and partition from a survey. They call no device. */
#ifndef VERVE_VERBS_DEVICE_CHOOSE_H
#define VERVE_VERBS_DEVICE_CHOOSE_H

#include "base/text.h"
#include "config/settings.h"
#include "verbs/device/select.h"
#include "verbs/device/survey.h"

/* Points into the survey. */
struct selection {
    const struct surveyed_port *port;
    const struct surveyed_gid *gid;
    struct nic_choice choice;
};

/* Among equally good GIDs, `current` (or NULL) stays. If one port fits but cannot be used,
 * `selection->port` is still set. The errors are:
 *   -EINVAL         several ports fit, or the keys disagree
 *   -ENODEV         there is no such device, port, interface or address
 *   -EADDRNOTAVAIL  there is no such GID or partition
 *   -ENETDOWN       the port is not active
 *   -EOPNOTSUPP     it is iWARP or EFA
 *   other           it cannot be opened */
int choose_nic(const struct survey *survey, const struct nic_request *request,
               const struct in6_addr *current, struct selection *selection);

struct rail {
    struct nic_request request; /* that selects it again */
    struct selection selection; /* of a port that is down, `gid` may be NULL */
    bool down;
};

/* The rails in their order, or without `rails` the one NIC. Returns how many, or those errors. */
int choose_rails(const struct survey *survey, const struct settings *settings,
                 struct rail rails[RAILS_MAX]);

/* What does not depend on an address. */
struct nic_choice choose_port_only(const struct surveyed_port *port);

/* The second half of choose_nic, once `selection->port` is known. */
int choose_address(const struct nic_request *request, const struct in6_addr *current,
                   struct selection *selection);

/* Whether the port has the interface and subnet that the request names, if it names any. */
bool choose_has_address(const struct surveyed_port *port, const struct nic_request *request);

/* The entry that the request would get on this port, whatever its gid_index; NULL if none fits. */
const struct surveyed_gid *choose_best_gid(const struct surveyed_port *port,
                                           const struct nic_request *request,
                                           const struct in6_addr *current);

/* Bytes that a packet sent from `gid` (or NULL) can really carry. */
uint32_t choose_mtu(const struct surveyed_port *port, const struct surveyed_gid *gid);

bool gid_is_link_local(const struct surveyed_gid *gid);

/* Why a RoCE GID may reach no peer, and the cure, to follow "GID 3 "; NULL if it is sound. */
const char *gid_flaw(const struct surveyed_gid *gid);

/* Words for messages. */
const char *port_state_name(const struct surveyed_port *port);
const char *port_kind_name(const struct surveyed_port *port);
const char *gid_type_name(const struct surveyed_gid *gid);

/* "device = mlx5_3, subnet = 10.0.0.0/8"; nothing if the request names no NIC. */
void describe_request(const struct nic_request *request, struct text *out);

/* "mlx5_0:1 (active, port_index 0, eth0 192.0.2.1), mlx5_1:1 (down, eth1)", the active ones first.
 */
void describe_ports(const struct survey *survey, struct text *out);

/* "0 (fe80::1, RoCE v2, eth0), 1 (192.0.2.1, RoCE v2, eth0)", this namespace's first. */
void describe_gids(const struct surveyed_port *port, struct text *out);

#endif
