#include "cluster.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "host_list.h"

#define MAX_HOSTS 65536

struct builder {
    struct cluster *cluster;
    json_t *listed; /* a key for each host; NULL if one may come twice */
};

static const char *checked_name(const char *where, const char *name)
{
    json_t *as_utf8 = json_string(name);

    if (!*name || !as_utf8 || strcmp(intern(name), name) != 0)
        app_usage_error("%sa host or device name is empty, or is not printable UTF-8", where);
    json_decref(as_utf8);
    return intern(name);
}

static void refuse_repeat(json_t *listed, const char *where, const char *name)
{
    const char *at = strrchr(name, '@');
    char *key = text_of("%s", at ? at + 1 : name);

    for (char *letter = key; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (json_object_get(listed, key))
        app_usage_error("%s%s is listed twice", where, name);
    json_object_set_new(listed, key, json_true());
    free(key);
}

static void add_host(void *arg, const char *where, const char *name, const struct names *devices)
{
    const struct builder *builder = arg;
    struct cluster *cluster = builder->cluster;

    name = checked_name(where, name);
    if (builder->listed)
        refuse_repeat(builder->listed, where, name);
    if (cluster->host_count && devices->count != cluster->width)
        app_usage_error("%s%s has %d devices and %s has %d; they are tested in pairs", where,
                        cluster->hosts[0].name, cluster->width, name, devices->count);
    if (cluster->host_count == MAX_HOSTS)
        app_usage_error("%smore than %d hosts", where, MAX_HOSTS);

    struct host *host = &cluster->hosts[cluster->host_count++];
    cluster->width = devices->count;
    host->name = name;
    host->local = strcmp(name, "localhost") == 0;
    host->nics = allocate((size_t)devices->count * sizeof(*host->nics));
    for (int i = 0; i < devices->count; i++) {
        host->nics[i] = (struct nic){.host = host, .name = checked_name(where, devices->items[i])};
        for (int earlier = 0; earlier < i; earlier++)
            if (host->nics[earlier].name == host->nics[i].name)
                app_usage_error("%sthe device %s of %s is named twice", where, host->nics[i].name,
                                name);
    }
}

static void add_operands(struct builder *builder, char **operands)
{
    struct list list;

    option_list("a list of devices", operands[1], &list);
    add_host(builder, "", operands[0], &(struct names){list.items, list.count});
}

void cluster_create(struct cluster *cluster, const struct options *options)
{
    struct builder builder = {cluster, NULL};

    /* The NICs point to their hosts, so those cannot move. Unused pages cost nothing. */
    *cluster =
        (struct cluster){.options = options, .hosts = allocate(MAX_HOSTS * sizeof(struct host))};
    if (options->hosts_file) {
        builder.listed = json_object();
        host_list_read(options->hosts_file, options->devices, add_host, &builder);
        json_decref(builder.listed);
        if (cluster->host_count < 2)
            app_usage_error("%s must list at least two hosts", options->hosts_file);
    } else {
        add_operands(&builder, options->args.operands);
        add_operands(&builder, options->args.operands + 2);
    }
    if (options->socket_direct && cluster->width % 2)
        app_usage_error(
            "--sd needs an even number of devices: the ports, then their second halves");
    int at_once = cluster->host_count < options->parallel ? cluster->host_count : options->parallel;
    if (options->first_port + at_once / 2 * cluster->width - 1 > UINT16_MAX)
        app_usage_error("--port %d leaves too few ports", options->first_port);
}

void cluster_destroy(struct cluster *cluster)
{
    for (int i = 0; i < cluster_nic_count(cluster); i++)
        free(cluster_nic(cluster, i)->counters);
    for (int i = 0; i < cluster->host_count; i++) {
        free(cluster->hosts[i].nics);
        free(cluster->hosts[i].facts);
        free(cluster->hosts[i].failure);
    }
    free(cluster->hosts);
}

bool is_roce(const struct nic *nic)
{
    return strcasecmp(nic->link_layer, "InfiniBand") != 0;
}

const char *host_fact(const struct host *host, char value[FACT_SIZE], const char *key, ...)
{
    va_list arguments;

    va_start(arguments, key);
    char *name = text_of_list(key, arguments);
    va_end(arguments);
    char *needle = text_of("\n%s ", name);
    const char *found = strstr(host->facts, needle);
    const char *start = found ? found + strlen(needle) : "";
    snprintf(value, FACT_SIZE, "%.*s", (int)strcspn(start, "\n"), start);
    free(needle);
    free(name);
    return value;
}
