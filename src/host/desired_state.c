#include "host/desired_state.h"

#include "base/error.h"
#include "host/files.h"
#include "host/gids.h"
#include "host/mellanox.h"
#include "host/mtu.h"

#include <errno.h>
#include <string.h>

/* The major version of Mellanox firmware names the product. */
#define CONNECTX_6_DX   22
#define RTTCC_MIN_MINOR 37

#define FACTORY_CNP_DSCP     48
#define FACTORY_CNP_PRIORITY 6

/* Stands in the plan for a port that cannot be reached at all. */
static const struct setting setting_port = {.name = "port", .scope = SCOPE_PORT};

struct planner {
    struct plan *plan;
    const struct port_settings *entry;
    const char *target;
    bool exact;
};

/* `obstacle` is an error, with its sentence set, or 0. */
static PRINTF_LIKE(4, 5) struct step *want(const struct planner *planner,
                                           const struct setting *setting, int obstacle,
                                           const char *format, ...)
{
    char value[64];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof(value), format, args);
    va_end(args);
    return plan_add(planner->plan,
                    &(struct desired){setting, planner->target, planner->entry->port.device, value,
                                      planner->entry->origin, planner->exact, obstacle});
}

static const char *on_or_off(bool on)
{
    return on ? "on" : "off";
}

static int require_product(const struct planner *planner, char pci[PCI_NAME_SIZE],
                           unsigned long *major, unsigned long *minor)
{
    port_firmware(&planner->entry->port, major, minor);
    int error = mellanox_function(planner->target, pci);
    if (!error && *major < CONNECTX_6_DX)
        return fail(-EOPNOTSUPP, "this needs a ConnectX-6 Dx or later (firmware %d.x), not %lu.x",
                    CONNECTX_6_DX, *major);
    return error;
}

static int rttcc_obstacle(const struct planner *planner)
{
    char pci[PCI_NAME_SIZE];
    unsigned long major;
    unsigned long minor;
    uint32_t legacy = 0;
    int error = require_product(planner, pci, &major, &minor);
    if (!error && minor < RTTCC_MIN_MINOR)
        return fail(-EOPNOTSUPP, "this needs firmware %lu.%d or later, not %lu.%lu", major,
                    RTTCC_MIN_MINOR, major, minor);
    if (!error && major == CONNECTX_6_DX)
        error = firmware_config_get(pci, "ROCE_CC_LEGACY_DCQCN", &legacy);
    if (!error && legacy)
        return fail(-EOPNOTSUPP,
                    "legacy DCQCN is in force; run `mstconfig -d %s set ROCE_CC_LEGACY_DCQCN=0` "
                    "and reset the device",
                    pci);
    return error;
}

static void want_selective_repeat(const struct planner *planner, bool on)
{
    char pci[PCI_NAME_SIZE];
    unsigned long major;
    unsigned long minor;
    int obstacle = require_product(planner, pci, &major, &minor);
    const struct step *step =
        want(planner, &setting_selective_repeat, obstacle, "%s", on_or_off(on));
    if (on && step && *step->current)
        want(planner, &setting_adaptive_routing, 0, "off");
}

static void want_accelerations(const struct planner *planner, bool on)
{
    want(planner, &setting_adaptive_retransmission, 0, "%s", on_or_off(on));
    want(planner, &setting_tx_window, 0, "%s", on_or_off(on));
    want(planner, &setting_slow_restart, 0, "%s", on_or_off(on));
}

static void want_registers(const struct planner *planner, const struct host_settings *host)
{
    want_accelerations(planner, host->roce_mode != ROCE_LOSSLESS);
    if (host->selective_repeat != HOST_UNCHANGED)
        want_selective_repeat(planner, host->selective_repeat == HOST_ON);
    if (host->rttcc != HOST_UNCHANGED)
        want(planner, &setting_rttcc, rttcc_obstacle(planner), "%s",
             on_or_off(host->rttcc == HOST_ON));
}

static bool cares_about_cnp(const struct host_settings *host)
{
    return host->ecn == HOST_ON || host->cnp_dscp != FACTORY_CNP_DSCP ||
           host->cnp_priority != FACTORY_CNP_PRIORITY;
}

