/*
 * The simulated NIC's objects. One lock guards them all: every entry point starts with
 * HOLD_FABRIC(), which nests, and every sim_ function expects the lock held.
 */
#ifndef VERVE_TESTS_SIMNIC_INTERNAL_H
#define VERVE_TESTS_SIMNIC_INTERNAL_H

#include "base/list.h"
#include "simnic/simnic.h"

#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define GRH_SIZE      40
#define MAX_PORTS     4
#define MASK_24_BITS  0xffffffU
#define QKEY_RESERVED 0x80000000U
#define ECN_MASK      3
#define ECN_CE        3

/* Kinds of queue pair that only the fake mlx5 makes. */
#define SIM_QPT_DCI ((enum ibv_qp_type)(IBV_QPT_DRIVER - 1))
#define SIM_QPT_DCT ((enum ibv_qp_type)(IBV_QPT_DRIVER - 2))

#define REMOTE_ACCESS                                                                              \
    (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |                 \
     IBV_ACCESS_MW_BIND)

/* Objects by number. The number freed last is the next one given out. */
struct sim_table {
    void **slots;
    uint32_t *free;
    uint32_t size, used, free_count;
};

struct sim_timer {
    struct list node;
    int64_t deadline; /* ns */
    void (*expire)(struct sim_timer *timer);
};

struct sim_gid {
    uint64_t serial; /* 0: a hole */
    struct in6_addr address;
    int prefix_len;
    struct sim_netdev *netdev;
    bool roce_v1, foreign;
    uint16_t vlan;
};

struct sim_netdev {
    struct list node;
    char name[IF_NAMESIZE];
    unsigned index;
    struct simnic_port *port;
    struct sim_gid ipoib; /* its IP address on InfiniBand, where that is no GID */
};

struct simnic_port {
    struct list node;
    struct sim_device *device;
    uint8_t number;
    unsigned ordinal; /* on the fabric, from 1 */
    struct simnic_port_attr attr;
    struct sim_netdev *netdev;
    uint64_t mac;
    int gids_used; /* no entry at or past this */
    struct sim_gid gids[];
};

struct sim_device {
    struct ibv_device verbs;
    struct list node, contexts;
    struct simnic_model model;
    int index, port_count;
    struct simnic_port *ports[MAX_PORTS];
    int live[SIMNIC_OBJECT_KINDS];
    int connected;
    bool dead;
};

/* Events that were read and not yet acknowledged. */
struct sim_debt {
    unsigned count;
    pthread_t reader;
};

/* `fd` is readable exactly while there are events. */
struct sim_event_queue {
    struct list events;
    int fd;
};

struct sim_context {
    union {
        struct verbs_context extended; /* which ends with `verbs` */
        struct {
            char before_verbs[offsetof(struct verbs_context, context)];
            struct ibv_context verbs;
        };
    };
    struct list node;
    struct sim_device *device;
    struct sim_event_queue async;
    unsigned forks; /* sim.forks when it was opened */
    unsigned objects;
    bool dead;
};

struct sim_td {
    struct ibv_td verbs;
    unsigned users;
};

struct sim_pd {
    struct ibv_pd verbs;
    unsigned users;
    struct ibv_pd *protection; /* itself, unless it is a parent domain */
    struct sim_td *td;
};

struct sim_mr {
    struct ibv_mr verbs;
    unsigned access;
    uint64_t iova;
    uint8_t *bytes; /* where the NIC finds what is at `iova` */
    enum {
        MR_HOST,
        MR_PEER_MEMORY,
        MR_DMABUF
    } kind;
    size_t users; /* SGEs of requests that the NIC still owns */
};

/* An address vector, resolved. */
struct sim_route {
    struct ibv_ah_attr attr;
    struct simnic_port *from, *to;
    struct sim_gid source;
    uint64_t mac; /* of `to`, when it was resolved */
};

struct sim_ah {
    struct ibv_ah verbs;
    struct sim_route route;
    size_t users;
};

struct sim_channel {
    struct ibv_comp_channel verbs;
    struct sim_event_queue queue;
};

