#include "placement.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "alloc.h"
#include "bench/fields.h"

#define LONGEST_SLICE 32
#define MAX_NODES     64

#define QPS_ALONE   4
#define QPS_SHARING 2

static bool same_machine(const struct host *one, const struct host *other)
{
    char first[FACT_SIZE], second[FACT_SIZE];

    return one == other || (*host_fact(one, first, "machine") &&
                            strcmp(first, host_fact(other, second, "machine")) == 0);
}

/* Null, for a host that does not say, counts as 0. */
static int node_of(const struct nic *nic)
{
    return (int)field_number(nic->port, "numa_node");
}

/* The `index`th, counting from 0, or UNSET. */
static int nth_core(const cpu_set_t *cores, int index)
{
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, cores) && index-- == 0)
            return core;
    return UNSET;
}

static cpu_set_t usable_cores(const struct host *host)
{
    char list[FACT_SIZE];
    cpu_set_t cores;

    if (!cpu_list_parse(host_fact(host, list, "allowed"), &cores))
        CPU_ZERO(&cores);
    if (CPU_COUNT(&cores) > 2)
        CPU_CLR(0, &cores);
    return cores;
}

static cpu_set_t cores_on_node(const struct host *host, int node, const cpu_set_t *among)
{
    char list[FACT_SIZE];
    cpu_set_t cores;

    if (!cpu_list_parse(host_fact(host, list, "node%d/cpulist", node), &cores))
        CPU_ZERO(&cores);
    CPU_AND(&cores, &cores, among);
    return cores;
}

/* Only its own node's NICs are placed by now, so a borrowed core displaces none of them. */
static int borrow_core(const struct nic *nic, const cpu_set_t *vacant)
{
    char distances[FACT_SIZE];
    const char *next = host_fact(nic->host, distances, "node%d/distance", node_of(nic));
    int best = nth_core(vacant, 0);
    long nearest = LONG_MAX;

    for (int node = 0; node < MAX_NODES && *next; node++) {
        char list[FACT_SIZE], *end;
        /* The distances are to the nodes that exist, whose numbers may have gaps. */
        if (!*host_fact(nic->host, list, "node%d/distance", node))
            continue;
        long distance = strtol(next, &end, 10);
        cpu_set_t cores = cores_on_node(nic->host, node, vacant);
        if (distance < nearest && CPU_COUNT(&cores)) {
            nearest = distance;
            best = nth_core(&cores, 0);
        }
        next = end;
    }
    return best;
}

static int core_of_slice(const struct options *options, struct nic *const *nics, int count,
                         int index)
{
    const struct nic *nic = nics[index];
    int sharers = 0, position = 0;

    for (int i = 0; i < count; i++) {
        if (!same_machine(nics[i]->host, nic->host) ||
            (!options->cores_given && node_of(nics[i]) != node_of(nic)))
            continue;
        sharers++;
        position += i < index;
    }
    if (options->cores_given)
        return nth_core(&options->cores, position);

    cpu_set_t usable = usable_cores(nic->host);
    cpu_set_t near = cores_on_node(nic->host, node_of(nic), &usable);
    int slice = sharers > 0 && CPU_COUNT(&near) > sharers ? CPU_COUNT(&near) / sharers : 1;
    return nth_core(&near, position * (slice < LONGEST_SLICE ? slice : LONGEST_SLICE));
}

void place_on_cores(const struct options *options, struct nic *const *nics, int count, int *cores)
{
    for (int i = 0; i < count; i++)
        cores[i] = options->pinned ? core_of_slice(options, nics, count, i) : UNSET;
    for (int i = 0; options->pinned && !options->cores_given && i < count; i++) {
        if (cores[i] != UNSET)
            continue;
        cpu_set_t vacant = usable_cores(nics[i]->host);
        for (int other = 0; other < count; other++)
            if (cores[other] != UNSET && same_machine(nics[other]->host, nics[i]->host))
                CPU_CLR(cores[other], &vacant);
        cores[i] = borrow_core(nics[i], &vacant);
    }
}

static bool shares_card(const struct rack *rack, const struct nic *nic)
{
    for (const struct nic *other = nic->host->nics; other < nic->host->nics + rack->width; other++)
        if (other != nic && nic->card[0] && strcmp(other->card, nic->card) == 0)
            return true;
    return false;
}

/* perftest needs the same number at both ends. */
int queue_pairs_for(const struct rack *rack, const struct link *link)
{
    if (rack->options->qps != UNSET)
        return rack->options->qps;
    return shares_card(rack, link->client) || shares_card(rack, link->server) ? QPS_SHARING
                                                                              : QPS_ALONE;
}

/* Newer drivers label the rows NIC0, NIC1 and so on, and add a legend: "  NIC0: mlx5_0". */
static void row_label(const char *matrix, const char *device, char label[FACT_SIZE])
{
    char alias[FACT_SIZE], name[FACT_SIZE];

    snprintf(label, FACT_SIZE, "%s", device);
    for (const char *line = strstr(matrix, "NIC Legend"); line; line = strchr(line + 1, '\n'))
        if (sscanf(line, " %255[^:\n]: %255s", alias, name) == 2 && strcmp(name, device) == 0)
            snprintf(label, FACT_SIZE, "%s", alias);
}

int nearest_gpu(const char *matrix, const char *device)
{
    char label[FACT_SIZE], cell[FACT_SIZE];
    int gpus = 0, used, found = UNSET;

    row_label(matrix, device, label);
    for (const char *at = matrix; (at = strstr(at, "\nGPU")); at++)
        gpus++;
    char *start = text_of("\n%s\t", label);
    const char *row = strstr(matrix, start);
    row = row ? row + strlen(start) : "";
    free(start);
    for (int gpu = 0; gpu < gpus && sscanf(row, "%255s%n", cell, &used) == 1; gpu++, row += used) {
        if (strcmp(cell, "PIX") == 0)
            return gpu;
        if (strcmp(cell, "PXB") == 0 && found == UNSET)
            found = gpu;
    }
    return found;
}

/* perftest has only IPv4 for its TCP connection. */
static bool is_remote_ipv4(const char *text)
{
    struct in_addr address;

    return inet_pton(AF_INET, text, &address) == 1 && ntohl(address.s_addr) >> 24 != 127;
}

/* A name may be an alias that only this machine's ssh knows, so the address of the login is better:
 * the server's own end of it, or for localhost this machine's end of the client's. */
const char *server_address(const struct link *link, char address[FACT_SIZE])
{
    const struct host *server = link->server->host, *client = link->client->host;
    const char *at = strrchr(server->name, '@');
    char login[FACT_SIZE];

    if (same_machine(client, server)) {
        snprintf(address, FACT_SIZE, "127.0.0.1");
        return address;
    }
    host_fact(server->local ? client : server, login, "ssh");
    int found =
        server->local ? sscanf(login, "%255s", address) : sscanf(login, "%*s %*s %255s", address);
    if (found == 1 && is_remote_ipv4(address))
        return address;
    if (!server->local || gethostname(address, FACT_SIZE))
        snprintf(address, FACT_SIZE, "%s", at ? at + 1 : server->name);
    return address;
}
