/* host/kernel.h over a folder, with the behaviour of mlx5, OFED and rdma_cm. It makes no system
 * call that reaches an interface, and refuses every path outside the folder. */
#include "host/kernel.h"

#include "host/files.h"
#include "host/netdev.h"
#include "link.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_MTU 9978

static int refuse(int error)
{
    errno = error;
    return -1;
}

/* With SIM_SIGNAL_AT=N, the process gets SIM_SIGNAL, or else SIGKILL, before its Nth write. */
static void before_write(void)
{
    static long writes;
    const char *at = getenv("SIM_SIGNAL_AT");
    const char *number = getenv("SIM_SIGNAL");
    if (at && ++writes == strtol(at, NULL, 10))
        raise(number ? (int)strtol(number, NULL, 10) : SIGKILL);
}

static const char *inside(const char *path)
{
    if (strncmp(path, sim_root(), strlen(sim_root())) != 0)
        abort();
    return path + strlen(sim_root());
}

static PRINTF_LIKE(2, 3) int overwrite(const char *path, const char *format, ...)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return -1;
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    return fclose(file);
}

const char *kernel_root(void)
{
    return sim_root();
}

int kernel_store(const char *path, const char *text)
{
    const char *name = strrchr(path, '/') + 1;
    long number = strtol(text, NULL, 0);
    if (access(path, F_OK))
        return -1;
    before_write();
    sim_log("write %s %s", inside(path), text);
    if (!strcmp(name, "traffic_class"))
        return number < 0 ? truncate(path, 0) : overwrite(path, "Global tclass=%ld\n", number);
    if (!strcmp(name, "default_roce_mode")) {
        bool valid = !strcmp(text, "RoCE v2") || !strcmp(text, "IB/RoCE v1");
        return valid ? overwrite(path, "%s\n", text) : refuse(EINVAL);
    }
    if (!strcmp(name, "np_cnp_prio"))
        overwrite(AT("%s_mode", inside(path)), "0\n");
    if (!strcmp(name, "nr_hugepages"))
        number = MIN(number, 4096);
    return overwrite(path, "%ld\n", number);
}

/* The values are the device's, so they outlive the directory. */
int kernel_configfs_mkdir(const char *path)
{
    struct path values = host_path("/sys/class/infiniband/%s/cm", strrchr(path, '/') + 1);
    if (file_exists(AT("/sys/kernel/config/rdma_cm")) && !file_exists(values.text))
        return refuse(ENODEV);
    return mkdir(path, 0755) ? -1 : symlink(values.text, AT("%s/ports", inside(path)));
}

int kernel_configfs_rmdir(const char *path)
{
    return unlink(AT("%s/ports", inside(path))) ? -1 : rmdir(path);
}

int kernel_configfs_mount(const char *path)
{
    overwrite(AT("/proc/mounts"), "configfs %s configfs rw 0 0\n", inside(path));
    return mkdir(AT("%s/rdma_cm", inside(path)), 0755);
}

static int pause_request(struct sim_link *link, const char *netdev,
                         struct ethtool_pauseparam *pause)
{
    if (link->no_pause)
        return refuse(EOPNOTSUPP);
    if (pause->cmd == ETHTOOL_GPAUSEPARAM) {
        *pause = (struct ethtool_pauseparam){pause->cmd, 0, link->rx_pause, link->tx_pause};
        return 0;
    }
    if (pause->cmd != ETHTOOL_SPAUSEPARAM || pause->autoneg)
        return refuse(EINVAL);
    before_write();
    if (link->pfc.pfc_en && (pause->rx_pause || pause->tx_pause))
        sim_log("violation: paused while PFC");
    sim_log("write %s pause %u %u", netdev, pause->rx_pause, pause->tx_pause);
    link->rx_pause = pause->rx_pause;
    link->tx_pause = pause->tx_pause;
    return 0;
}

static int is_smaller(const char *lower, void *mtu)
{
    return sim_link_open(lower)->mtu < *(int *)mtu;
}

static int lower_to(const char *upper, void *mtu);

/* A bond passes its MTU to its members, and a VLAN is lowered with its parent. */
static int set_mtu(const char *netdev, void *mtu)
{
    sim_link_open(netdev)->mtu = *(int *)mtu;
    if (netdev_is_bond(netdev))
        netdev_each_lower(netdev, set_mtu, mtu);
    return netdev_each_upper(netdev, lower_to, mtu);
}

static int lower_to(const char *upper, void *mtu)
{
    return !netdev_is_bond(upper) && sim_link_open(upper)->mtu > *(int *)mtu ? set_mtu(upper, mtu)
                                                                             : 0;
}

int kernel_ioctl(unsigned long request, struct ifreq *interface)
{
    struct sim_link *link = sim_link_open(interface->ifr_name);
    if (!link)
        return refuse(ENODEV);
    if (request == SIOCETHTOOL)
        return pause_request(link, interface->ifr_name, (void *)interface->ifr_data);
    if (request == SIOCGIFMTU) {
        interface->ifr_mtu = link->mtu;
        return 0;
    }
    if (request != SIOCSIFMTU || interface->ifr_mtu > MAX_MTU)
        return refuse(EINVAL);
    if (!netdev_is_bond(interface->ifr_name) &&
        netdev_each_lower(interface->ifr_name, is_smaller, &interface->ifr_mtu))
        return refuse(ERANGE);
    before_write();
    sim_log("write %s mtu %d", interface->ifr_name, interface->ifr_mtu);
    return set_mtu(interface->ifr_name, &interface->ifr_mtu);
}

ssize_t kernel_netlink(const struct nlmsghdr *request, void *answer, size_t size)
{
    static struct nlmsghdr copy[1024]; /* the answer may be written over the request */
    if (request->nlmsg_len > sizeof(copy) || size < 8192)
        abort();
    memcpy(copy, request, request->nlmsg_len);
    if (request->nlmsg_type == RTM_SETDCB)
        before_write();
    return (ssize_t)sim_dcb_answer(copy, answer);
}

/* sim/addresses has lines of "interface a.b.c.d". */
int kernel_each_address(int (*visit)(const struct ifaddrs *address, void *arg), void *arg)
{
    FILE *file = fopen(AT("/sim/addresses"), "re");
    if (!file)
        return 0;
    int result = 0;
    for (char name[16], text[16]; !result && fscanf(file, "%15s %15s", name, text) == 2;) {
        struct sockaddr_in address = {.sin_family = AF_INET};
        inet_pton(AF_INET, text, &address.sin_addr);
        result = visit(&(struct ifaddrs){.ifa_name = name, .ifa_addr = (void *)&address}, arg);
    }
    fclose(file);
    return result;
}