enum sim_arming {
    UNARMED,
    ARMED_SOLICITED,
    ARMED
};

struct sim_cq {
    struct ibv_cq verbs;
    struct list completions; /* sim_work.in_cq */
    struct list srq_shares;
    int count;
    atomic_bool worth_polling; /* read without the lock, so that idle pollers do not contend */
    int64_t demand;            /* the depth of all attached queues */
    unsigned users, unread_events;
    enum sim_arming arming;
    bool overrun;
    int comp_vector;
    struct sim_debt debt, async_debt;
};

/* A message's bytes as they were when it was posted. */
struct sim_payload {
    unsigned users;
    size_t len;
    uint8_t bytes[];
};

struct sim_receive_queue {
    struct list posted;  /* sim_work.in_queue */
    struct list stalled; /* RC senders that wait for a receive */
    uint32_t depth, max_sge;
    uint32_t waiting; /* on `posted` */
    uint32_t taken;   /* slots, which only polling frees */
};

struct sim_srq {
    struct ibv_srq verbs;
    struct sim_receive_queue queue;
    uint32_t limit;
    unsigned users;
    struct sim_debt debt;
};

struct sim_sge {
    uint8_t *base;
    size_t len;
    struct sim_mr *mr;
};

/* A request, from its posting until its completion, or a later one, is polled. */
struct sim_work {
    struct list in_queue, in_cq;
    struct sim_qp *qp;               /* NULL while on an SRQ, and once the QP is gone */
    struct sim_receive_queue *queue; /* NULL: a send */
    struct ibv_wc wc;
    struct sim_payload *payload;
    struct sim_ah *ah;
    uint32_t remote_qp, remote_qkey;
    __be32 immediate;
    bool has_immediate, signalled, solicited, inlined;
    bool on_wire, dropped;
    uint8_t grh[GRH_SIZE];
    uint32_t length_bits;       /* what the completion adds to wc.byte_len */
    uint64_t placements_before; /* a receive: how many the fabric had made when it was posted */
    size_t len;
    int sge_count; /* 0 for an inline send */
    struct sim_sge sges[];
};

enum sim_stall {
    FLOWING,
    STALL_LOST,
    STALL_RNR,
    STALL_FROZEN,
    STALL_OVERTAKEN
};

struct sim_qp {
    struct ibv_qp verbs;
    struct list node;
    struct ibv_qp_attr attr; /* attr.qp_state is the truth; verbs.state is what was last told */
    struct simnic_port *port;
    bool signal_all;
    uint64_t made_at, connected_at; /* serials: of the last RESET, and of RTR or else 0 */
    struct sim_debt debt;

    struct list sends;          /* all that hold a slot */
    struct sim_work *next_send; /* the first that is not done; NULL: none */
    uint32_t send_count;
    struct sim_receive_queue own_receives, *receives;

    struct list delayed; /* completions that do not show yet */
    struct sim_timer delay_timer;
    size_t unpolled; /* completions in CQs */
    bool owes_last_wqe;

    struct sim_route route; /* RC */
    enum sim_stall stall;
    struct list in_stalled;
    struct sim_timer stall_timer;
    unsigned retries;

    unsigned frozen;  /* simnic_direction bits */
    struct list held; /* datagrams for it while it is frozen */
    bool fail_next_send, broke_by_itself;
    bool was_reset;
    uint32_t ud_mtu; /* bytes; 0: it follows the port */
};

struct sim_fabric {
    struct simnic_model model;
    struct list devices, ports, netdevs, qps, delayed_datagrams;
    struct sim_table qp_table, mr_table;
    struct simnic_faults faults;
    struct simnic_counters counters;
    unsigned allocations_to_failure, posts_to_failure;
    simnic_observer *observer;
    void *observer_arg;
    uint64_t serial;
    unsigned forks;              /* between the first process and this one */
    void (*before_unlock)(void); /* the fake NIC writes its completions here */
};

extern struct sim_fabric sim;

