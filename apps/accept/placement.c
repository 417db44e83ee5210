#include "placement.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "alloc.h"

#define LONGEST_SLICE 32
#define MAX_NODES     64

#define QPS_ALONE   4
#define QPS_SHARING 2

static bool same_machine(const struct host *one, const struct host *other)
{
    return one == other || (one->machine == other->machine && *one->machine);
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
    const char *next = host_fact(nic->host, distances, "node%d/distance", nic->numa_node);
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
            (!options->cores_given && nics[i]->numa_node != nic->numa_node))
            continue;
        sharers++;
        position += i < index;
    }
    if (options->cores_given)
        return nth_core(&options->cores, position);

    cpu_set_t usable = usable_cores(nic->host);
    cpu_set_t near = cores_on_node(nic->host, nic->numa_node, &usable);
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

static bool shares_card(const struct cluster *cluster, const struct nic *nic)
{
    for (const struct nic *other = nic->host->nics; other < nic->host->nics + cluster->width;
         other++)
        if (other != nic && *nic->card && other->card == nic->card)
            return true;
    return false;
}

/* perftest needs the same number at both ends. */
int queue_pairs_for(const struct cluster *cluster, const struct link *link)
{
    if (cluster->options->qps != UNSET)
        return cluster->options->qps;
    return shares_card(cluster, link->client) || shares_card(cluster, link->server) ? QPS_SHARING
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

static bool gpu_is_taken(const struct nic *nics, int count, int gpu)
{
    for (int i = 0; i < count; i++)
        if (nics[i].gpu == gpu)
            return true;
    return false;
}

/* The first GPU with this relation to `device` that none of `rivals` has, or UNSET. */
static int find_gpu(const char *matrix, const char *device, const char *relation,
                    const struct nic *rivals, int rival_count)
{
    char label[FACT_SIZE], cell[FACT_SIZE];
    int gpus = 0, used;

    row_label(matrix, device, label);
    for (const char *at = matrix; (at = strstr(at, "\nGPU")); at++)
        gpus++;
    char *start = text_of("\n%s\t", label);
    const char *row = strstr(matrix, start);
    row = row ? row + strlen(start) : "";
    free(start);
    for (int gpu = 0; gpu < gpus && sscanf(row, "%255s%n", cell, &used) == 1; gpu++, row += used)
        if (strcmp(cell, relation) == 0 && !gpu_is_taken(rivals, rival_count, gpu))
            return gpu;
    return UNSET;
}

void place_on_gpus(const char *matrix, struct nic *nics, int count)
{
    static const struct {
        const char *relation;
        bool shared;
    } choices[] = {{"PIX", false}, {"PXB", false}, {"PIX", true}, {"PXB", true}};

    for (int i = 0; i < count; i++)
        nics[i].gpu = UNSET;
    for (size_t choice = 0; choice < COUNT_OF(choices); choice++)
        for (int i = 0; i < count; i++)
            if (nics[i].probed && nics[i].gpu == UNSET)
                nics[i].gpu = find_gpu(matrix, nics[i].device, choices[choice].relation, nics,
                                       choices[choice].shared ? 0 : count);
}

static bool is_remote(const char *text, bool ipv6_too)
{
    struct in_addr ipv4;
    struct in6_addr ipv6;

    if (inet_pton(AF_INET, text, &ipv4) == 1)
        return ntohl(ipv4.s_addr) >> 24 != 127;
    return ipv6_too && inet_pton(AF_INET6, text, &ipv6) == 1 && !IN6_IS_ADDR_LOOPBACK(&ipv6) &&
           !IN6_IS_ADDR_LINKLOCAL(&ipv6);
}

/* A name may be an alias that only this machine's ssh knows, so the address of the login is better:
 * the server's own end of it, or for localhost this machine's end of the client's. perftest has had
 * IPv6 for its TCP connection only since 2023. */
const char *server_address(const struct nic *client_nic, const struct nic *server_nic,
                           bool for_perftest, char address[FACT_SIZE])
{
    const struct host *server = server_nic->host, *client = client_nic->host;
    const char *at = strrchr(server->name, '@');
    char login[FACT_SIZE];

    if (same_machine(client, server)) {
        snprintf(address, FACT_SIZE, "127.0.0.1");
        return address;
    }
    bool ipv6_too = !for_perftest || (*host_fact(client, login, "perftest_ipv6") &&
                                      *host_fact(server, login, "perftest_ipv6"));
    host_fact(server->local ? client : server, login, "ssh");
    int found =
        server->local ? sscanf(login, "%255s", address) : sscanf(login, "%*s %*s %255s", address);
    if (found == 1 && is_remote(address, ipv6_too))
        return address;
    if (!server->local || gethostname(address, FACT_SIZE))
        snprintf(address, FACT_SIZE, "%s", at ? at + 1 : server->name);
    return address;
}
