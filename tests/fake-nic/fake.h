/*
 * A pretend kernel and device beneath the installed libibverbs and providers
 * (see ../simnic/README.md). Commands and work requests become verbs of the simulated NIC, here
 * called the model: inside this library every ibv_ name is the model's. The model's lock guards
 * all of these objects too.
 */
#ifndef VERVE_TESTS_FAKE_NIC_FAKE_H
#define VERVE_TESTS_FAKE_NIC_FAKE_H

#include "fake-nic/stepping.h"
#include "simnic/internal.h"

#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#define FAKE_PAGE_SIZE 4096
#define FAKE_SGES_MAX  64

struct fake_driver;

/* An open /dev/infiniband/uverbsN. */
struct fake_context {
    const struct fake_driver *driver;
    struct ibv_context *model;
    struct list objects; /* of fake_object, oldest first */
    struct list pages;   /* of fake_page */
    uint32_t *shared;    /* bnxt_re: the page through which the kernel answers */
};

struct fake_object {
    struct list node;
    struct fake_context *context;
    enum simnic_object kind;
    uint32_t handle;
    uint64_t user_handle;       /* names it in events */
    uint32_t events, cq_events; /* that the program has read */
    void *model;                /* an ibv_pd, an ibv_qp and so on */
};

/* Entries in the program's memory. The counters are the device's, and wrap. */
struct fake_ring {
    uint8_t *base;
    uint32_t entries, stride; /* a power of two; bytes */
    uint32_t next;            /* to read, or to write in a CQ */
    uint32_t oldest;          /* not completed, or not consumed in a CQ */
    const __be32 *record;     /* mlx5: its doorbell record */
    uint8_t *copy;            /* mlx5: the entries as the device read them */
};

struct fake_cq {
    struct fake_object object;
    struct list node;
    struct fake_ring ring;
    uint32_t last_arming; /* mlx5: the command */
};

struct fake_srq {
    struct fake_object object;
    struct fake_ring ring;
    uint32_t head; /* mlx5: the entry that its list leads to next */
    bool *owned;   /* mlx5: by the device, for each entry */
};

struct fake_qp {
    struct fake_object object;
    struct list node;
    struct fake_ring sends, receives;
    struct fake_srq *srq;
    uint64_t tag;                              /* what the provider wants in its completions */
    uint64_t dc_key;                           /* mlx5: of a target */
    uint32_t flags;                            /* mlx5: MLX5_QP_FLAG_ */
    uint32_t page_id;                          /* mlx5: of its doorbell */
    bool terminated;                           /* bnxt_re: the provider has been told to flush it */
    uint16_t records_seen[SIMNIC_LAG_MAX + 1]; /* at the latest steps */
};

/* mlx5: the last write to one doorbell register. */
struct fake_blueflame {
    uint32_t start, written, size; /* bytes: in the page, so far, and of the request's blocks */
    bool may_repeat;               /* the next may go to the same half */
    uint8_t request[256];
};

/* A page of doorbells. It has no access rights, so that each store reaches the device. */
struct fake_page {
    struct list node, in_context;
    struct fake_context *context;
    uint8_t *base;
    uint32_t id;
    struct fake_blueflame registers[2];
};

/* A completion, with the request that it ends. */
struct fake_completion {
    struct ibv_wc wc;
    struct fake_qp *qp;
    bool is_receive;
    uint32_t inline_len; /* bytes that go into the completion and not into the buffer */
    uint8_t inline_data[32];
};

/* `request` and `reply` are the driver's parts of a command. The model's object exists by then. */
struct fake_driver {
    uint32_t vendor_id;
    const char *pci_id;   /* as in a modalias */
    uint32_t inline_flag; /* in fake_qp.flags: short RC receives arrive inside the completion */
    void (*get_context)(struct fake_context *context, void *reply);
    int (*ioctl)(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header);
    void *(*map)(struct fake_context *context, off_t offset);
    void (*alloc_pd)(struct fake_object *pd, void *reply);
    void (*create_ah)(struct fake_object *ah, void *reply);
    void (*create_cq)(struct fake_cq *cq, const void *request, void *reply);
    void (*resize_cq)(struct fake_cq *cq, const void *request);
    void (*create_srq)(struct fake_srq *srq, const void *request, void *reply);

