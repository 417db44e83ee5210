/* The pool of one page size on one NUMA node. The target is node0:2048kB, the value in pages. */
#include "base/error.h"
#include "host/files.h"
#include "host/setting.h"

#include <errno.h>
#include <string.h>

#define NODES "/sys/devices/system/node"

static struct path pool_file(const char *target, const char *file)
{
    int node_len = (int)strcspn(target, ":");
    const char *size = target + node_len + (target[node_len] == ':');
    if (!file_exists(AT(NODES))) /* a kernel without NUMA */
        return host_path("/sys/kernel/mm/hugepages/hugepages-%s/%s", size, file);
    return host_path(NODES "/%.*s/hugepages/hugepages-%s/%s", node_len, target, size, file);
}

/* Surplus pages are not reserved: they go as soon as their users end. */
static int read_pool(const struct setting *setting, const char *target, char *value)
{
    long pages = attribute_number(pool_file(target, "nr_hugepages").text, -1);
    if (pages < 0)
        return fail(-ENOENT, "this host has no pool of %s %s; check hugepage_size and numa_node",
                    setting->name, target);
    value_set(value, "%ld",
              pages - attribute_number(pool_file(target, "surplus_hugepages").text, 0));
    return 0;
}

static int write_pool(const struct setting *setting, const char *target, const char *value)
{
    char granted[VALUE_SIZE];
    int error = attribute_write(pool_file(target, "nr_hugepages").text, value);
    if (!error)
        error = read_pool(setting, target, granted);
    if (!error && strcmp(granted, value) != 0)
        return fail(-ENOMEM, "the kernel found %s of %s pages; ask for fewer, or reserve at boot",
                    granted, value);
    return error;
}

/* Other programs use the pool too, so it never shrinks. */
static void merge_at_least(char *wanted, const char *request, bool first)
{
    (void)first;
    if (strtoull(request, NULL, 10) > strtoull(wanted, NULL, 10))
        value_set(wanted, "%s", request);
}

const struct setting setting_hugepages = {
    .name = "hugepages",
    .scope = SCOPE_HOST,
    .read = read_pool,
    .write = write_pool,
    .merge = merge_at_least,
};
