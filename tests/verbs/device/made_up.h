/* A survey and a sysfs tree that a test writes by hand. */
#ifndef VERVE_TESTS_VERBS_DEVICE_MADE_UP_H
#define VERVE_TESTS_VERBS_DEVICE_MADE_UP_H

#include "verbs/device/choose.h"
#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#define V1 IBV_GID_TYPE_ROCE_V1
#define V2 IBV_GID_TYPE_ROCE_V2

extern struct survey host;

/* Names nothing at first. */
extern struct nic_request request;
extern struct selection selection;

/* Removes the sysfs trees. */
void made_up_down(void);

/* Add them in name order. The port has an MTU of 4096 and no GID. */
struct surveyed_port *add_port(const char *device, int number, enum port_kind kind,
                               enum ibv_port_state state);

/* A NULL `netdev` makes it another namespace's. */
struct surveyed_gid *add_gid(struct surveyed_port *port, int index, const char *address,
                             enum ibv_gid_type type, const char *netdev);

/* A port with a ConnectX's table: link-local v1 and v2, then IPv4 v1 and v2. */
struct surveyed_port *add_connectx(const char *device, int number, enum ibv_port_state state,
                                   const char *netdev, const char *address);

/* mlx5_0 (up, public), mlx5_1 and mlx5_2 (down), and mlx5_3 (up, internal). */
void add_four_nics(void);

/* Writes a file below the port's device folder, which it makes in /tmp. */
void write_sysfs(struct surveyed_port *port, const char *name, const char *line);

struct in6_addr address_of(const char *text);

void ask_device(const char *device);
void ask_port_index(int index);
void ask_netdev(const char *netdev);
void ask_subnet(const char *subnet);

/* "mlx5_3:1 gid 3", or the error's sentence. */
const char *chosen(void);
void expect_refusal(int error, const char *text);

#endif
