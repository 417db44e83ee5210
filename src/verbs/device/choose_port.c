/* The one port that fits a request. Where there is doubt it refuses, and lists what there is. */
#include "base/error.h"
#include "verbs/device/choose.h"
#include "verve.h"

#include <errno.h>
#include <string.h>

struct search {
    const struct survey *survey;
    const struct nic_request *request;
    const char *device; /* as the survey spells it; NULL: any */
};

/* The address that each interface of a RoCE port would give. */
static void describe_interfaces(const struct surveyed_port *port, struct text *out)
{
    for (size_t i = 0; i < port->gid_count; i++) {
        const struct surveyed_gid *gid = &port->gids[i];
        struct nic_request request = {.by = NIC_BY_NETDEV};
        memcpy(request.netdev, gid->netdev, sizeof(request.netdev));
        if (!gid->netdev[0] || choose_best_gid(port, &request, NULL) != gid)
            continue;
        char address[IP_TEXT_SIZE];
        text_add(out, ", %s", gid->netdev);
        if (!gid_is_link_local(gid))
            text_add(out, " %s", ip_format(&gid->address, address));
    }
}

static void describe_port(const struct survey *survey, const struct surveyed_port *port,
                          struct text *out)
{
    text_separate(out, ", ");
    text_add(out, "%s:%u (%s", port->device, port->number, port_state_name(port));
    if (port->attr.state == IBV_PORT_ACTIVE)
        text_add(out, ", port_index %d", survey_port_index(survey, port));
    if (port->kind == PORT_ROCE)
        describe_interfaces(port, out);
    else
        text_add(out, ", %s",
                 port->kind == PORT_UNKNOWN ? "cannot be opened" : port_kind_name(port));
    if (port->ipoib_count)
        text_add(out, ", %s", port->ipoib[0].netdev);
    text_add(out, ")");
}

void describe_ports(const struct survey *survey, struct text *out)
{
    for (int active = 1; active >= 0; active--)
        for (size_t i = 0; i < survey->count; i++)
            if ((survey->ports[i].attr.state == IBV_PORT_ACTIVE) == active)
                describe_port(survey, &survey->ports[i], out);
}

/* Ends the sentence that is already set with the list of ports. */
static int with_ports(int error, const struct survey *survey)
{
    struct text ports = {0};
    describe_ports(survey, &ports);
    return fail(error, "%s. The ports are %s", verve_errmsg(), ports.chars);
}

static int find_device(struct search *search)
{
    const struct survey *survey = search->survey;
    struct nearest nearest = {.typed = search->request->device};
    for (size_t i = 0; i < survey->count; i++) {
        search->device = survey->ports[i].device;
        if (strcmp(search->device, nearest.typed) == 0)
            return 0;
        nearest_offer(&nearest, search->device);
    }
    search->device = nearest.name;
    if (strcasecmp(nearest.name, nearest.typed) == 0)
        return 0;
    return with_ports(fail(-ENODEV, "there is no RDMA device '%s'", nearest.typed), survey);
}

static bool is_of_device(const struct search *search, const struct surveyed_port *port)
{
    return !search->device || strcmp(search->device, port->device) == 0;
}

static bool has_number(const struct search *search, const struct surveyed_port *port)
{
    return !search->request->port || search->request->port == port->number;
}

static bool has_index(const struct search *search, const struct surveyed_port *port)
{
    return search->request->by != NIC_BY_PORT_INDEX ||
           survey_port_index(search->survey, port) == search->request->port_index;
}

static bool fits(const struct search *search, const struct surveyed_port *port)
{
    return is_of_device(search, port) && has_number(search, port) && has_index(search, port) &&
           choose_has_address(port, search->request);
}

static int check_usable(const struct survey *survey, const struct surveyed_port *port)
{
    char reason[128];
    if (port->kind == PORT_UNKNOWN)
        return fail(-port->error,
                    "cannot open %s: %s; check that this user or container has its file in "
                    "/dev/infiniband",
                    port->device, strerror_r(port->error, reason, sizeof(reason)));
    if (port->kind == PORT_IWARP)
        return fail(-EOPNOTSUPP,
                    "%s speaks iWARP, and Verve needs RoCE or InfiniBand; switch the card to RoCE "
                    "if it can, name another device, or set transports = udp",
                    port->device);
    if (port->kind == PORT_EFA)
        return fail(-EOPNOTSUPP,
                    "%s is an Elastic Fabric Adapter, and Verve needs RoCE or InfiniBand; set "
                    "transports = udp, which uses the instance's ordinary interface",
                    port->device);
    if (port->attr.state == IBV_PORT_ACTIVE)
        return 0;
    bool unmanaged = port->attr.state == IBV_PORT_INIT || port->attr.state == IBV_PORT_ARMED;
    error_set("%s:%u is not active (%s); %s", port->device, port->number, port_state_name(port),
              unmanaged ? "no subnet manager has configured it, so start one, such as opensm"
                        : "check its cable and bring its link up");
    return with_ports(-ENETDOWN, survey);
}

