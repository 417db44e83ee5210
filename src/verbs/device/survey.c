#include "verbs/device/survey.h"

#include "base/error.h"
#include "base/sysfs.h"
#include "verbs/device/quirks.h"

#include <dirent.h>
#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIDS_MAX 256 /* an address handle has 8 bits for the index */

static int out_of_memory(void)
{
    return fail(-ENOMEM, "out of memory while listing the RDMA ports");
}

static int read_forced_class(const struct surveyed_port *port)
{
    static const char label[] = "Global tclass=";
    char line[SYSFS_LINE_SIZE];
    sysfs_line(line, "%s/tc/%u/traffic_class", port->path, port->number);
    if (strncmp(line, label, strlen(label)) != 0)
        return -1;
    return (int)strtol(line + strlen(label), NULL, 10);
}

static struct surveyed_port *add_port(struct survey *survey, struct ibv_device *device,
                                      unsigned number)
{
    struct surveyed_port *grown = reallocarray(survey->ports, survey->count + 1, sizeof(*grown));
    if (!grown)
        return NULL;
    survey->ports = grown;
    struct surveyed_port *port = &grown[survey->count++];
    *port = (struct surveyed_port){.number = (uint8_t)number};
    snprintf(port->device, sizeof(port->device), "%s", ibv_get_device_name(device));
    snprintf(port->path, sizeof(port->path), "%s", device->ibdev_path);
    port->numa_node = (int)sysfs_number(-1, "%s/device/numa_node", port->path);
    port->forced_class = read_forced_class(port);
    return port;
}

/* Its ports still count as sysfs shows them, so that port_index does not depend on who asks. */
static int add_closed_device(struct survey *survey, struct ibv_device *device, int error)
{
    for (unsigned number = 1; number <= UINT8_MAX; number++) {
        long long state = sysfs_number(-1, "%s/ports/%u/state", device->ibdev_path, number);
        if (state < 0 && number > 1)
            break;
        struct surveyed_port *port = add_port(survey, device, number);
        if (!port)
            return out_of_memory();
        port->error = error > 0 ? error : EIO;
        port->attr.state = state < 0 ? IBV_PORT_NOP : (enum ibv_port_state)state;
    }
    return 0;
}

/* Entry by entry, because holes and other containers' entries may fail with any error. */
static int read_gids(struct surveyed_port *port, struct ibv_context *context,
                     const struct ifaddrs *interfaces)
{
    int len = MIN(port->attr.gid_tbl_len, GIDS_MAX);
    port->gids = calloc((size_t)MAX(len, 1), sizeof(*port->gids));
    if (!port->gids)
        return out_of_memory();
    for (int index = 0; index < len; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(context, port->number, (uint32_t)index, &entry, 0))
            continue;
        struct surveyed_gid gid = {.index = (uint8_t)index, .type = entry.gid_type};
        memcpy(&gid.address, entry.gid.raw, sizeof(gid.address));
        /* Some drivers fill unused entries with the bare subnet prefix. */
        if (!entry.gid.global.interface_id &&
            (IN6_IS_ADDR_UNSPECIFIED(&gid.address) || IN6_IS_ADDR_LINKLOCAL(&gid.address)))
            continue;
        if (port->kind == PORT_ROCE) {
            char name[IF_NAMESIZE];
            survey_place_gid(&gid, if_indextoname(entry.ndev_ifindex, name), interfaces);
            gid.netdev_mtu = survey_netdev_mtu(port, gid.netdev);
        }
        port->gids[port->gid_count++] = gid;
    }
    return 0;
}

static int read_pkeys(struct surveyed_port *port, struct ibv_context *context)
{
    port->pkeys = calloc(MAX(port->attr.pkey_tbl_len, 1U), sizeof(*port->pkeys));
    if (!port->pkeys)
        return out_of_memory();
    port->pkey_count = port->attr.pkey_tbl_len;
    for (size_t index = 0; index < port->pkey_count; index++) {
        __be16 pkey;
        if (ibv_query_pkey(context, port->number, (int)index, &pkey) == 0)
            port->pkeys[index] = ntohs(pkey);
    }
    return 0;
}

