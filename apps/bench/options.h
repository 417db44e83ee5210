/* The command line, checked, with every default filled in. */
#ifndef VERVE_BENCH_OPTIONS_H
#define VERVE_BENCH_OPTIONS_H

#include "flow.h"
#include "values.h"

#define MAX_THREADS 256

enum mode {
    MODE_SERVE,
    MODE_LAT,
    MODE_RATE,
    MODE_BW,
    MODE_LOAD,
    MODE_INCAST,
    MODE_POOL,
};

enum format {
    FORMAT_TABLE,
    FORMAT_JSON,
    FORMAT_CSV,
};

struct options {
    enum mode mode;
    struct list addresses; /* thread i uses address i and NIC i, each modulo their count */
    verve_config *nics[LIST_MAX];
    int nic_count;
    int threads;
    int sessions; /* for each thread */
    int senders, clients;

    uint64_t sizes[LIST_MAX];
    int size_count;
    int64_t reply_size;  /* -1: an echo */
    uint16_t call_flags; /* of a pool's calls */
    uint32_t depth;      /* 0: by size */
    uint64_t rates[LIST_MAX];
    int rate_count; /* 0: fractions of the measured peak */
    uint64_t calls; /* 0: run by time */
    double seconds, warmup;
    double work; /* seconds that a server spends on each call from a pool */
    int gpu;     /* CUDA's ordinal, or NO_GPU */
    bool bodies; /* this end or a server has a GPU */
    bool both_ways, verify, at_random, drains;

    bool events, pinned;
    cpu_set_t cores; /* that threads may be pinned to */

    enum format format;
    const char *plot;
};

const char *mode_name(enum mode mode);

/* Exits on bad usage. */
void options_parse(struct options *options, int argc, char **argv);
void options_free(struct options *options);

struct workload options_workload(const struct options *options, size_t size);

#endif
