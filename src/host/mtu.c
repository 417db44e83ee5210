#include "host/mtu.h"

#include "base/log.h"
#include "host/gids.h"

#include <stdio.h>
#include <stdlib.h>

struct mtu_walk {
    const struct port_settings *entry;
    struct plan *plan;
    char in_use[IFNAMSIZ];   /* the interface that is named, or has the chosen GID; may be empty */
    unsigned long lower_mtu; /* at present, of the interface whose uppers are visited */
};

static struct step *add_step(const struct mtu_walk *walk, const char *netdev)
{
    const struct port_settings *entry = walk->entry;
    char value[16];
    snprintf(value, sizeof(value), "%u", entry->settings.host.link_mtu);
    return plan_add(walk->plan, &(struct desired){&setting_mtu, netdev, entry->port.device, value,
                                                  entry->origin, false, 0});
}

static unsigned long mtu_of(const char *netdev)
{
    char value[VALUE_SIZE];
    return setting_mtu.read(&setting_mtu, netdev, value) ? 0 : strtoul(value, NULL, 10);
}

static bool is_on_the_way(const struct mtu_walk *walk, const char *netdev)
{
    const struct ip_prefix *subnet = &walk->entry->settings.nic.subnet;
    return netdev_stands_on(walk->in_use, netdev) ||
           (subnet->length && netdev_carries_subnet(netdev, subnet));
}

/* Another VLAN, such as one for management, is never raised: its peers may not take more. */
static void add_stacked(const struct mtu_walk *walk, const char *netdev, unsigned long mtu)
{
    unsigned long wanted = walk->entry->settings.host.link_mtu;
    if (is_on_the_way(walk, netdev)) {
        struct step *step = add_step(walk, netdev);
        if (step)
            step->at_most = false;
    } else if (mtu > wanted && !plan_find(walk->plan, &setting_mtu, netdev)) {
        struct step *step = add_step(walk, netdev);
        if (step) {
            step->at_most = true;
            step_note(step, "it cannot stay above the interface below it");
        }
    } else if (mtu < wanted && walk->lower_mtu < wanted) {
        log_info("%s keeps MTU %lu; to raise it, name it with netdev or subnet", netdev, mtu);
    }
}

static void add_uppers(struct mtu_walk walk, const char *netdev);

/* One that already exceeds the interface below, as a VRF does, is not bound by it. */
static int add_upper(const char *netdev, void *arg)
{
    const struct mtu_walk *walk = arg;
    unsigned long mtu = mtu_of(netdev);
    if (netdev_is_bond(netdev) || mtu > walk->lower_mtu)
        return 0;
    add_stacked(walk, netdev, mtu);
    add_uppers(*walk, netdev);
    return 0;
}

static void add_uppers(struct mtu_walk walk, const char *netdev)
{
    walk.lower_mtu = mtu_of(netdev);
    netdev_each_upper(netdev, add_upper, &walk);
}

static int add_member(const char *netdev, void *arg)
{
    const struct mtu_walk *walk = arg;
    add_step(walk, netdev);
    add_uppers(*walk, netdev);
    return 0;
}

void desire_mtu(const struct port_settings *entry, struct plan *plan)
{
    unsigned mtu = entry->settings.host.link_mtu;
    if (!mtu)
        return;
    char base[IFNAMSIZ];
    netdev_bond_or_self(entry->port.netdev, base);
    struct mtu_walk walk = {.entry = entry, .plan = plan};
    if (*entry->settings.nic.netdev)
        snprintf(walk.in_use, sizeof(walk.in_use), "%s", entry->settings.nic.netdev);
    else
        port_gid_netdev(&entry->port, &entry->settings.nic, walk.in_use);

    struct step *step = add_step(&walk, base);
    if (step && !*step->note)
        step_note(step, "RoCE packets then carry %u bytes", roce_mtu(mtu));
    if (netdev_is_bond(base))
        netdev_each_lower(base, add_member, &walk);
    add_uppers(walk, base);
}
