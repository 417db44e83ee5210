/* The command line, checked, with every default filled in. */
#ifndef VERVE_ACCEPT_OPTIONS_H
#define VERVE_ACCEPT_OPTIONS_H

#include "bench/values.h"
#include "common/app.h"

#define UNSET (-1)

enum test {
    TEST_WRITE_BW,
    TEST_READ_BW,
    TEST_SEND_BW,
    TEST_WRITE_LAT,
    TEST_READ_LAT,
    TEST_SEND_LAT,
    TEST_VERVE_LAT,
    TEST_VERVE_RATE,
    TEST_VERVE_BW,
    TEST_INCAST,
    TEST_COUNT
};

enum connection {
    CONNECTION_RC,
    CONNECTION_XRC,
    CONNECTION_UC,
    CONNECTION_UD,
    CONNECTION_DC,
    CONNECTION_COUNT
};

/* Of a NIC by itself. All before the last can be waived. */
enum check {
    CHECK_SPEED,
    CHECK_PCIE,
    CHECK_ACS,
    CHECK_GPU_MEMORY,
    CHECK_FIRMWARE,
    CHECK_PLAN,
    CHECK_FAULTS,
    CHECK_DEVICE,
    CHECK_COUNT
};

#define BIT(number) (1u << (number))

extern const char *const test_names[TEST_COUNT];
extern const char *const connection_names[CONNECTION_COUNT];
extern const char *const check_names[CHECK_COUNT];

struct sizes {
    uint64_t bytes[LIST_MAX];
    int count;
};

struct options {
    struct app_args args; /* its configuration flags go to the Verve programs on each host */
    const char *hosts_file;
    const char *devices; /* of the hosts that have none in that file, or NULL */
    const char *path;    /* searched first on each host, or NULL */

    int parallel;       /* hosts that are logged in to at once */
    int rounds, fan_in; /* UNSET: by the number of hosts */
    uint32_t seed;
    bool same_rail;

    unsigned tests, connections, waived; /* BITs */
    struct sizes bw_sizes, lat_sizes;
    int seconds;
    int qps; /* UNSET: by the PCI layout */
    int first_port;
    bool one_way, socket_direct, ipsec;

    bool cuda, cuda_dmabuf;
    int client_gpu, server_gpu; /* UNSET: the one nearest the NIC */

    bool pinned, cores_given;
    cpu_set_t cores;

    double min_bw; /* Gb/s, or with `min_bw_is_share` a percentage of the line rate */
    bool min_bw_is_share;
    double max_lat, max_read_lat; /* us, one way for write and send */
    int64_t max_drops;            /* UNSET: 0 in lossless mode, otherwise any number */
};

/* Exits on bad usage. */
void options_parse(struct options *options, int argc, char **argv);

/* The BITs of the connection types that perftest has for `test`. */
unsigned connections_of(enum test test);

/* CHECK_COUNT if there is none. */
enum check check_named(const char *name);

#endif
