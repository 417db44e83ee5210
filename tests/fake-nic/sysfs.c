/* Adds to the model's sysfs what libibverbs needs to find a device and choose its provider. */
#include "fake-nic/fake.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

const char *ibv_get_sysfs_path(void);

static char root[IBV_SYSFS_PATH_MAX];

const struct fake_driver *fake_driver_of(const struct sim_device *device)
{
    if (device->model.vendor_id == fake_mlx5.vendor_id)
        return &fake_mlx5;
    return device->model.vendor_id == fake_bnxt_re.vendor_id ? &fake_bnxt_re : NULL;
}

/* $SYSFS_PATH would be read only once, and the model's folder changes at each reset. */
const char *ibv_get_sysfs_path(void)
{
    return root;
}

/* Never truncates, since another thread may be reading. A file's texts all have one length. */
static PRINTF_LIKE(2, 3) void put(const char *text, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);
    int fd = openat(AT_FDCWD, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0) {
        sim_sysfs_make_parents(path);
        fd = openat(AT_FDCWD, path, O_WRONLY | O_CLOEXEC | O_CREAT, 0600);
    }
    if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || close(fd))
        sim_misuse("cannot write %s: %s", path, strerror(errno));
}

static void publish_pkeys(const struct simnic_port *port)
{
    for (int i = 0; i < (port->device->model.infiniband ? SIMNIC_PKEYS : 1); i++) {
        char text[8];
        snprintf(text, sizeof(text), "0x%04x", port->attr.pkeys[i]);
        put(text, "%s/ports/%d/pkeys/%d", port->device->verbs.ibdev_path, port->number, i);
    }
}

static void publish_device(const struct sim_device *device)
{
    const struct ibv_device *verbs = &device->verbs;
    for (int i = 0; i < device->port_count; i++)
        publish_pkeys(device->ports[i]);

    char link[PATH_MAX];
    snprintf(link, sizeof(link), "%s/class/infiniband/%s", root, verbs->name);
    if (access(link, F_OK) == 0)
        return;
    sim_sysfs_make_parents(link);
    if (symlink(verbs->ibdev_path, link))
        sim_misuse("cannot make %s: %s", link, strerror(errno));

    char modalias[80];
    snprintf(modalias, sizeof(modalias), "pci:%ssv00000000sd00000000bc02sc00i00",
             fake_driver_of(device)->pci_id);
    put(modalias, "%s/device/modalias", verbs->ibdev_path);
    put("1: CA", "%s/node_type", verbs->ibdev_path);
    put("6", "%s/class/infiniband_verbs/abi_version", root);
    put("1", "%s/class/infiniband_verbs/%s/abi_version", root, verbs->dev_name);
    put("1:3", "%s/class/infiniband_verbs/%s/dev", root, verbs->dev_name); /* /dev/null's */
    put(verbs->name, "%s/class/infiniband_verbs/%s/ibdev", root, verbs->dev_name);
}

void fake_sysfs_publish(void)
{
    list_for_each (node, &sim.devices) {
        const struct sim_device *device = container_of(node, struct sim_device, node);
        const char *path = device->verbs.ibdev_path;
        size_t len = (size_t)(strrchr(path, '/') - path);
        if (strlen(root) != len || strncmp(root, path, len) != 0)
            snprintf(root, sizeof(root), "%.*s", (int)len, path);
        if (fake_driver_of(device))
            publish_device(device);
    }
}
