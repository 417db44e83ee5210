/* One RDMA device as the whole process shares it, and the endpoints' holds on its ports. */
#ifndef VERVE_VERBS_DEVICE_DEVICE_H
#define VERVE_VERBS_DEVICE_DEVICE_H

#include "base/list.h"
#include "verbs/device/nic.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

struct device {
    struct list node; /* in the process's table, whose lock also guards `users` */
    unsigned users;
    pid_t process; /* that opened it */
    char name[DEVICE_NAME_SIZE];
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_device_attr limits;
    atomic_bool dead;             /* for good: it failed or was removed */
    atomic_bool reports_last_wqe; /* it has raised that event, which some never do */

    pthread_mutex_t regions_lock;
    struct list regions; /* what nic_register has registered */

    pthread_mutex_t nics_lock; /* held while looking at a port, which is slow */
    struct list nics;

    pthread_mutex_t links_lock;
    struct list links; /* of struct async_events */
    bool timer_set;
    int timer_fd, stop_fd;
    pthread_t thread;
};

/* A local address that paths have been opened from. It lasts as long as its nic. */
struct local_gid {
    struct nic_choice choice;
    atomic_bool gone; /* the port no longer has this GID, LID or P_Key at this index */
    struct local_gid *next;
};

struct nic {
    struct list node; /* in device->nics */
    struct device *device;
    struct nic_request request;
    uint8_t port;
    _Atomic(const struct local_gid *) current;
    atomic_bool class_warned;

    /* Under device->nics_lock. */
    struct local_gid *gids;
    bool unusable;           /* the last selection failed */
    enum ibv_mtu active_mtu; /* at the last selection */
};

int device_open(struct device **result, const char *name);
void device_close(struct device *device);

/* Whether this process is a forked child of the one whose objects these are. */
bool device_inherited(const struct device *device);

/* Sets the sentence, and returns -ENODEV. */
COLD int device_dead_error(const struct device *device);

/* Verbs report failure as errno, -errno, or -1 with errno set. Returns a positive errno. */
int verbs_errno(int result);

#endif
