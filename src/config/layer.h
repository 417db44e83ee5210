/* A layer is a group of settings laid over the earlier ones together: the top of a file, a profile,
 * the environment, or one verve_config_set. */
#ifndef VERVE_CONFIG_LAYER_H
#define VERVE_CONFIG_LAYER_H

#include "config/keys.h"

/* A bit for each entry of config_keys. */
typedef uint64_t key_set;

struct verve_config {
    struct settings settings;
    key_set given;
    bool port_came_with_nic; /* so it goes when a later layer names another NIC */
};

/* Start from {.config = ...}. */
struct layer {
    verve_config *config;
    key_set given;
    bool names_nic;
    int port; /* that this layer named; 0: none */
};

static inline key_set key_bit(const struct key *key)
{
    return (key_set)1 << (size_t)(key - config_keys) % (8 * sizeof(key_set));
}

void config_reset(verve_config *config);

/* After an error, the layer and its configuration are to be thrown away. */
int layer_set(struct layer *layer, const struct key *key, const char *value);

/* Lays the VERVE_<KEY> variables over `config`, less those that name a NIC if `keep_nic`. */
int config_read_environment(verve_config *config, bool keep_nic);

#endif
