/* A snapshot of the machine's RDMA ports. Plain data, so that choosing needs no device. */
#ifndef VERVE_VERBS_DEVICE_SURVEY_H
#define VERVE_VERBS_DEVICE_SURVEY_H

#include "base/text.h"
#include "config/nic_request.h"

#include <infiniband/verbs.h>
#include <net/if.h>

enum port_kind {
    PORT_UNKNOWN, /* its device cannot be opened */
    PORT_ROCE,
    PORT_INFINIBAND,
    PORT_IWARP,
    PORT_EFA,
};

struct surveyed_gid {
    uint8_t index;
    struct in6_addr address;
    uint8_t prefix_length; /* bits of the 128, on Ethernet; 0: unknown */
    enum ibv_gid_type type;
    bool foreign;             /* it belongs to another network namespace */
    char netdev[IF_NAMESIZE]; /* empty if foreign, and on InfiniBand */
    uint32_t netdev_mtu;      /* bytes; 0: unknown */
};

/* An IPoIB interface, once for each of its addresses. InfiniBand GIDs do not mention these. */
struct surveyed_ipoib {
    char netdev[IF_NAMESIZE];
    struct in6_addr address; /* zero: none */
    uint16_t pkey;           /* 0: unknown */
};

struct surveyed_port {
    char device[DEVICE_NAME_SIZE];
    char path[IBV_SYSFS_PATH_MAX]; /* the device's folder in sysfs */
    uint8_t number;
    enum port_kind kind;
    int error;                 /* the errno that made it PORT_UNKNOWN */
    struct ibv_port_attr attr; /* of an unknown port, at most the state */
    char firmware[64];
    int numa_node;    /* -1: unknown */
    int forced_class; /* -1: none */

    struct surveyed_gid *gids; /* the valid entries, by index */
    size_t gid_count;
    uint16_t *pkeys; /* the whole table; InfiniBand only */
    size_t pkey_count;
    struct surveyed_ipoib *ipoib;
    size_t ipoib_count;
};

struct survey {
    struct surveyed_port *ports; /* in natural name order */
    size_t count;
};

/* Looks at one device, or with NULL at all; may block. A machine without RDMA has no ports. */
int survey_take(struct survey *survey, const char *device);
void survey_free(struct survey *survey);

/* Says which of the kernel's devices in `class_folder` the survey lacks, and the cure. Adds nothing
 * if it has them all. */
#define SURVEY_CLASS_FOLDER "/sys/class/infiniband"
void survey_describe_unlisted(const struct survey *survey, const char *class_folder,
                              struct text *out);

/* Its place among the active ports; -1 if it is not active. */
int survey_port_index(const struct survey *survey, const struct surveyed_port *port);

/* For the survey's own files. */

struct ifaddrs;

/* Sets `foreign`, `netdev` and `prefix_length` from this namespace's interfaces. `netdev` is what
 * the entry's interface number stands for here, or NULL. */
void survey_place_gid(struct surveyed_gid *gid, const char *netdev, const struct ifaddrs *all);
uint32_t survey_netdev_mtu(const struct surveyed_port *port, const char *netdev);
int survey_ipoib(struct surveyed_port *port, const struct ifaddrs *all);

#endif
