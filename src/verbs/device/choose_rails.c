/* The ports that `rails` stands for. */
#include "base/error.h"
#include "verbs/device/choose.h"

#include <errno.h>
#include <string.h>

static bool is_device(const struct survey *survey, const char *name)
{
    for (size_t i = 0; i < survey->count; i++)
        if (strcasecmp(survey->ports[i].device, name) == 0)
            return true;
    return false;
}

/* A name that no device has may be an interface's. */
static int resolve_name(const struct survey *survey, struct nic_request *request)
{
    if (request->by != NIC_BY_DEVICE || !survey->count || is_device(survey, request->device))
        return 0;
    if (nic_request_as_netdev(request)) {
        struct nic_request any_subnet = *request;
        any_subnet.subnet.length = 0;
        for (size_t i = 0; i < survey->count; i++)
            if (choose_has_address(&survey->ports[i], &any_subnet))
                return 0;
    }
    struct text ports = {0};
    describe_ports(survey, &ports);
    return fail(-ENODEV, "no RDMA device or interface has that name. The ports are %s",
                ports.chars);
}

/* As much as is known of a port that is down. Its addresses may have gone with its cable. */
static void describe_down_port(struct rail *rail)
{
    const struct surveyed_port *port = rail->selection.port;
    if (choose_address(&rail->request, NULL, &rail->selection) == 0)
        return;
    rail->selection.gid = NULL;
    rail->selection.choice = choose_port_only(port);
}

static int choose_named(const struct survey *survey, struct rail *rail)
{
    int error = resolve_name(survey, &rail->request);
    if (error)
        return error;
    struct nic_request port_only = rail->request;
    if (port_only.by != NIC_BY_SUBNET)
        port_only.subnet.length = 0;
    rail->down =
        choose_nic(survey, &port_only, NULL, &rail->selection) == -ENETDOWN && rail->selection.port;
    if (!rail->down)
        return choose_nic(survey, &rail->request, NULL, &rail->selection);
    describe_down_port(rail);
    return 0;
}

static int choose_listed(const struct survey *survey, const struct settings *settings,
                         struct rail rails[RAILS_MAX])
{
    const struct rail_list *list = &settings->rails;
    bool any_up = false;
    for (uint32_t i = 0; i < list->count; i++) {
        struct text name = {0};
        rail_format(&list->entries[i], &name);
        rails[i] = (struct rail){.request = rail_request(settings, i)};
        int error = choose_named(survey, &rails[i]);
        if (error)
            return fail(error, "rail %s: %s", name.chars, verve_errmsg());
        const struct surveyed_port *port = rails[i].selection.port;
        for (uint32_t earlier = 0; earlier < i; earlier++) {
            if (rails[earlier].selection.port != port)
                continue;
            text_add(&name, " and ");
            rail_format(&list->entries[earlier], &name);
            return fail(-EINVAL, "rails %s are both %s:%u; keep one", name.chars, port->device,
                        port->number);
        }
        any_up |= !rails[i].down;
    }
    if (any_up)
        return (int)list->count;
    struct text ports = {0};
    describe_ports(survey, &ports);
    return fail(-ENETDOWN, "no rail is active; check the cables and links. The ports are %s",
                ports.chars);
}

static bool can_talk(const struct nic_choice *a, const struct nic_choice *b)
{
    return a->ethernet == b->ethernet && a->roce_v1 == b->roce_v1 &&
           IN6_IS_ADDR_V4MAPPED(&a->gid) == IN6_IS_ADDR_V4MAPPED(&b->gid);
}

/* Every RoCE port has a link-local GID, which counts as an address only if gid_index names it. */
static bool has_address(const struct rail *rail)
{
    const struct surveyed_gid *gid = rail->selection.gid;
    return !rail->selection.choice.ethernet ||
           (!gid->foreign && (rail->request.gid_index >= 0 || !gid_is_link_local(gid)));
}

static int choose_all(const struct survey *survey, const struct nic_request *shared,
                      struct rail rails[RAILS_MAX])
{
    int count = 0;
    for (size_t i = 0; i < survey->count; i++) {
        const struct surveyed_port *port = &survey->ports[i];
        struct rail rail = {.request = *shared};
        rail.request.by = NIC_BY_DEVICE;
        rail.request.port = port->number;
        memcpy(rail.request.device, port->device, sizeof(port->device));
        if ((shared->port && shared->port != port->number) ||
            choose_nic(survey, &rail.request, NULL, &rail.selection) || !has_address(&rail) ||
            (count && !can_talk(&rails[0].selection.choice, &rail.selection.choice)))
            continue;
        if (count == RAILS_MAX)
            return fail(-EINVAL, "rails = all finds more than %d ports; list them, or set subnet",
                        RAILS_MAX);
        rails[count++] = rail;
    }
    if (count)
        return count;
    struct text asked = {0};
    struct text ports = {0};
    describe_request(shared, &asked);
    describe_ports(survey, &ports);
    return fail(-ENODEV,
                "rails = all finds no active RoCE or InfiniBand port with an address%s%s%s. The "
                "ports are %s",
                asked.len ? " that fits " : "", asked.chars,
                shared->gid_index >= 0 ? " at that gid_index" : "",
                ports.len ? ports.chars : "none");
}

int choose_rails(const struct survey *survey, const struct settings *settings,
                 struct rail rails[RAILS_MAX])
{
    if (settings->rails.all)
        return choose_all(survey, &settings->nic, rails);
    if (settings->rails.count)
        return choose_listed(survey, settings, rails);
    rails[0] = (struct rail){.request = settings->nic};
    int error = choose_nic(survey, &settings->nic, NULL, &rails[0].selection);
    return error ? error : 1;
}
