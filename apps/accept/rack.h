/* The hosts under test, what was learnt about them, and who is paired with whom. */
#ifndef VERVE_ACCEPT_RACK_H
#define VERVE_ACCEPT_RACK_H

#include <jansson.h>

#include "options.h"

#define FACT_SIZE 256

struct nic {
    struct host *host;
    char *name; /* as the user wrote it */

    /* From the host's own programs, and as their JSON has it. */
    json_t *report;
    const json_t *selected, *port; /* parts of `report` */
    json_t *settings;
    json_t *steps;        /* verve-roce's; NULL if it did not run */
    char card[FACT_SIZE]; /* the PCI address less its function; empty if it has none */
    int gpu;

    json_t *counters; /* {group: {name: change}}, over all tests */
};

struct host {
    char *name; /* [user@]host */
    bool local; /* runs without ssh */
    struct nic *nics;
    char *facts; /* lines of "key value" */
};

struct rack {
    const struct options *options;
    struct host *hosts;
    int host_count;
    int width; /* NICs of each host */
};

/* A client and a server that talk over the NICs of one position in their lists. */
struct link {
    struct nic *client, *server;
};

/* Links that run at once. A host pair's links are adjacent, in the order of its NICs. */
struct round {
    struct link *links;
    int count;
};

/* From the operands or the hosts file. Exits if they are bad. */
void rack_create(struct rack *rack, const struct options *options);
void rack_destroy(struct rack *rack);

static inline int rack_nic_count(const struct rack *rack)
{
    return rack->host_count * rack->width;
}

static inline struct nic *rack_nic(const struct rack *rack, int index)
{
    return &rack->hosts[index / rack->width].nics[index % rack->width];
}

/* Each host meets the one before it and the one after it in a ring, so that a slow pair can be
 * blamed on one of its hosts. Within a round the pairs are disjoint. Returns false after the last;
 * otherwise the caller frees `round->links`. */
bool rack_round(const struct rack *rack, int number, struct round *round);

/* Asks every host about itself and its NICs. Returns an exit status, after saying what failed. */
int rack_probe(struct rack *rack);

/* After rack_probe. */
bool is_roce(const struct nic *nic);

/* Copies the value of one of `host->facts`, or "". Returns `value`. */
__attribute__((format(printf, 3, 4))) const char *
host_fact(const struct host *host, char value[FACT_SIZE], const char *key, ...);

#endif
