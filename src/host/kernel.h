/* Every way in which the host set-up reaches the machine. The simulated host links its own
 * version in place of kernel.c, so a test has no way to the real one. Unless noted, these return
 * 0, or -1 with errno set. */
#ifndef VERVE_HOST_KERNEL_H
#define VERVE_HOST_KERNEL_H

#include <linux/netlink.h>
#include <net/if.h>
#include <sys/types.h>

struct ifaddrs;

/* Put before the path of every file and tool. Empty on a real machine. */
const char *kernel_root(void);

/* Writes to an existing file of sysfs, debugfs or configfs, in one piece. */
int kernel_store(const char *path, const char *text);

int kernel_configfs_mkdir(const char *path);
int kernel_configfs_rmdir(const char *path);
int kernel_configfs_mount(const char *path);

int kernel_ioctl(unsigned long request, struct ifreq *interface);

/* Sends `request` on NETLINK_ROUTE, and returns the length of the first answer. */
ssize_t kernel_netlink(const struct nlmsghdr *request, void *answer, size_t size);

/* Calls `visit` for each address of each interface, until it returns non-zero. Returns that. */
int kernel_each_address(int (*visit)(const struct ifaddrs *address, void *arg), void *arg);

#endif