static void want_congestion(const struct planner *planner, const struct host_settings *host,
                            unsigned priority)
{
    if (host->ecn != HOST_UNCHANGED) {
        char sign = host->ecn == HOST_ON ? '+' : '-';
        want(planner, &setting_ecn_notify, 0, "%c%u", sign, priority);
        want(planner, &setting_ecn_react, 0, "%c%u", sign, priority);
    }
    if (cares_about_cnp(host)) {
        want(planner, &setting_cnp_dscp, 0, "%u", host->cnp_dscp);
        want(planner, &setting_cnp_priority, 0, "%u", host->cnp_priority);
    }
}

/* The kernel stores a DSCP table for every driver with DCB, and gives it back, whether or not the
 * driver has an ieee_setapp that programs it. No request tells which, so this is from the source
 * of Linux 6.12. */
static const char programs_dscp[] = " bnxt_en hns3 ice mlx5_core mlx5_core.sf nfp ";
static const char ignores_dscp[] =
    " amd-xgbe cxgb4 fm10k fsl_dpaa2_eth i40e ixgbe mlx4_core qede rvu_nicpf ";

static void want_trust(const struct planner *planner, unsigned dscp, unsigned priority)
{
    char driver[64];
    char word[sizeof(driver) + 2];
    link_name(AT(NETDEVS "/%s/device/driver", planner->target), driver, sizeof(driver));
    snprintf(word, sizeof(word), " %s ", driver);
    int obstacle = 0;
    if (strstr(ignores_dscp, word))
        obstacle = fail(-EOPNOTSUPP,
                        "%s does not program a DSCP table; use a VLAN, with service_level = %u",
                        driver, priority);
    struct step *step = want(planner, &setting_trust, obstacle, "%u:%u", dscp, priority);
    if (step && !*step->note && !strstr(programs_dscp, word))
        step_note(step, "the kernel stores the table, but this driver is not known to program it");
}

static int want_link(const char *netdev, void *arg)
{
    struct planner planner = *(const struct planner *)arg;
    planner.target = netdev;
    const struct settings *settings = &planner.entry->settings;
    const struct host_settings *host = &settings->host;
    unsigned priority = settings_priority(settings);
    unsigned dscp = settings->session.tos >> 2;

    want_trust(&planner, dscp, priority);
    if (cares_about_cnp(host) && host->cnp_dscp != dscp)
        want_trust(&planner, host->cnp_dscp, host->cnp_priority);
    struct step *pfc = host->roce_mode == ROCE_LOSSY
                           ? want(&planner, &setting_pfc, 0, "off")
                           : want(&planner, &setting_pfc, 0, "%u", priority);
    if (pfc && host->roce_mode == ROCE_LOSSLESS)
        pfc->required = true;
    want(&planner, &setting_pause, 0, "off");
    want_registers(&planner, host);
    want_congestion(&planner, host, priority);
    return 0;
}

static void want_port(const struct planner *planner)
{
    const struct settings *settings = &planner->entry->settings;
    if (settings->host.force_tclass)
        want(planner, &setting_global_tclass, 0, "%u", settings->session.tos);
    want(planner, &setting_cm_tos, 0, "%u", settings->session.tos);
    if (settings->host.roce_version) {
        const char *type = settings->host.roce_version == 1 ? GID_TYPE_V1 : GID_TYPE_V2;
        bool lacking = port_lacks_gid_type(&planner->entry->port, type);
        want(planner, &setting_cm_version,
             lacking ? fail(-EOPNOTSUPP, "the port has no %s", type) : 0, "%s", type);
    }
}

static int want_default_link(const char *netdev, void *arg)
{
    struct planner planner = *(const struct planner *)arg;
    planner.target = netdev;
    want(&planner, &setting_trust, 0, "pcp");
    want(&planner, &setting_pfc, 0, "off");
    want(&planner, &setting_pause, 0, "on");
    want_accelerations(&planner, false);
    return 0;
}

static void want_default_port(const struct planner *planner)
{
    want(planner, &setting_global_tclass, 0, "unset");
    want(planner, &setting_cm_tos, 0, "0");
}

