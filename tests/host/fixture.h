/* A simulated host in a temporary folder, and verve-roce run against it. Paths are the host's.
 *
 * It starts with two ConnectX-6 Dx ports under OFED, as the driver leaves them: mlx5_0 (eth0,
 * node 1) and mlx5_1 (eth1, node 0), and no configuration. */
#ifndef VERVE_TESTS_HOST_FIXTURE_H
#define VERVE_TESTS_HOST_FIXTURE_H

#include "host/files.h"
#include "sim/link.h"

#include <criterion/criterion.h>

#define PCI0    "/sys/bus/pci/devices/0000:3b:00.0"
#define PCI1    "/sys/bus/pci/devices/0000:3b:00.1"
#define CARD0   PCI0 "/sim"
#define MLX5_0  "/sys/class/infiniband/mlx5_0"
#define MLX5_1  "/sys/class/infiniband/mlx5_1"
#define CM_TOS0 MLX5_0 "/cm/1/default_roce_tos"
#define TCLASS0 MLX5_0 "/tc/1/traffic_class"
#define SAVED   "/var/lib/verve-roce/saved.json"
#define NCCL    "/etc/nccl.conf"

void host_create(void);
void host_destroy(void);
#define HOST_SUITE(name) TestSuite(name, .init = host_create, .fini = host_destroy)

void host_add_nic(const char *device, const char *netdev, const char *pci, const char *driver);
void host_add_netdev(const char *netdev, const char *pci, const char *driver);
/* Adds `upper`, with the MTU of `lower`, if it is new. A name that starts with "bond" is one. */
void host_stack(const char *upper, const char *lower);
void host_add_port(const char *device, int port, const char *netdev);
void host_set_gid(const char *device, int index, const char *gid, const char *type,
                  const char *netdev);

/* Files. `put` makes the folders, and `get` gives "(absent)" for a missing file. */
void put(const char *path, const char *text);
void put_link(const char *path, const char *target);
const char *get(const char *path);
void erase(const char *path);
void configure(const char *text);

/* Every file, link and folder of the host but our own state. The caller frees it. */
char *snapshot(void);
void expect_unchanged(char *before);

/* How many lines of the simulation's log have `text`. */
int logged(const char *text);

/* The last run's standard output and error. */
extern const char *out, *err;

/* Runs the words of `line`, where '~' stands for a space within one. Returns the exit status, or
 * 128 plus the signal. Standard input is the host's sim/input. */
int run(const char *program, const char *line);
pid_t start(const char *program, const char *line);
int finish(pid_t pid);
#define roce(line) run(SIM_PROGRAM, line)

#define expect_exit(status, line) cr_assert_eq(roce(line), status, "%s:\n%s%s", line, out, err)
#define expect_in(text, part)     cr_assert(strstr(text, part), "no '%s' in:\n%s", part, text)
#define expect_not_in(text, part) cr_assert(!strstr(text, part), "'%s' in:\n%s", part, text)
#define expect_file(path, text)   cr_assert_str_eq(get(path), text, "%s holds '%s'", path, get(path))

/* A field of a step in the last run's JSON; "(no step)" or "(null)" if there is none. */
const char *step(const char *target, const char *setting, const char *field);
#define expect_step(target, setting, field, value)                                                 \
    cr_assert_str_eq(step(target, setting, field), value, "%s %s %s is not %s in:\n%s", target,    \
                     setting, field, value, out)

#endif
