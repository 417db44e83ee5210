/* The host's GPUs, and whether a NIC can reach their memory. */
#include "base/sysfs.h"
#include "info/info.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#define VENDOR_NVIDIA 0x10de
#define VENDOR_AMD    0x1002

#define CLASS_VGA         0x0300
#define CLASS_3D          0x0302
#define CLASS_DISPLAY     0x0380
#define CLASS_ACCELERATOR 0x1200

static bool is_gpu(const char *function)
{
    long long class = sysfs_number(0, "%s/class", function) >> 8;
    if (class != CLASS_VGA && class != CLASS_3D && class != CLASS_DISPLAY &&
        class != CLASS_ACCELERATOR)
        return false;
    long long vendor = sysfs_number(0, "%s/vendor", function);
    return vendor == VENDOR_NVIDIA || vendor == VENDOR_AMD;
}

static void list_gpus(struct gpus *gpus, const char *root)
{
    struct text devices = {0};
    text_add(&devices, "%s/sys/bus/pci/devices", root);
    DIR *folder = opendir(devices.chars);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct text function = {0};
        char path[PATH_MAX];
        text_add(&function, "%s/%s", devices.chars, entry->d_name);
        if (is_gpu(function.chars) && realpath(function.chars, path))
            json_array_append_new(gpus->paths, text_or_null(path));
    }
    closedir(folder);
}

static bool exists(const char *root, const char *folder, const char *name)
{
    struct text path = {0};
    text_add(&path, "%s/%s/%s", root, folder, name);
    return access(path.chars, F_OK) == 0;
}

void gpus_find(struct gpus *gpus, const char *root)
{
    *gpus = (struct gpus){.paths = json_array(), .peer_memory = ""};
    list_gpus(gpus, root);
    if (exists(root, "sys/module", "nvidia_peermem"))
        gpus->peer_memory = "nvidia_peermem";
    else if (exists(root, "sys/module", "nv_peer_mem"))
        gpus->peer_memory = "nv_peer_mem";
    else if (exists(root, "sys/kernel/mm/memory_peers", "amdkfd"))
        gpus->peer_memory = "amdkfd";

    /* Of NVIDIA's drivers, only the open one exports dma-buf. */
    char version[SYSFS_LINE_SIZE];
    gpus->dma_buf = sysfs_line(version, "%s/proc/driver/nvidia/version", root)
                        ? strstr(version, "Open Kernel Module") != NULL
                        : exists(root, "sys/module", "amdgpu");
}

void gpus_free(struct gpus *gpus)
{
    json_decref(gpus->paths);
}

json_t *gpus_json(const struct gpus *gpus)
{
    return json_pack("{sI so sb}", "count", (json_int_t)json_array_size(gpus->paths), "peer_memory",
                     text_or_null(gpus->peer_memory), "dma_buf", gpus->dma_buf);
}

/* Only a driver that takes dma-buf gets as far as refusing the descriptor. */
static json_t *probe_dma_buf(struct ibv_device *device)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
    json_t *answer = json_null();
    if (pd) {
        struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd, 0, 4096, 0, -1, IBV_ACCESS_LOCAL_WRITE);
        answer = json_boolean(mr || errno == EBADF);
        if (mr)
            ibv_dereg_mr(mr);
        ibv_dealloc_pd(pd);
    }
    if (context)
        ibv_close_device(context);
    return answer;
}

json_t *nic_takes_dma_buf(const struct surveyed_port *port)
{
    json_t *answer = json_null();
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (size_t i = 0; devices && devices[i]; i++)
        if (strcmp(ibv_get_device_name(devices[i]), port->device) == 0)
            answer = probe_dma_buf(devices[i]);
    if (devices)
        ibv_free_device_list(devices);
    return answer;
}

void check_gpu_memory(json_t *checks, const struct gpus *gpus, const json_t *nic_dma_buf)
{
    if (!json_array_size(gpus->paths) || *gpus->peer_memory ||
        (gpus->dma_buf && !json_is_false(nic_dma_buf)))
        return;
    check_add(checks, "gpu_memory", CHECK_WARNING,
              "the NIC cannot reach GPU memory: no peer-memory module is loaded, and the %s's "
              "driver has no dma-buf; %s",
              gpus->dma_buf ? "NIC" : "GPU",
              gpus->dma_buf ? "use Linux 5.12 or later, or OFED with `modprobe nvidia-peermem`"
                            : "load NVIDIA's open modules or amdgpu, or `modprobe nvidia-peermem`");
}
