/* ECN and congestion notification packets on mlx5. OFED has them in sysfs. The upstream driver has
 * the CNP's class in debugfs, and leaves the ECN priorities to the firmware's configuration. */
#include "base/error.h"
#include "host/dcb.h"
#include "host/files.h"
#include "host/mellanox.h"
#include "host/setting.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define OFED_ENABLE NETDEVS "/%s/ecn/%s/enable/%d"
#define CC_PARAMS   "/sys/kernel/debug/mlx5/%s/cc_params"

static bool has_ofed(const char *netdev)
{
    return file_exists(AT(NETDEVS "/%s/ecn", netdev));
}

static const char *mask_name(const char *pci)
{
    return pci[strlen(pci) - 1] == '1' ? "ROCE_CC_PRIO_MASK_P2" : "ROCE_CC_PRIO_MASK_P1";
}

static int read_ecn(const struct setting *setting, const char *netdev, char *value)
{
    char pci[PCI_NAME_SIZE];
    uint32_t mask = 0;
    int error = mellanox_function(netdev, pci);
    bool ofed = has_ofed(netdev);
    if (!error && !ofed)
        error = firmware_config_get(pci, mask_name(pci), &mask);
    for (int priority = 0; ofed && !error && priority < PRIORITY_COUNT; priority++) {
        char text[8];
        error = attribute_read(AT(OFED_ENABLE, netdev, (const char *)setting->detail, priority),
                               text, sizeof(text));
        mask |= (uint32_t)(*text == '1') << priority;
    }
    if (!error)
        value_set_priorities(value, (uint8_t)mask);
    return error;
}

static int write_ecn(const struct setting *setting, const char *netdev, const char *value)
{
    char pci[PCI_NAME_SIZE];
    uint8_t mask;
    int error = value_to_priorities(value, &mask) ? -EINVAL : mellanox_function(netdev, pci);
    if (!error && !has_ofed(netdev))
        return fail(-EROFS,
                    "this driver cannot change it; run `mstconfig -d %s set %s=%u` and reboot", pci,
                    mask_name(pci), mask);
    for (int priority = 0; !error && priority < PRIORITY_COUNT; priority++) {
        struct path path = host_path(OFED_ENABLE, netdev, (const char *)setting->detail, priority);
        bool on = mask & (1U << priority);
        if (attribute_number(path.text, -1) != on)
            error = attribute_write(path.text, on ? "1" : "0");
    }
    return error;
}

/* The request is "+3" or "-3". Other priorities stay as they are. */
static void merge_ecn(char *wanted, const char *request, bool first)
{
    (void)first;
    uint8_t mask;
    uint8_t asked;
    value_to_priorities(wanted, &mask);
    value_to_priorities(request + 1, &asked);
    value_set_priorities(wanted, *request == '+' ? mask | asked : mask & ~asked);
}

const struct setting setting_ecn_notify = {
    .name = "ecn_notify",
    .scope = SCOPE_LINK,
    .detail = "roce_np",
    .read = read_ecn,
    .write = write_ecn,
    .merge = merge_ecn,
};

const struct setting setting_ecn_react = {
    .name = "ecn_react",
    .scope = SCOPE_LINK,
    .detail = "roce_rp",
    .read = read_ecn,
    .write = write_ecn,
    .merge = merge_ecn,
};

struct cnp_files {
    const char *ofed, *upstream;
    const char *upstream_mode; /* zeroed by a write of `upstream`; or NULL */
};

/* `mode` is left empty where there is no such file. */
static int find_cnp(const struct cnp_files *files, const char *netdev, struct path *path,
                    struct path *mode)
{
    char pci[PCI_NAME_SIZE];
    int error = mellanox_function(netdev, pci);
    if (error)
        return error;
    *mode->text = '\0';
    if (has_ofed(netdev)) {
        *path = host_path(NETDEVS "/%s/ecn/roce_np/%s", netdev, files->ofed);
        return 0;
    }
    *path = host_path(CC_PARAMS "/%s", pci, files->upstream);
    if (files->upstream_mode)
        *mode = host_path(CC_PARAMS "/%s", pci, files->upstream_mode);
    if (access(path->text, F_OK) && errno == ENOENT)
        return fail(-EOPNOTSUPP, "the driver shows no cc_params for %s; is debugfs mounted?", pci);
    return 0;
}

/* "6", or "6 mode 1" while the firmware picks the priority by itself. */
static int read_cnp(const struct setting *setting, const char *netdev, char *value)
{
    struct path path;
    struct path mode_path;
    char number[16];
    int error = find_cnp(setting->detail, netdev, &path, &mode_path);
    if (!error)
        error = attribute_read(path.text, number, sizeof(number));
    if (error)
        return error;
    long mode = attribute_number(mode_path.text, 0);
    value_set(value, mode ? "%s mode %ld" : "%s", number, mode);
    return 0;
}

static int write_cnp(const struct setting *setting, const char *netdev, const char *value)
{
    struct path path;
    struct path mode_path;
    char number[16];
    snprintf(number, sizeof(number), "%.*s", (int)strcspn(value, " "), value);
    int error = find_cnp(setting->detail, netdev, &path, &mode_path);
    if (!error)
        error = attribute_write(path.text, number);
    if (!error && strchr(value, ' ') && *mode_path.text)
        error = attribute_write(mode_path.text, strrchr(value, ' ') + 1);
    return error;
}

const struct setting setting_cnp_dscp = {
    .name = "cnp_dscp",
    .scope = SCOPE_LINK,
    .detail = &(const struct cnp_files){"cnp_dscp", "np_cnp_dscp", NULL},
    .read = read_cnp,
    .write = write_cnp,
};

const struct setting setting_cnp_priority = {
    .name = "cnp_priority",
    .scope = SCOPE_LINK,
    .detail = &(const struct cnp_files){"cnp_802p_prio", "np_cnp_prio", "np_cnp_prio_mode"},
    .read = read_cnp,
    .write = write_cnp,
};
