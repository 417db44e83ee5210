/* Which ports to act on, and with which profile's settings. */
#include "base/error.h"
#include "base/log.h"
#include "roce.h"

#include <errno.h>
#include <string.h>

#define TOP_ORIGIN "the top of the configuration"

struct layer_walk {
    const struct app_args *args;
    layer_visitor *visit;
    void *arg;
};

static int visit_layer(const char *profile, void *arg)
{
    const struct layer_walk *walk = arg;
    char origin[ORIGIN_SIZE] = TOP_ORIGIN;
    if (profile)
        snprintf(origin, sizeof(origin), "[%s]", profile);
    verve_config *config = app_config(walk->args, profile);
    int result = walk->visit(config_settings(config), origin, walk->arg);
    verve_config_free(config);
    return result;
}

int each_layer(const struct app_args *args, layer_visitor *visit, void *arg)
{
    struct layer_walk walk = {args, visit, arg};
    int result = visit_layer(args->profile, &walk);
    return result || args->profile ? result
                                   : config_each_profile(args->config_path, visit_layer, &walk);
}

/* Each name goes through the configuration's parser, which knows mlx5_3:1. */
static int request_for(const char *device, int port, struct nic_request *request)
{
    verve_config *config = verve_config_new();
    if (!config)
        return -ENOMEM;
    int error = verve_config_set(config, "device", device);
    *request = config_settings(config)->nic;
    request->port = request->port ? request->port : port;
    verve_config_free(config);
    if (!error && request->by != NIC_BY_DEVICE)
        return fail(-EINVAL, "'%s' names no device; give a name such as mlx5_0", device);
    return error;
}

static int choose_ports(struct list *ports, const struct names *devices, int port,
                        const struct settings *settings, const char *origin)
{
    struct nic_request request = {.by = NIC_BY_DEFAULT, .port = port};
    int error = devices->count ? 0 : port_settings_add_named(ports, &request, settings, origin);
    for (size_t i = 0; !error && i < devices->count; i++) {
        error = request_for(devices->items[i], port, &request);
        if (!error)
            error = port_settings_add_named(ports, &request, settings, origin);
    }
    return error;
}

static int require_some(const struct list *ports)
{
    return list_empty(ports) ? fail(-ENODEV, "none of the chosen ports runs RoCE") : 0;
}

int check_classes(const struct list *ports)
{
    list_for_each (node, ports)
        if (settings_check_class(&port_settings_of(node)->settings, port_settings_of(node)->origin))
            return -EINVAL;
    return 0;
}

int choose_devices(struct list *ports, const struct names *devices, const struct settings *settings,
                   const char *origin)
{
    int error = choose_ports(ports, devices, 0, settings, origin);
    return error ? error : require_some(ports);
}

struct choice {
    struct list *ports;
    const struct names *devices; /* NULL unless -d or --all chooses */
    struct nic_request flagged;  /* what the other flags say */
    bool named;
};

static int add_configured(const struct settings *settings, const char *origin, void *arg)
{
    struct choice *choice = arg;
    if (settings->nic.by == NIC_BY_DEFAULT)
        return 0;
    choice->named = true;
    int error = port_settings_add_named(choice->ports, &settings->nic, settings, origin);
    return error ? fail(error, "%s: %s", origin, verve_errmsg()) : 0;
}

/* A profile for a NIC that the flags did not choose may well name one that is not there. */
static int add_if_present(const struct settings *settings, const char *origin, void *arg)
{
    int error = add_configured(settings, origin, arg);
    return error == -ENODEV ? 0 : error;
}

/* Only the first layer is wanted, hence the 1. */
static int add_flagged(const struct settings *settings, const char *origin, void *arg)
{
    struct choice *choice = arg;
    struct settings own = *settings;
    if (choice->devices) /* the file's netdev says nothing of another NIC's GID */
        own.nic = (struct nic_request){.port_index = -1, .gid_index = own.nic.gid_index};
    int error = choice->devices ? choose_ports(choice->ports, choice->devices, choice->flagged.port,
                                               &own, origin)
                                : port_settings_add_named(choice->ports, &own.nic, &own, origin);
    return error ? error : 1;
}

/* Copies `args` without the flags that choose the NIC, and notes what those say. */
static int separate_flags(const struct app_args *args, struct app_args *rest,
                          struct nic_request *nic)
{
    *rest = *args;
    rest->setting_count = 0;
    verve_config *config = verve_config_new();
    if (!config)
        return -ENOMEM;
    for (int i = 0; i < args->setting_count; i++) {
        struct nic_request before = config_settings(config)->nic;
        verve_config_set(config, args->settings[i].key, args->settings[i].value);
        const struct nic_request *after = &config_settings(config)->nic;
        if (before.by == after->by && before.port == after->port)
            rest->settings[rest->setting_count++] = args->settings[i];
    }
    *nic = config_settings(config)->nic;
    verve_config_free(config);
    return 0;
}

static bool same_port(const struct port_settings *a, const struct port_settings *b)
{
    return a->port.number == b->port.number && !strcmp(a->port.device, b->port.device);
}

/* A port that has profiles of its own keeps their settings when a flag chooses it. */
static void prefer_profiles(struct list *ports, struct list *configured)
{
    list_for_each (node, ports) {
        bool replaced = false;
        list_for_each (other, configured) {
            if (!same_port(port_settings_of(node), port_settings_of(other)))
                continue;
            list_unlink(other);
            list_prepend(node->prev, other);
            replaced = true;
        }
        if (replaced) {
            list_unlink(node);
            free(port_settings_of(node));
        }
    }
}

static int choose_by_flags(struct choice *choice, const struct app_args *args,
                           const struct app_args *rest)
{
    int error = each_layer(args, add_flagged, choice);
    if (error < 0)
        return error;
    struct list configured;
    list_init(&configured);
    error = each_layer(rest, add_if_present, &(struct choice){.ports = &configured});
    prefer_profiles(choice->ports, &configured);
    port_settings_destroy(&configured);
    return error;
}

int choose_port_settings(struct list *ports, const struct app_args *args,
                         const struct names *devices, bool all)
{
    struct choice choice = {.ports = ports, .devices = all || devices->count ? devices : NULL};
    struct app_args rest;
    int error = separate_flags(args, &rest, &choice.flagged);
    if (error)
        return error;
    bool by_setting = choice.flagged.by != NIC_BY_DEFAULT;
    if (all + by_setting + (devices->count > 0) > 1)
        return fail(-EINVAL, "choose the devices with only one of -d, --all and --set");
    if (choice.devices || by_setting) {
        error = choose_by_flags(&choice, args, &rest);
    } else {
        error = each_layer(args, add_configured, &choice);
        if (!error && !choice.named)
            return fail(-ENOENT,
                        "no device is named; give -d DEVICE or --all, or set device in the "
                        "configuration (verve-info lists them)");
    }
    return error ? error : require_some(ports);
}

static int take_tos(const struct settings *settings, const char *origin, void *tos)
{
    (void)origin;
    *(unsigned *)tos = settings->session.tos;
    return 1;
}

void warn_of_default_class(const struct list *ports, const struct app_args *args)
{
    unsigned tos = 0;
    each_layer(args, take_tos, &tos);
    list_for_each (node, ports)
        if (port_settings_of(node)->settings.session.tos >> 2 == tos >> 2)
            return;
    log_warning(
        "programs that load no profile send tos %u, which is not set up; keys for all go at "
        "the top of the file",
        tos);
}
