#include "config/layer.h"

#include "base/error.h"
#include "config/values.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool is_port(const struct config_key *key)
{
    return key->offset == offsetof(struct settings, nic.port);
}

static bool is_rails(const struct config_key *key)
{
    return key->offset == offsetof(struct settings, rails);
}

static bool is_subnet(const struct config_key *key)
{
    return key->offset == offsetof(struct settings, nic.subnet);
}

/* The others that are set narrow the choice, and nic_select checks that they agree. */
static enum nic_selector leading_selector(const struct nic_request *nic)
{
    if (nic->port_index >= 0)
        return NIC_BY_PORT_INDEX;
    if (nic->device[0])
        return NIC_BY_DEVICE;
    if (nic->netdev[0])
        return NIC_BY_NETDEV;
    return nic->subnet.length ? NIC_BY_SUBNET : NIC_BY_DEFAULT;
}

void config_reset(verve_config *config)
{
    memset(config, 0, sizeof(*config));
    for (size_t i = 0; i < config_key_count; i++)
        (void)key_parse(&config_keys[i], config_keys[i].initial, &config->settings);
}

static void forget_earlier_nic(struct layer *layer)
{
    struct nic_request *nic = &layer->config->settings.nic;
    bool keep_port = layer->port || !layer->config->port_came_with_nic;
    *nic = (struct nic_request){
        .port = keep_port ? nic->port : 0,
        .port_index = -1,
        .gid_index = nic->gid_index,
        .pkey = nic->pkey,
    };
    layer->names_nic = true;
}

/* `subnet` narrows the rails, also those of an earlier layer. The other selectors exclude them. */
static int settle_selector(struct settings *settings)
{
    static const char *const keys[] = {
        [NIC_BY_DEVICE] = "device", [NIC_BY_PORT_INDEX] = "port_index", [NIC_BY_NETDEV] = "netdev"};
    enum nic_selector by = leading_selector(&settings->nic);
    bool has_rails = settings->rails.all || settings->rails.count;
    if (has_rails && by != NIC_BY_DEFAULT && by != NIC_BY_SUBNET)
        return fail(-EINVAL, "rails and %s both choose the NIC; keep one, or give each a [profile]",
                    keys[by]);
    settings->nic.by = has_rails ? NIC_BY_RAILS : by;
    return 0;
}

static int parse_selector(struct layer *layer, const struct config_key *key, const char *value)
{
    struct settings *settings = &layer->config->settings;
    struct text before = {0};
    struct text after = {0};
    key_format(key, settings, &before);
    int error = key_parse(key, value, settings);
    if (error)
        return error;
    key_format(key, settings, &after);
    if (strcmp(before.chars, key->initial) != 0 && strcmp(before.chars, after.chars) != 0)
        return fail(-EINVAL,
                    "%s = %s disagrees with %s = %s above; keep one, or give each NIC a [profile]",
                    key->name, after.chars, key->name, before.chars);
    return settle_selector(settings);
}

/* `device` and `ib_port` can both name the port. */
static int set_nic(struct layer *layer, const struct config_key *key, const char *value)
{
    verve_config *config = layer->config;
    struct nic_request *nic = &config->settings.nic;
    if (!is_port(key) && !layer->names_nic)
        forget_earlier_nic(layer);
    if (!is_port(key) && !is_subnet(key) && !layer->names_rails)
        config->settings.rails = (struct rail_list){0};
    layer->names_rails |= is_rails(key);
    int earlier_port = is_port(key) ? layer->port : nic->port;
    nic->port = 0;
    int error =
        is_port(key) ? key_parse(key, value, &config->settings) : parse_selector(layer, key, value);
    if (error)
        return error;
    if (nic->port && layer->port && nic->port != layer->port)
        return fail(-EINVAL, "%s: port %d disagrees with port %d, which is also given; keep one",
                    key->name, nic->port, layer->port);
    if (nic->port)
        layer->port = nic->port;
    else
        nic->port = earlier_port;
    config->port_came_with_nic = layer->names_nic && layer->port;
    return 0;
}

/* The key of this layer that has set the same field another way, or NULL. */
static const struct config_key *given_twin(const struct layer *layer, const struct config_key *key)
{
    const struct config_key *twin = key->flags & KEY_VIEW ? key - 1 : key + 1;
    bool paired =
        (key->flags & KEY_VIEW) || (key_index(twin) < config_key_count && (twin->flags & KEY_VIEW));
    return paired && layer->given[key_index(twin)] ? twin : NULL;
}

static int check_twin(const struct layer *layer, const struct config_key *key, const char *value)
{
    const struct config_key *twin = given_twin(layer, key);
    if (!twin)
        return 0;
    struct settings changed = layer->config->settings;
    int error = key_parse(key, value, &changed);
    if (error)
        return error;
    const struct config_key *view = key->flags & KEY_VIEW ? key : twin;
    struct text before = {0};
    struct text after = {0};
    key_format(view, &layer->config->settings, &before);
    key_format(view, &changed, &after);
    if (strcmp(before.chars, after.chars) != 0)
        return fail(-EINVAL, "%s = %.32s disagrees with %s: they give %s %s and %s; keep one",
                    key->name, value + strspn(value, BLANKS), twin->name, view->name, after.chars,
                    before.chars);
    return 0;
}

int layer_set(struct layer *layer, const struct config_key *key, const char *value)
{
    layer->given[key_index(key)] = true;
    layer->config->given[key_index(key)] = true;
    if ((key->flags & KEY_SELECTOR) || is_port(key))
        return set_nic(layer, key, value);
    int error = check_twin(layer, key, value);
    return error ? error : key_parse(key, value, &layer->config->settings);
}

/* NULL if the variable is unset or empty, or was injected by Kubernetes, which turns a service
 * named verve-udp into VERVE_UDP_PORT=tcp://10.0.0.1:80. */
static const char *variable_of(const struct config_key *key, struct text *name)
{
    text_add(name, "VERVE_");
    for (const char *letter = key->name; *letter; letter++)
        text_add(name, "%c", toupper((unsigned char)*letter));
    const char *value = secure_getenv(name->chars);
    if (!value || !*value || (strstr(name->chars, "_PORT") && strstr(value, "://")))
        return NULL;
    return value;
}

int config_read_environment(verve_config *config, bool keep_nic)
{
    struct layer layer = {.config = config};
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text name = {0};
        const char *value = variable_of(key, &name);
        if (!value || (keep_nic && ((key->flags & KEY_SELECTOR) || is_port(key))))
            continue;
        /* Variables have no order, so VERVE_DSCP does not replace the ECN bits of VERVE_TOS. */
        int error = given_twin(&layer, key) ? check_twin(&layer, key, value)
                                            : layer_set(&layer, key, value);
        if (error)
            return fail(error, "%s: %s", name.chars, verve_errmsg());
    }
    return 0;
}
