#include "host/port_settings.h"

#include "base/error.h"

#include <errno.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct port_settings *port_settings_add(struct list *ports, const struct roce_port *port,
                                        const struct settings *settings, const char *origin)
{
    struct port_settings *entry = calloc(1, sizeof(*entry));
    if (!entry)
        return fail(NULL, "out of memory for the settings of %s", port->device);
    snprintf(entry->origin, sizeof(entry->origin), "%s", origin);
    entry->port = *port;
    entry->settings = *settings;
    list_append(ports, &entry->link);
    return entry;
}

struct addition {
    struct list *ports;
    const struct settings *settings;
    const char *origin;
};

static int add_port(const struct roce_port *port, void *arg)
{
    const struct addition *addition = arg;
    return port_settings_add(addition->ports, port, addition->settings, addition->origin) ? 0
                                                                                          : -ENOMEM;
}

/* Each port gets settings that name it alone. */
static int add_rails(struct list *ports, const struct settings *settings, const char *origin)
{
    struct settings own = *settings;
    struct addition addition = {ports, &own, origin};
    own.rails = (struct rail_list){0};
    if (settings->rails.all) {
        own.nic.by = own.nic.subnet.length ? NIC_BY_SUBNET : NIC_BY_DEFAULT;
        return ports_each(&own.nic, add_port, &addition);
    }
    int error = 0;
    for (uint32_t i = 0; i < settings->rails.count && !error; i++) {
        own.nic = rail_request(settings, i);
        error = ports_each(&own.nic, add_port, &addition);
        if (error == -ENODEV && nic_request_as_netdev(&own.nic))
            error = ports_each(&own.nic, add_port, &addition);
    }
    return error;
}

int port_settings_add_named(struct list *ports, const struct nic_request *request,
                            const struct settings *settings, const char *origin)
{
    if (request->by == NIC_BY_RAILS)
        return add_rails(ports, settings, origin);
    return ports_each(request, add_port, &(struct addition){ports, settings, origin});
}

void port_settings_destroy(struct list *ports)
{
    list_for_each (node, ports)
        free(port_settings_of(node));
    list_init(ports);
}

bool port_settings_have_device(const char *device, const void *ports)
{
    list_for_each (node, (const struct list *)ports)
        if (!strcmp(port_settings_of(node)->port.device, device))
            return true;
    return false;
}

unsigned settings_priority(const struct settings *settings)
{
    return settings->session.tos >> 5;
}

int settings_check_class(const struct settings *settings, const char *origin)
{
    unsigned tos = settings->session.tos;
    if (settings->host.roce_mode == ROCE_LOSSY || settings_priority(settings) || !(tos >> 2))
        return 0;
    return fail(-EINVAL,
                "%s: tos %u is DSCP %u, on priority 0, where PFC would pause all TCP too; tos is "
                "the whole byte, so for DSCP %u set dscp = %u, which is tos = %u",
                origin, tos, tos >> 2, tos, tos, tos << 2 | IPTOS_ECN_ECT0);
}