static int read_port(struct surveyed_port *port, struct ibv_context *context, uint32_t vendor_id,
                     const struct ifaddrs *interfaces)
{
    int error = ibv_query_port(context, port->number, &port->attr);
    if (error) {
        port->error = abs(error);
        port->attr = (struct ibv_port_attr){.state = IBV_PORT_NOP};
        return 0;
    }
    if (context->device->transport_type == IBV_TRANSPORT_IWARP || vendor_id == VENDOR_AMAZON) {
        port->kind = vendor_id == VENDOR_AMAZON ? PORT_EFA : PORT_IWARP;
        return 0;
    }
    port->kind = port->attr.link_layer == IBV_LINK_LAYER_ETHERNET ? PORT_ROCE : PORT_INFINIBAND;
    error = read_gids(port, context, interfaces);
    if (error || port->kind == PORT_ROCE)
        return error;
    error = read_pkeys(port, context);
    return error ? error : survey_ipoib(port, interfaces);
}

static int add_device(struct survey *survey, struct ibv_device *device,
                      const struct ifaddrs *interfaces)
{
    struct ibv_context *context = ibv_open_device(device);
    if (!context)
        return add_closed_device(survey, device, errno);
    struct ibv_device_attr attr;
    int error = ibv_query_device(context, &attr);
    if (error) {
        ibv_close_device(context);
        return add_closed_device(survey, device, abs(error));
    }
    for (unsigned number = 1; !error && number <= attr.phys_port_cnt; number++) {
        struct surveyed_port *port = add_port(survey, device, number);
        if (port)
            snprintf(port->firmware, sizeof(port->firmware), "%.63s", attr.fw_ver);
        error = port ? read_port(port, context, attr.vendor_id, interfaces) : out_of_memory();
    }
    ibv_close_device(context);
    return error;
}

static int compare_ports(const void *a, const void *b)
{
    const struct surveyed_port *left = a;
    const struct surveyed_port *right = b;
    int order = strverscmp(left->device, right->device);
    return order ? order : left->number - right->number;
}

static int add_devices(struct survey *survey, struct ibv_device **devices, const char *only)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces))
        return fail_errno("cannot list the network interfaces");
    int error = 0;
    for (; *devices && !error; devices++)
        if (!only || strcmp(only, ibv_get_device_name(*devices)) == 0)
            error = add_device(survey, *devices, interfaces);
    freeifaddrs(interfaces);
    return error;
}

int survey_take(struct survey *survey, const char *device)
{
    *survey = (struct survey){0};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices)
        return errno == ENOSYS ? 0 : fail_errno("cannot list the RDMA devices");
    int error = add_devices(survey, devices, device);
    ibv_free_device_list(devices);
    if (error)
        survey_free(survey);
    else if (survey->count)
        qsort(survey->ports, survey->count, sizeof(*survey->ports), compare_ports);
    return error;
}

void survey_free(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        free(survey->ports[i].gids);
        free(survey->ports[i].pkeys);
        free(survey->ports[i].ipoib);
    }
    free(survey->ports);
    *survey = (struct survey){0};
}

static bool is_surveyed(const struct survey *survey, const char *device)
{
    for (size_t i = 0; i < survey->count; i++)
        if (strcmp(survey->ports[i].device, device) == 0)
            return true;
    return false;
}

void survey_describe_unlisted(const struct survey *survey, const char *class_folder,
                              struct text *out)
{
    DIR *folder = opendir(class_folder);
    if (!folder)
        return;
    struct text names = {0};
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.' || is_surveyed(survey, entry->d_name))
            continue;
        text_separate(&names, ", ");
        text_add(&names, "%s", entry->d_name);
    }
    closedir(folder);
    if (names.len)
        text_add(out,
                 "libibverbs does not list the kernel's %s; install ibverbs-providers, load "
                 "ib_uverbs, and give a container its files in /dev/infiniband",
                 names.chars);
}

int survey_port_index(const struct survey *survey, const struct surveyed_port *port)
{
    int index = 0;
    for (const struct surveyed_port *before = survey->ports; before < port; before++)
        index += before->attr.state == IBV_PORT_ACTIVE;
    return port->attr.state == IBV_PORT_ACTIVE ? index : -1;
}
