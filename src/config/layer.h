/* A layer is a group of settings laid over the earlier ones together: the top of a file, a profile,
 * the environment, or one verve_config_set. */
#ifndef VERVE_CONFIG_LAYER_H
#define VERVE_CONFIG_LAYER_H

#include "config/keys.h"

struct verve_config {
    struct settings settings;
    bool given[CONFIG_KEYS_MAX]; /* by key_index */
    bool port_came_with_nic;     /* so it goes when a later layer names another NIC */
};

/* Start from {.config = ...}. */
struct layer {
    verve_config *config;
    bool given[CONFIG_KEYS_MAX]; /* by key_index */
    bool names_nic, names_rails;
    int port; /* that this layer named; 0: none */
};

static inline size_t key_index(const struct config_key *key)
{
    return (size_t)(key - config_keys);
}

void config_reset(verve_config *config);

/* After an error, the layer and its configuration are to be thrown away. */
int layer_set(struct layer *layer, const struct config_key *key, const char *value);

/* Lays the VERVE_<KEY> variables over `config`, less those that name a NIC if `keep_nic`. */
int config_read_environment(verve_config *config, bool keep_nic);

#endif
