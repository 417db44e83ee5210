/* The hosts under test, and what was learnt about them. Every `const char *` here is interned. */
#ifndef VERVE_ACCEPT_CLUSTER_H
#define VERVE_ACCEPT_CLUSTER_H

#include "options.h"

#define FACT_SIZE 256

enum rate {
    RATE_SPEED, /* Gb/s */
    RATE_LANES,
    RATE_PCIE_SPEED, /* GT/s */
    RATE_PCIE_LANES,
    RATE_COUNT
};

struct nic {
    struct host *host;
    const char *name; /* as the user wrote it */

    /* From the host's own programs. What they do not tell is "" or 0. */
    bool probed;          /* without that, it takes no part in the tests */
    const char *selected; /* verve-info's object, as text */
    const char *device, *netdev, *link_layer, *gid, *gid_type;
    int port, gid_index, tos, mtu, numa_node;
    int pkey_index, forced_tos; /* or UNSET */
    double rates[RATE_COUNT];
    const char *model, *firmware;
    const char *roce_mode, *service_level, *pfc, *trust;
    const char *card; /* the PCI address less its function */
    bool soft_roce;
    int gpu;

    long long *counters; /* changes over all tests, indexed as in counters.c */
    int counter_count;
    const char *failed_check; /* the first that it failed by itself, or NULL */
};

struct host {
    const char *name; /* [user@]host */
    bool local;       /* runs without ssh */
    struct nic *nics;
    char *facts;         /* lines of "key value" */
    const char *machine; /* the same for hosts that share a kernel */

    struct login *login; /* or NULL */
    struct job *jobs;    /* that are running */
    int last_job;
    char *failure; /* why it cannot be reached, or NULL */
};

struct cluster {
    const struct options *options;
    struct host *hosts;
    int host_count;
    int width; /* NICs of each host */
};

struct link {
    struct nic *client, *server;
    bool failed;
    double margin;          /* its worst result as a multiple of the threshold; INFINITY: none */
    const char *worst_test; /* that gave it */

    /* perftest's figures at the smallest and the largest size, to set Verve's against */
    struct raw_figure {
        double value; /* 0: none */
        uint64_t size;
    } send_latency[CONNECTION_COUNT], write_bandwidth;
};

/* Links that run at once. Those of one host pair, or of one incast, are adjacent. */
struct batch {
    struct link *links;
    int count;
};

/* From the operands or the hosts file. Exits if they are bad. */
void cluster_create(struct cluster *cluster, const struct options *options);
void cluster_destroy(struct cluster *cluster);

static inline int cluster_nic_count(const struct cluster *cluster)
{
    return cluster->host_count * cluster->width;
}

static inline struct nic *cluster_nic(const struct cluster *cluster, int index)
{
    return &cluster->hosts[index / cluster->width].nics[index % cluster->width];
}

/* In its host's list. */
static inline int nic_position(const struct nic *nic)
{
    return (int)(nic - nic->host->nics);
}

static inline int nic_index(const struct cluster *cluster, const struct nic *nic)
{
    return (int)(nic->host - cluster->hosts) * cluster->width + nic_position(nic);
}

static inline bool is_usable(const struct nic *nic)
{
    return nic->probed && !nic->host->failure;
}

bool is_roce(const struct nic *nic);

/* Copies the value of one of `host->facts`, or "". Returns `value`. */
__attribute__((format(printf, 3, 4))) const char *
host_fact(const struct host *host, char value[FACT_SIZE], const char *key, ...);

#endif
