#include "host/intent.h"

#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct intent *intents_add(struct list *intents, const struct roce_port *port,
                           const struct settings *settings, const char *origin)
{
    struct intent *intent = calloc(1, sizeof(*intent));
    if (!intent)
        return fail(NULL, "out of memory for the settings of %s", port->device);
    snprintf(intent->origin, sizeof(intent->origin), "%s", origin);
    intent->port = *port;
    intent->settings = *settings;
    list_append(intents, &intent->link);
    return intent;
}

struct addition {
    struct list *intents;
    const struct settings *settings;
    const char *origin;
};

static int add_port(const struct roce_port *port, void *arg)
{
    const struct addition *addition = arg;
    return intents_add(addition->intents, port, addition->settings, addition->origin) ? 0 : -ENOMEM;
}

int intents_add_named(struct list *intents, const struct nic_request *request,
                      const struct settings *settings, const char *origin)
{
    return ports_each(request, add_port, &(struct addition){intents, settings, origin});
}

void intents_destroy(struct list *intents)
{
    list_for_each (node, intents)
        free(intent_of(node));
    list_init(intents);
}

bool intents_have_device(const char *device, const void *intents)
{
    list_for_each (node, (const struct list *)intents)
        if (!strcmp(intent_of(node)->port.device, device))
            return true;
    return false;
}

unsigned settings_priority(const struct settings *settings)
{
    return settings->session.tos >> 5;
}