#define CONTEXT(object) container_of(object, struct sim_context, verbs)
#define PD(object)      container_of(object, struct sim_pd, verbs)
#define CQ(object)      container_of(object, struct sim_cq, verbs)
#define SRQ(object)     container_of(object, struct sim_srq, verbs)
#define QP(object)      container_of(object, struct sim_qp, verbs)

static inline const struct simnic_model *model_of(struct ibv_context *context)
{
    return &CONTEXT(context)->device->model;
}

static inline bool is_dc(enum ibv_qp_type type)
{
    return type == SIM_QPT_DCI || type == SIM_QPT_DCT;
}

static inline uint32_t mtu_bytes(enum ibv_mtu mtu)
{
    return 128U << mtu;
}

static inline void *null_with_errno(int error)
{
    errno = error;
    return NULL;
}

/* fabric.c */
#define HOLD_FABRIC() __attribute__((cleanup(sim_leave), unused)) int fabric_held = sim_enter()
int sim_enter(void);
void sim_leave(const int *held);
int sim_wait(pthread_cond_t *condition, int64_t deadline); /* ETIMEDOUT or 0; lets go of the lock */
void sim_sleep(int64_t duration);                          /* lets go of the lock */
int64_t sim_now(void);
uint64_t sim_random(void);
bool sim_chance(double probability);
void sim_randomise(void *bytes, size_t len);
void *sim_alloc(size_t size); /* zeroed; aborts rather than fail */
uint32_t sim_table_add(struct sim_table *table, void *object);
void sim_table_remove(struct sim_table *table, uint32_t slot);
void *sim_table_get(const struct sim_table *table, uint32_t slot);

/* rules.c; the functions that return int give 0 or an errno */
_Noreturn void sim_misuse(const char *format, ...) PRINTF_LIKE(1, 2);
int sim_violate(enum simnic_rule rule, const char *format, ...) PRINTF_LIKE(2, 3); /* EINVAL */
void sim_forget_violations(void);
int sim_check_process(struct ibv_context *context);
int sim_check_context(struct ibv_context *context); /* the same, and EIO if it is dead */
void sim_check_may_block(const char *verb);
void sim_check_command(const char *verb);
void sim_check_leaks(void);
bool sim_countdown(unsigned *remaining);
int sim_may_make(struct ibv_context *context);
void sim_count_made(struct ibv_context *context, enum simnic_object kind);
int sim_count_gone(struct ibv_context *context, enum simnic_object kind); /* the verb's result */

/* timer.c */
void sim_timer_init(struct sim_timer *timer, void (*expire)(struct sim_timer *));
void sim_timer_start(struct sim_timer *timer, int64_t delay);
void sim_timer_stop(struct sim_timer *timer);
void sim_timers_after_fork(void);

/* profiles.c */
const struct simnic_model *sim_find_model(const char *profile);
void sim_build_default_fabric(void);

/* topology.c */
struct simnic_port *sim_add_port(const char *name, const struct simnic_model *model);
int sim_add_address(struct simnic_port *port, int index, struct simnic_gid gid); /* next index */
void sim_add_link_local(struct simnic_port *port);
void sim_set_ipoib(struct simnic_port *port, const char *address);
struct simnic_port *sim_port(struct ibv_context *context, uint32_t number);
void sim_clear_topology(void);

/* sysfs.c */
void sim_sysfs_add_device(struct sim_device *device);
void sim_sysfs_update_port(const struct simnic_port *port);
void sim_sysfs_update_gid(const struct simnic_port *port, int index);
void sim_sysfs_make_parents(char *path);
void sim_sysfs_remove(void);

/* events.c */
int sim_queue_open(struct sim_event_queue *queue);
void sim_queue_close(struct sim_event_queue *queue);
void sim_queue_push(struct sim_event_queue *queue, struct ibv_async_event event, void *object);
int sim_queue_pop(struct sim_event_queue *queue, struct ibv_async_event *event); /* may block */
void sim_queue_forget(struct sim_event_queue *queue, const void *object);
void sim_debt_add(struct sim_debt *debt);
void sim_debt_pay(struct sim_debt *debt, unsigned count);
int sim_debt_await(struct sim_debt *debt, const char *verb);
void sim_raise_port(struct simnic_port *port, enum ibv_event_type type);
void sim_raise_qp(struct sim_qp *qp, enum ibv_event_type type);
void sim_raise_srq(struct sim_srq *srq, enum ibv_event_type type);

