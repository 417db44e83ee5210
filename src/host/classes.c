/* Defaults of an RDMA port for programs that choose none: OFED's global class, and rdma_cm's. */
#include "base/error.h"
#include "host/files.h"
#include "host/kernel.h"
#include "host/ports.h"
#include "host/setting.h"

#include <errno.h>
#include <mntent.h>
#include <signal.h>
#include <string.h>

#define GLOBAL_PREFIX "Global tclass="
#define CM_ATTEMPTS   3

struct port_name {
    char device[TARGET_SIZE];
    const char *number;
};

static struct port_name split(const char *target)
{
    const char *colon = strrchr(target, ':');
    struct port_name name = {.number = colon ? colon + 1 : ""};
    snprintf(name.device, sizeof(name.device), "%.*s", colon ? (int)(colon - target) : 0, target);
    return name;
}

static struct path tclass_path(const char *target)
{
    struct port_name name = split(target);
    return host_path(RDMA_DEVICES "/%s/tc/%s/traffic_class", name.device, name.number);
}

static int read_tclass(const struct setting *setting, const char *target, char *value)
{
    (void)setting;
    char line[64];
    int error = attribute_read(tclass_path(target).text, line, sizeof(line));
    if (error == -ENOENT)
        return fail(-EOPNOTSUPP, "only OFED has a global class; each program must set its own");
    if (error)
        return error;
    bool set = !strncmp(line, GLOBAL_PREFIX, strlen(GLOBAL_PREFIX));
    value_set(value, "%s", set ? line + strlen(GLOBAL_PREFIX) : "unset");
    return 0;
}

/* Zero would not clear it, but force DSCP 0 on everything. */
static int write_tclass(const struct setting *setting, const char *target, const char *value)
{
    (void)setting;
    return attribute_write(tclass_path(target).text, strcmp(value, "unset") ? value : "-1");
}

const struct setting setting_global_tclass = {
    .name = "global_tclass",
    .scope = SCOPE_PORT,
    .read = read_tclass,
    .write = write_tclass,
};

bool configfs_mounted(void)
{
    FILE *mounts = setmntent(AT("/proc/mounts"), "re");
    if (!mounts)
        return false;
    bool mounted = false;
    for (const struct mntent *entry; !mounted && (entry = getmntent(mounts));)
        mounted = !strcmp(entry->mnt_type, "configfs") && !strcmp(entry->mnt_dir, CONFIGFS);
    endmntent(mounts);
    return mounted;
}

static int explain_mkdir(const char *device)
{
    if (errno == ENODEV)
        return fail(-ENODEV, "rdma_cm knows no device %s", device);
    if (errno != ENOENT)
        return fail_errno("cannot create " CONFIGFS "/rdma_cm/%s", device);
    if (!configfs_mounted())
        return fail(-ENOPKG, "configfs is not mounted; run `mount -t configfs none " CONFIGFS "`");
    return fail(-ENOPKG, "rdma_cm is not loaded; run `modprobe rdma_cm`");
}

/* Writes `text` if it is given, and otherwise reads. The values outlive the directory. */
static int visit_cm_once(const char *target, const char *file, const char *text, char *value)
{
    struct port_name name = split(target);
    struct path directory = host_path(CONFIGFS "/rdma_cm/%s", name.device);
    struct path path =
        host_path(CONFIGFS "/rdma_cm/%s/ports/%s/%s", name.device, name.number, file);
    bool made = !kernel_configfs_mkdir(directory.text);
    if (!made && errno != EEXIST)
        return explain_mkdir(name.device);
    int error = text ? attribute_write(path.text, text) : attribute_read(path.text, value, 32);
    if (made)
        kernel_configfs_rmdir(directory.text);
    return error;
}

/* A signal waits until the directory is gone. Another reader may take its directory from under us,
 * hence the attempts. */
static int visit_cm(const char *target, const char *file, const char *text, char *value)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int error = -ENOENT;
    for (int i = 0; error == -ENOENT && i < CM_ATTEMPTS; i++)
        error = visit_cm_once(target, file, text, value);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return error;
}

static int read_cm(const struct setting *setting, const char *target, char *value)
{
    return visit_cm(target, setting->detail, NULL, value);
}

static int write_cm(const struct setting *setting, const char *target, const char *value)
{
    return visit_cm(target, setting->detail, value, NULL);
}

const struct setting setting_cm_tos = {
    .name = "cm_tos",
    .scope = SCOPE_PORT,
    .detail = "default_roce_tos",
    .read = read_cm,
    .write = write_cm,
    .merge = merge_first_wins,
};

const struct setting setting_cm_version = {
    .name = "cm_roce_version",
    .scope = SCOPE_PORT,
    .detail = "default_roce_mode",
    .read = read_cm,
    .write = write_cm,
};
