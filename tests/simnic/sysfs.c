/* Each device's made-up sysfs folder, under a temporary one that goes when the process exits. */
#include "simnic/internal.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[128];
static pid_t owner; /* 0: there is no folder */

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

__attribute__((destructor)) void sim_sysfs_remove(void)
{
    if (owner != getpid())
        return;
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    owner = 0;
}

void sim_sysfs_make_parents(char *path)
{
    for (char *slash = path + 1; (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* NULL `text` removes the file. */
static PRINTF_LIKE(3, 4) void put(const struct sim_device *device, const char *text,
                                  const char *name_format, ...)
{
    char path[PATH_MAX];
    int len = snprintf(path, sizeof(path), "%s/", device->verbs.ibdev_path);
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(path + len, sizeof(path) - (size_t)len, name_format, arguments);
    va_end(arguments);
    if (!text) {
        unlink(path);
        return;
    }
    sim_sysfs_make_parents(path);
    FILE *file = fopen(path, "we");
    if (!file || fprintf(file, "%s%s", text, *text ? "\n" : "") < 0 || fclose(file) != 0)
        sim_misuse("cannot write %s: %s", path, strerror(errno));
}

void sim_sysfs_add_device(struct sim_device *device)
{
    if (owner != getpid()) {
        const char *temporary = getenv("TMPDIR");
        snprintf(root, sizeof(root), "%s/simnic-XXXXXX", temporary ? temporary : "/tmp");
        if (!mkdtemp(root))
            sim_misuse("cannot make %s: %s", root, strerror(errno));
        owner = getpid();
    }
    char path[sizeof(device->verbs.ibdev_path)];
    snprintf(path, sizeof(path), "%s/%s", root, device->verbs.name);
    memcpy(device->verbs.ibdev_path, path, sizeof(path));

    char node[16];
    snprintf(node, sizeof(node), "%d", device->model.numa_node);
    put(device, device->model.numa_node >= -1 ? node : NULL, "device/numa_node");
}

void sim_sysfs_update_port(const struct simnic_port *port)
{
    const struct sim_device *device = port->device;
    char text[32] = "";
    if (port->attr.forced_class >= 0)
        snprintf(text, sizeof(text), "Global tclass=%d", port->attr.forced_class);
    bool has_file = *text || strcmp(device->model.profile, "mlx5-roce") == 0;
    put(device, has_file ? text : NULL, "tc/%d/traffic_class", port->number);

    static const char *const states[] = {"NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER"};
    snprintf(text, sizeof(text), "%d: %s", port->attr.state, states[port->attr.state]);
    put(device, text, "ports/%d/state", port->number);
    snprintf(text, sizeof(text), "%u", port->attr.netdev_mtu);
    put(device, text, "device/net/%s/mtu", port->netdev->name);
    snprintf(text, sizeof(text), "%d", port->number - 1);
    put(device, text, "device/net/%s/dev_port", port->netdev->name);
    put(device, device->model.infiniband ? "0xffff" : NULL, "device/net/%s/pkey",
        port->netdev->name);
}

void sim_sysfs_update_gid(const struct simnic_port *port, int index)
{
    const struct sim_gid *gid = &port->gids[index];
    bool named = gid->serial && !gid->foreign && !port->device->model.infiniband;
    put(port->device, named ? gid->netdev->name : NULL, "ports/%d/gid_attrs/ndevs/%d", port->number,
        index);
}
