#include "verbs/device/made_up.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define PORTS_MAX 8
#define GIDS_MAX  16

static struct surveyed_port ports[PORTS_MAX];
static struct surveyed_gid gids[PORTS_MAX][GIDS_MAX];

struct survey host = {.ports = ports};
struct nic_request request = {.gid_index = -1, .pkey = -1};
struct selection selection;

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void made_up_down(void)
{
    for (size_t i = 0; i < host.count; i++)
        if (ports[i].path[0])
            nftw(ports[i].path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

void write_sysfs(struct surveyed_port *port, const char *name, const char *line)
{
    if (!port->path[0]) {
        snprintf(port->path, sizeof(port->path), "/tmp/verve-sysfs-XXXXXX");
        cr_assert(mkdtemp(port->path));
    }
    struct text path = {0};
    text_add(&path, "%s/%s", port->path, name);
    for (char *slash = path.chars + strlen(port->path); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path.chars, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path.chars, "we");
    cr_assert(file);
    fprintf(file, "%s\n", line);
    fclose(file);
}

struct surveyed_port *add_port(const char *device, int number, enum port_kind kind,
                               enum ibv_port_state state)
{
    struct surveyed_port *port = &ports[host.count];
    *port = (struct surveyed_port){
        .number = (uint8_t)number,
        .kind = kind,
        .attr = {.state = state, .active_mtu = IBV_MTU_4096},
        .numa_node = -1,
        .forced_class = -1,
        .gids = gids[host.count++],
    };
    snprintf(port->device, sizeof(port->device), "%s", device);
    return port;
}

struct in6_addr address_of(const char *text)
{
    struct ip_prefix prefix;
    cr_assert_eq(ip_prefix_parse(&prefix, text), 0);
    return prefix.address;
}

struct surveyed_gid *add_gid(struct surveyed_port *port, int index, const char *address,
                             enum ibv_gid_type type, const char *netdev)
{
    struct surveyed_gid *gid = &port->gids[port->gid_count++];
    *gid = (struct surveyed_gid){
        .index = (uint8_t)index, .address = address_of(address), .type = type, .foreign = !netdev};
    snprintf(gid->netdev, sizeof(gid->netdev), "%s", netdev ? netdev : "");
    return gid;
}

struct surveyed_port *add_connectx(const char *device, int number, enum ibv_port_state state,
                                   const char *netdev, const char *address)
{
    struct surveyed_port *port = add_port(device, number, PORT_ROCE, state);
    add_gid(port, 0, "fe80::1", V1, netdev);
    add_gid(port, 1, "fe80::1", V2, netdev);
    if (address) {
        add_gid(port, 2, address, V1, netdev);
        add_gid(port, 3, address, V2, netdev);
    }
    return port;
}

void add_four_nics(void)
{
    add_connectx("mlx5_0", 1, IBV_PORT_ACTIVE, "eth0", "203.0.113.5");
    add_connectx("mlx5_1", 1, IBV_PORT_DOWN, "eth1", NULL);
    add_connectx("mlx5_2", 1, IBV_PORT_DOWN, "eth2", NULL);
    add_connectx("mlx5_3", 1, IBV_PORT_ACTIVE, "eth3", "10.3.0.5");
}

void ask_device(const char *device)
{
    request.by = NIC_BY_DEVICE;
    snprintf(request.device, sizeof(request.device), "%s", device);
}

void ask_port_index(int index)
{
    request.by = NIC_BY_PORT_INDEX;
    request.port_index = index;
}

void ask_netdev(const char *netdev)
{
    request.by = NIC_BY_NETDEV;
    snprintf(request.netdev, sizeof(request.netdev), "%s", netdev);
}

void ask_subnet(const char *subnet)
{
    request.by = NIC_BY_SUBNET;
    cr_assert_eq(ip_prefix_parse(&request.subnet, subnet), 0);
}

const char *chosen(void)
{
    static char text[128];
    if (choose_nic(&host, &request, NULL, &selection))
        return verve_errmsg();
    const struct nic_choice *choice = &selection.choice;
    snprintf(text, sizeof(text), "%s:%u gid %u", choice->device, choice->port, choice->gid_index);
    return text;
}

void expect_refusal(int error, const char *text)
{
    cr_expect_eq(choose_nic(&host, &request, NULL, &selection), error, "for '%s'", text);
    cr_expect(strstr(verve_errmsg(), text), "wanted '%s' in: %s", text, verve_errmsg());
}
