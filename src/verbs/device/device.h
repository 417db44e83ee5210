/* An RDMA device, the contexts that are open on it, and the endpoints' holds on its ports. */
#ifndef VERVE_VERBS_DEVICE_DEVICE_H
#define VERVE_VERBS_DEVICE_DEVICE_H

#include "base/list.h"
#include "memory/regions.h"
#include "verbs/device/nic.h"
#include "verbs/device/quirks.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

/* A device by its name, as the whole process shares it. It lasts through removals. */
struct hca {
    struct list node; /* in the process's table, whose lock also guards `users` */
    unsigned users;
    pid_t process; /* that opened it */
    char name[DEVICE_NAME_SIZE];
    char function[IBV_SYSFS_PATH_MAX + sizeof("/device")]; /* its PCI function's folder */
    int numa_node;                                         /* -1: unknown */
    atomic_uint next_vector;                               /* of completion interrupts */

    pthread_mutex_t open_lock; /* held while a context opens or closes; guards their `users` */
    struct list devices;
    struct list records;       /* of what is registered, the oldest first */
    struct regions regions;    /* the same, without keys */
    atomic_bool has_read_only; /* some of it is, or was */
};

/* One context, which endpoints share unless that would slow them. */
struct device {
    struct list node; /* in hca->devices */
    struct hca *hca;
    unsigned users;
    pid_t process; /* that opened it */
    uid_t user;    /* then */
    gid_t group;
    char name[DEVICE_NAME_SIZE];
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    const struct quirks *quirks;
    atomic_bool dead;             /* for good: it failed, was removed, or `refused` */
    atomic_bool refused;          /* the kernel no longer lets this process use the context */
    atomic_bool reports_last_wqe; /* it has raised that event, which some never do */
    atomic_bool class_warned, provider_noted;
    atomic_uint direct_passed, direct_failed; /* its self-test; a bit for each transport */

    struct regions regions; /* the HCA's, with this context's keys */

    pthread_mutex_t nics_lock; /* held while looking at a port, which is slow */
    struct list nics;          /* changes under watch.c's lock too */
    atomic_bool has_untold;
    atomic_uint port_events; /* so far */

    pthread_mutex_t links_lock;
    struct list links; /* of struct async_events */
    struct list jobs;  /* of struct slow_job */
    pthread_cond_t job_done;
    bool timer_set;
    atomic_bool stopping;
    int timer_fd, wake_fd;
    ino_t inode; /* of its folder in sysfs, where no event would tell of a removal; or 0 */
    pthread_t thread;
};

/* A local address that paths have been opened from. It lasts as long as its nic. */
struct local_gid {
    struct nic_choice choice;
    atomic_bool gone; /* the port no longer has this GID, LID or P_Key at this index */
    struct local_gid *next;
};

#define GID_CACHE_SIZE 8

/* The GID for paths whose control connection has this local address. */
struct gid_cache_entry {
    struct in6_addr local_ip;
    const struct local_gid *sgid;
    int64_t expires; /* ns */
};

enum nic_state {
    NIC_DOWN,
    NIC_USABLE,
    NIC_DEAD,
};

struct nic {
    struct list node; /* in device->nics */
    struct hca *hca;
    struct device *device; /* only nic_reopen changes it; NULL while it is away */
    struct nic_request request;
    uint8_t port;
    _Atomic(const struct local_gid *) current;
    struct ibv_td *thread_domain; /* NULL: the provider has none */
    struct ibv_pd *pd;            /* for queues that only the endpoint's thread posts to */
    int comp_vector;
    _Atomic(enum ibv_mtu) active_mtu; /* at the last selection */

    /* Under device->nics_lock. */
    struct local_gid *gids;
    struct gid_cache_entry gid_cache[GID_CACHE_SIZE];
    bool selection_failed;
    unsigned port_events_seen;

    /* Changed under watch.c's lock. */
    _Atomic(enum nic_state) state;
    atomic_uint downs; /* events that took its port down */
    bool untold;
    void (*changed)(void *arg);
    void *changed_arg;
};

int device_open(struct device **result, struct hca *hca);
void device_close(struct device *device);

/* Whether this process is a forked child of the one whose objects these are. */
bool device_inherited(const struct device *device);

/* Sets the sentence, and returns -ENODEV. */
COLD int device_dead_error(const struct device *device);

/* Verbs report failure as errno, -errno, or -1 with errno set. Returns a positive errno. */
int verbs_errno(int result);

#endif