/* memory.c */
struct ibv_td *sim_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int sim_dealloc_td(struct ibv_td *td);
struct ibv_pd *sim_alloc_parent_domain(struct ibv_context *context,
                                       struct ibv_parent_domain_init_attr *attr);
int sim_pin_ring(struct ibv_context *context, size_t entries);
void sim_unpin_ring(struct ibv_context *context, size_t entries);
struct sim_mr *sim_check_sge(const struct ibv_sge *sge, struct ibv_pd *pd, bool written);

/* work.c */
struct sim_work *sim_work_new(uint64_t id, const struct ibv_sge *sges, int count, struct ibv_pd *pd,
                              struct sim_receive_queue *queue); /* NULL: a bad SGE */
struct sim_payload *sim_payload_gather(const struct sim_work *send, const struct ibv_send_wr *wr);
void sim_payload_release(struct sim_payload *payload);
void sim_work_check_untouched(const struct sim_work *work);
void sim_work_place(struct sim_work *receive);
void sim_work_release(struct sim_work *work); /* gives up its slot, memory and AH */
void sim_work_free(struct sim_work *work);

/* address.c */
int sim_route_resolve(struct sim_route *route, struct ibv_context *context,
                      const struct ibv_ah_attr *attr);
enum simnic_drop sim_route_follow(struct sim_route *route, size_t packet_len);
bool sim_pkeys_match(uint16_t a, uint16_t b);

/* cq.c */
int sim_poll_cq(struct ibv_cq *verbs, int max, struct ibv_wc *wc);
int sim_req_notify_cq(struct ibv_cq *verbs, int solicited_only);
void sim_cq_push(struct sim_work *work);
void sim_cq_notify(struct sim_cq *cq);
void sim_cq_overrun(struct sim_cq *cq);
void sim_cq_forget_qp(struct sim_cq *cq, struct sim_qp *qp);
void sim_cq_attach(struct sim_qp *qp);
void sim_cq_detach(struct sim_qp *qp);

/* qp.c */
struct sim_qp *sim_find_qp(uint32_t number);
bool sim_qp_receiving(const struct sim_qp *qp);
uint16_t sim_qp_pkey(const struct sim_qp *qp);
void sim_qp_complete(struct sim_qp *qp, struct sim_work *work, enum ibv_wc_status status);
void sim_qp_flush(struct sim_qp *qp);
void sim_qp_enter_error(struct sim_qp *qp);
void sim_qp_break(struct sim_qp *qp);
void sim_qp_empty(struct sim_qp *qp);

/* receive.c */
int sim_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int sim_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
void sim_receives_init(struct sim_receive_queue *queue, uint32_t depth, uint32_t max_sge);
void sim_receives_discard(struct sim_receive_queue *queue, bool check);
struct sim_work *sim_receive_take(struct sim_qp *qp); /* NULL: none is posted */

/* send.c */
int sim_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
void sim_send_run(struct sim_qp *qp);
void sim_send_run_all(void);
void sim_send_done(struct sim_qp *qp, enum ibv_wc_status status); /* finishes qp->next_send */
void sim_send_fail(struct sim_qp *qp, enum ibv_wc_status status);

/* ud.c and rc.c; a transmit function finishes qp->next_send, or leaves it to wait */
void sim_ud_transmit(struct sim_qp *qp);
void sim_ud_thaw(struct sim_qp *qp);
void sim_ud_discard(struct list *datagrams);
void sim_rc_init(struct sim_qp *qp);
void sim_rc_transmit(struct sim_qp *qp);
void sim_rc_stop(struct sim_qp *qp);

#endif