/* Names the key that no port meets, or else says that the keys disagree. */
static int refuse_no_fit(const struct search *search)
{
    const struct nic_request *request = search->request;
    struct nic_request by_netdev = *request;
    by_netdev.subnet.length = 0;
    struct nic_request by_subnet = *request;
    by_subnet.netdev[0] = '\0';
    bool number = false, index = false, netdev = false, subnet = false;
    for (size_t i = 0; i < search->survey->count; i++) {
        const struct surveyed_port *port = &search->survey->ports[i];
        if (search->device && is_of_device(search, port) && port->kind == PORT_UNKNOWN)
            return check_usable(search->survey, port);
        number |= is_of_device(search, port) && has_number(search, port);
        index |= has_index(search, port);
        netdev |= choose_has_address(port, &by_netdev);
        subnet |= choose_has_address(port, &by_subnet);
    }

    struct text asked = {0};
    describe_request(request, &asked);
    if (!number)
        error_set("%s has %s port %d", search->device ? search->device : "no RDMA device",
                  search->device ? "no" : "a", request->port);
    else if (!index)
        error_set("no active port has port_index %d, which counts from 0", request->port_index);
    else if (!netdev)
        error_set("no RDMA port has a GID on the interface '%s'; check its name, and that it has "
                  "an address",
                  request->netdev);
    else if (!subnet)
        error_set("no RDMA port has an address of this network namespace that fits %s",
                  asked.chars);
    else
        return with_ports(fail(-EINVAL, "%s disagree: no port fits them all", asked.chars),
                          search->survey);
    return with_ports(-ENODEV, search->survey);
}

static int refuse_several(const struct search *search, const struct surveyed_port *example,
                          size_t active)
{
    struct text asked = {0};
    describe_request(search->request, &asked);
    if (!active)
        error_set("no RDMA port%s%s is active; check the cables and links",
                  asked.len ? " with " : "", asked.chars);
    else if (asked.len)
        error_set("%zu active ports fit %s; name one, as in device = %s:%u", active, asked.chars,
                  example->device, example->number);
    else
        error_set("%zu RDMA ports are active and none is chosen; name one with device (-d), "
                  "port_index, netdev or subnet",
                  active);
    return with_ports(active ? -EINVAL : -ENETDOWN, search->survey);
}

static int refuse_no_device(const struct nic_request *request)
{
    struct text asked = {0};
    describe_request(request, &asked);
    return fail(-ENODEV,
                "libibverbs finds no RDMA device%s%s; check the driver, the ibverbs-providers "
                "package and /dev/infiniband, or set transports = udp",
                asked.len ? " for " : "", asked.chars);
}

static bool is_unsupported(const struct surveyed_port *port)
{
    return port->kind == PORT_IWARP || port->kind == PORT_EFA;
}

int choose_nic(const struct survey *survey, const struct nic_request *request,
               const struct in6_addr *current, struct selection *selection)
{
    *selection = (struct selection){0};
    if (!survey->count)
        return refuse_no_device(request);
    struct search search = {survey, request, NULL};
    int error = request->device[0] ? find_device(&search) : 0;
    if (error)
        return error;

    const struct surveyed_port *found = NULL;
    const struct surveyed_port *unsupported = NULL; /* it makes no other port doubtful */
    size_t fitting = 0;
    size_t active = 0;
    for (const struct surveyed_port *port = survey->ports; port < survey->ports + survey->count;
         port++) {
        if (!fits(&search, port))
            continue;
        if (is_unsupported(port)) {
            unsupported = unsupported ? unsupported : port;
            continue;
        }
        bool up = port->attr.state == IBV_PORT_ACTIVE;
        if (!found || (up && !active))
            found = port;
        fitting++;
        active += up;
    }
    found = found ? found : unsupported;
    if (!found)
        return refuse_no_fit(&search);
    if (fitting > 1 && active != 1)
        return refuse_several(&search, found, active);
    selection->port = found;
    error = check_usable(survey, found);
    return error ? error : choose_address(request, current, selection);
}
