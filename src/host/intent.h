/* What one profile asks of one port, and the steps that follow from it. */
#ifndef VERVE_HOST_INTENT_H
#define VERVE_HOST_INTENT_H

#include "config/settings.h"
#include "host/plan.h"
#include "host/ports.h"

#define ORIGIN_SIZE 96

struct intent {
    struct list link;
    char origin[ORIGIN_SIZE]; /* "[storage]", for messages */
    struct roce_port port;
    bool absent; /* installed, but the port is not there now */
    struct settings settings;
};

#define intent_of(node) container_of(node, struct intent, link)

/* NULL if memory fails. */
struct intent *intents_add(struct list *intents, const struct roce_port *port,
                           const struct settings *settings, const char *origin);

/* Adds one for each RoCE port that `request` names. Fails as ports_each does. */
int intents_add_named(struct list *intents, const struct nic_request *request,
                      const struct settings *settings, const char *origin);
void intents_destroy(struct list *intents);

/* Whether the list at `intents` has a port of `device`. */
bool intents_have_device(const char *device, const void *intents);

/* The priority that RoCE travels on. */
unsigned settings_priority(const struct settings *settings);

/* Wishes for all that the intents ask for. */
void intents_wish(const struct list *intents, struct plan *plan);

/* Wishes for the settings of a freshly loaded driver, where those are known. */
void intents_wish_defaults(const struct list *intents, struct plan *plan);

/* Wishes our lines out of NCCL's configuration. */
void wish_nccl_away(struct plan *plan);

#endif