    /* Before the model's object exists, so it may change `init`. Returns 0 or an errno. */
    int (*plan_qp)(struct fake_qp *qp, struct ibv_qp_init_attr *init, const void *request);
    void (*create_qp)(struct fake_qp *qp, void *reply);
    void (*modified_qp)(struct fake_qp *qp, void *reply); /* by the extended command */
    void (*stop_qp)(struct fake_qp *qp);                  /* it was reset, or is about to go */

    void (*store)(struct fake_page *page, uint32_t offset, uint64_t value);
    void (*fetch_receives)(struct fake_qp *qp); /* where posting them rings no doorbell */
    void (*complete)(struct fake_cq *cq, const struct fake_completion *completion);
};

extern const struct fake_driver fake_mlx5, fake_bnxt_re;

static inline void *fake_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

static inline uint32_t fake_power_of_two(uint32_t at_least)
{
    uint32_t size = 1;
    while (size < at_least)
        size *= 2;
    return size;
}

static inline void *fake_entry(const struct fake_ring *ring, uint32_t counter)
{
    return ring->base + (size_t)(counter & (ring->entries - 1)) * ring->stride;
}

static inline struct sim_qp *fake_model_of(const struct fake_qp *qp)
{
    return QP(qp->object.model);
}

/* objects.c */
extern struct list fake_cqs, fake_qps;
void fake_object_add(struct fake_object *object, struct fake_context *context,
                     enum simnic_object kind, void *model);
void *fake_object_find(const struct fake_context *context, uint32_t handle,
                       enum simnic_object kind);         /* NULL: there is none */
int fake_object_destroy(struct fake_object *object);     /* 0 or an errno */
void fake_release_if_dead(struct fake_context *context); /* as the kernel does at a removal */
struct fake_qp *fake_find_qp(uint32_t number);
struct ib_uverbs_attr *fake_attribute(struct ib_uverbs_ioctl_hdr *header, uint16_t id);

/* descriptors.c */
enum fake_role {
    FAKE_COMMANDS = 1,
    FAKE_ASYNC_EVENTS,
    FAKE_CHANNEL,
};

struct fake_descriptor {
    _Atomic enum fake_role role; /* 0: none of ours; read without the lock */
    struct fake_context *context;
    struct fake_object *channel;
};

struct fake_descriptor *fake_descriptor(int fd); /* NULL: none of ours */
void fake_descriptor_add(int fd, enum fake_role role, struct fake_context *context,
                         struct fake_object *channel);

/* commands.c and queries.c; each returns 0 or an errno */
int fake_command(struct fake_context *context, const void *bytes);
int fake_query_device(struct fake_context *context, struct ib_uverbs_query_device_resp *reply);
int fake_query_port(struct fake_context *context, uint8_t port,
                    struct ib_uverbs_query_port_resp *reply);
int fake_ioctl(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header);

/* sysfs.c */
const struct fake_driver *fake_driver_of(const struct sim_device *device); /* NULL: it is hidden */
void fake_sysfs_publish(void);

/* doorbell.c */
void *fake_page_map(struct fake_context *context, uint32_t id);
void fake_pages_forget(struct fake_context *context);

/* stepping.c */
extern bool fake_unwatched;

/* device.c */
void fake_device_start(void);
void fake_fetch_receives(struct fake_qp *qp); /* NULL is allowed */
void fake_post_send(struct fake_qp *qp, struct ibv_send_wr *wr);
void fake_write_completions(void);

/* Reports that the program broke the device's rules, and returns false. */
#define fake_refuse(...) (sim_violate(SIMNIC_RULE_RING, __VA_ARGS__), false)

#endif
