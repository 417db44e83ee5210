#include "rack.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"

#define MAX_HOSTS 1024
#define LINE_SIZE 4096
#define BLANKS    " \t\r\n"
#define BOM       "\xef\xbb\xbf"

static bool is_text(const char *name)
{
    json_t *as_utf8 = json_string(name);

    json_decref(as_utf8);
    for (; *name; name++)
        if (iscntrl((unsigned char)*name))
            return false;
    return as_utf8 != NULL;
}

/* `where` starts each message. */
static void add_host(struct rack *rack, const char *where, const char *name, const char *devices)
{
    struct list list;

    if (!*name || !is_text(name) || !is_text(devices))
        app_usage_error("%sa host or device name is empty, or is not printable UTF-8", where);
    char flag[LINE_SIZE];
    snprintf(flag, sizeof(flag), "%sthe device list of %s", where, name);
    option_list(flag, devices, &list);
    if (rack->host_count && list.count != rack->width)
        app_usage_error("%s%s has %d devices and %s has %d; they are tested in pairs", where,
                        rack->hosts[0].name, rack->width, name, list.count);
    if (rack->host_count == MAX_HOSTS)
        app_usage_error("%smore than %d hosts", where, MAX_HOSTS);

    struct host *host = &rack->hosts[rack->host_count++];
    rack->width = list.count;
    host->name = text_of("%s", name);
    host->local = strcmp(name, "localhost") == 0;
    host->nics = allocate((size_t)list.count * sizeof(*host->nics));
    for (int i = 0; i < list.count; i++)
        host->nics[i] = (struct nic){.host = host, .name = text_of("%s", list.items[i])};
}

static void read_line(struct rack *rack, const char *where, char *line)
{
    for (char *at = line; *at; at++) {
        if (*at == '#' && (at == line || at[-1] == ' ')) {
            *at = '\0';
            break;
        }
        if (strchr(BLANKS, *at))
            *at = ' ';
    }
    char *devices = line + strspn(line, " ");
    char *name = strsep(&devices, " ");
    if (!*name)
        return;
    if (!devices || !devices[strspn(devices, " ")])
        app_usage_error("%s%s has no devices; write '[USER@]HOST DEVICE[,DEVICE]...'", where, name);
    for (int i = 0; i < rack->host_count; i++)
        if (strcasecmp(rack->hosts[i].name, name) == 0)
            app_usage_error("%s%s is listed twice", where, name);
    add_host(rack, where, name, devices);
    for (int i = 0; i < rack->width; i++)
        if (strchr(rack->hosts[rack->host_count - 1].nics[i].name, ' '))
            app_usage_error("%sjoin the devices of %s with commas", where, name);
}

static void read_hosts_file(struct rack *rack, const char *path)
{
    char line[LINE_SIZE], where[LINE_SIZE / 2];
    FILE *file = fopen(path, "re");

    for (int number = 1; file && fgets(line, sizeof(line), file); number++) {
        snprintf(where, sizeof(where), "%s:%d: ", path, number);
        if (!strchr(line, '\n') && !feof(file))
            app_usage_error("%sthe line is longer than %d bytes, or is not text", where,
                            LINE_SIZE - 2);
        read_line(rack, where, line + (strncmp(line, BOM, strlen(BOM)) == 0 ? strlen(BOM) : 0));
    }
    if (!file || ferror(file))
        app_usage_error("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    if (rack->host_count < 2)
        app_usage_error("%s must list at least two hosts", path);
}

void rack_create(struct rack *rack, const struct options *options)
{
    char **operands = options->args.operands;

    *rack = (struct rack){.options = options, .hosts = allocate(MAX_HOSTS * sizeof(struct host))};
    if (options->hosts_file) {
        read_hosts_file(rack, options->hosts_file);
    } else {
        add_host(rack, "", operands[0], operands[1]);
        add_host(rack, "", operands[2], operands[3]);
    }
    if (options->socket_direct && rack->width % 2)
        app_usage_error(
            "--sd needs an even number of devices: the ports, then their second halves");
    if (options->first_port + rack->host_count / 2 * rack->width - 1 > UINT16_MAX)
        app_usage_error("--port %d leaves too few ports", options->first_port);
}

void rack_destroy(struct rack *rack)
{
    for (int i = 0; i < rack_nic_count(rack); i++) {
        struct nic *nic = rack_nic(rack, i);
        free(nic->name);
        json_decref(nic->report);
        json_decref(nic->settings);
        json_decref(nic->steps);
        json_decref(nic->counters);
    }
    for (int i = 0; i < rack->host_count; i++) {
        free(rack->hosts[i].name);
        free(rack->hosts[i].nics);
        free(rack->hosts[i].facts);
    }
    free(rack->hosts);
}

/* An odd ring needs a third round for the pair that closes it. */
static int round_of_pair(int client, int host_count)
{
    return client == host_count - 1 && host_count % 2 ? 2 : client % 2;
}

bool rack_round(const struct rack *rack, int number, struct round *round)
{
    int hosts = rack->host_count;

    if (number >= (hosts == 2 ? 1 : 2 + hosts % 2))
        return false;
    *round = (struct round){allocate((size_t)rack_nic_count(rack) * sizeof(struct link)), 0};
    for (int client = 0; client < hosts; client++)
        for (int i = 0; round_of_pair(client, hosts) == number && i < rack->width; i++)
            round->links[round->count++] = (struct link){
                &rack->hosts[client].nics[i],
                &rack->hosts[(client + 1) % hosts].nics[i],
            };
    return true;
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
