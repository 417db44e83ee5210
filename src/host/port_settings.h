/* What one profile asks of one port. */
#ifndef VERVE_HOST_PORT_SETTINGS_H
#define VERVE_HOST_PORT_SETTINGS_H

#include "base/list.h"
#include "config/settings.h"
#include "host/ports.h"

#define ORIGIN_SIZE 96

struct port_settings {
    struct list link;
    char origin[ORIGIN_SIZE]; /* "[storage]", for messages */
    struct roce_port port;
    bool absent; /* installed, but the port is not there now */
    struct settings settings;
};

#define port_settings_of(node) container_of(node, struct port_settings, link)

/* NULL if memory fails. */
struct port_settings *port_settings_add(struct list *ports, const struct roce_port *port,
                                        const struct settings *settings, const char *origin);

/* Adds one for each RoCE port that `request` names. Fails as ports_each does. */
int port_settings_add_named(struct list *ports, const struct nic_request *request,
                            const struct settings *settings, const char *origin);
void port_settings_destroy(struct list *ports);

/* Whether the list at `ports` has a port of `device`. */
bool port_settings_have_device(const char *device, const void *ports);

/* The priority that RoCE travels on. */
unsigned settings_priority(const struct settings *settings);

/* -EINVAL for PFC with DSCP 1 to 7, which is nearly always a DSCP that was typed as tos. */
int settings_check_class(const struct settings *settings, const char *origin);

#endif