static size_t default_hugepage_size(void)
{
    static const char label[] = "Hugepagesize:";
    size_t size = 0;
    char line[128];
    FILE *file = fopen(AT("/proc/meminfo"), "re");
    while (file && fgets(line, sizeof(line), file))
        if (!strncmp(line, label, strlen(label)))
            size = strtoul(line + strlen(label), NULL, 10) * KIB;
    if (file)
        fclose(file);
    return size;
}

static void want_hugepages(struct planner planner)
{
    const struct settings *settings = &planner.entry->settings;
    if (!settings->host.reserve_hugepages)
        return;
    long node = settings->pages.numa_node;
    if (node < 0)
        node = attribute_number(AT(RDMA_DEVICES "/%s/device/numa_node", planner.entry->port.device),
                                0);
    size_t size =
        settings->pages.hugepage_size ? settings->pages.hugepage_size : default_hugepage_size();
    char target[TARGET_SIZE];
    snprintf(target, sizeof(target), "node%ld:%zukB", MAX(node, 0), size / KIB);
    planner.target = target;
    unsigned long long pages = size ? (settings->host.reserve_hugepages + size - 1) / size : 0;
    want(&planner, &setting_hugepages, size ? 0 : fail(-EOPNOTSUPP, "this kernel has no hugepages"),
         "%llu", pages);
}

static int any_link(const char *netdev, void *arg)
{
    (void)netdev;
    (void)arg;
    return 1;
}

static void want_all_of_port(struct planner planner, netdev_visitor *link,
                             void (*port)(const struct planner *))
{
    const struct roce_port *where = &planner.entry->port;
    char name[TARGET_SIZE];
    snprintf(name, sizeof(name), "%s:%d", where->device, where->number);
    planner.target = name;
    if (planner.entry->absent) {
        want(&planner, &setting_port, fail(-ENODEV, "it is not there; is its driver loaded?"),
             "present");
        return;
    }
    if (*where->netdev && port_each_link(where, any_link, NULL) > 0) {
        desire_mtu(planner.entry, planner.plan);
        port_each_link(where, link, &planner);
    } else {
        want(&planner, &setting_port,
             fail(-ENODEV, "it has no interface in this network namespace"), "present");
    }
    port(&planner);
    want_hugepages(planner);
}

/* NCCL has one GID index for all NICs. Where they need different ones, it must choose by itself. */
static void want_nccl(const struct list *ports, struct plan *plan)
{
    struct planner planner = {.plan = plan, .target = NCCL_TARGET};
    int agreed = -1;
    int obstacle = 0;
    bool differ = false;
    list_for_each (node, ports) {
        const struct port_settings *entry = port_settings_of(node);
        if (!entry->settings.host.nccl || entry->absent)
            continue;
        planner.entry = entry;
        want(&planner, &setting_nccl_tos, 0, "%u", entry->settings.session.tos);
        const struct nic_request *nic = &entry->settings.nic;
        int index = nic->gid_index >= 0 ? nic->gid_index : port_routable_gid(&entry->port, nic);
        differ |= index >= 0 && agreed >= 0 && index != agreed;
        agreed = MAX(agreed, index);
        obstacle = index;
    }
    if (!planner.entry)
        return;
    if (agreed < 0) {
        want(&planner, &setting_nccl_gid_index, obstacle, NCCL_AUTO);
    } else if (!differ) {
        want(&planner, &setting_nccl_gid_index, 0, "%d", agreed);
    } else {
        struct step *step = want(&planner, &setting_nccl_gid_index, 0, NCCL_AUTO);
        if (step && !*step->note)
            step_note(step, "the NICs need different indexes, so NCCL must choose for each");
    }
}

void desire_configured(const struct list *ports, struct plan *plan)
{
    list_for_each (node, ports)
        want_all_of_port((struct planner){plan, port_settings_of(node), NULL, false}, want_link,
                         want_port);
    want_nccl(ports, plan);
}

void desire_defaults(const struct list *ports, struct plan *plan)
{
    list_for_each (node, ports)
        want_all_of_port((struct planner){plan, port_settings_of(node), NULL, true},
                         want_default_link, want_default_port);
}

void desire_no_nccl(struct plan *plan)
{
    plan_add(plan, &(struct desired){&setting_nccl_tos, NCCL_TARGET, "", "unset", .exact = true});
    plan_add(plan,
             &(struct desired){&setting_nccl_gid_index, NCCL_TARGET, "", "unset", .exact = true});
}
