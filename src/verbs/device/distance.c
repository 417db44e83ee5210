#include "verbs/device/distance.h"

#include "base/error.h"
#include "base/sysfs.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <numaif.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads a hex number of at most `max`, and the `end` that follows it. */
static bool take_field(const char **text, char end, unsigned long max, unsigned long *value)
{
    char *rest;
    *value = strtoul(*text, &rest, 16);
    bool valid = isxdigit((unsigned char)**text) && *rest == end && *value <= max;
    *text = rest + 1;
    return valid;
}

int pci_address_parse(char address[PCI_ADDRESS_SIZE], const char *text)
{
    unsigned long domain = 0, bus, slot, function;
    const char *at = text;
    bool has_domain = strchr(text, ':') != strrchr(text, ':');
    if ((has_domain && !take_field(&at, ':', UINT_MAX, &domain)) ||
        !take_field(&at, ':', 0xff, &bus) || !take_field(&at, '.', 0x1f, &slot) ||
        !take_field(&at, '\0', 7, &function))
        return fail(-EINVAL, "'%.40s' is not a PCI address such as 0000:3b:00.0", text);
    snprintf(address, PCI_ADDRESS_SIZE, "%04lx:%02lx:%02lx.%lx", domain, bus, slot, function);
    return 0;
}

static enum distance between_nodes(long long one, long long other)
{
    return one < 0 || other < 0 || one == other ? DISTANCE_SAME_NODE : DISTANCE_FAR;
}

/* A function's folder lies within those of the bridges above it. */
static int shared_bridges(const char *one, const char *other)
{
    char path[PATH_MAX];
    char other_path[PATH_MAX];
    if (!realpath(one, path) || !realpath(other, other_path))
        return 0;
    int count = 0;
    for (int i = 0; path[i] && path[i] == other_path[i]; i++)
        count += path[i] == '/' && sysfs_number(-1, "%.*s/class", i, path) >= 0;
    return count;
}

/* The first bridge is a root port, and the second a switch's upstream port. */
enum distance distance_between(const char *one, const char *other)
{
    if (shared_bridges(one, other) >= 2)
        return DISTANCE_SAME_SWITCH;
    return between_nodes(sysfs_number(-1, "%s/numa_node", one),
                         sysfs_number(-1, "%s/numa_node", other));
}

enum distance distance_to_page(int nic_node, void *address)
{
    int node = -1;
    if (nic_node < 0 || get_mempolicy(&node, NULL, 0, address, MPOL_F_NODE | MPOL_F_ADDR))
        return DISTANCE_SAME_NODE;
    return between_nodes(nic_node, node);
}
