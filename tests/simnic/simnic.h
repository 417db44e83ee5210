/*
 * Controls for the simulated NIC, a strict stand-in for libibverbs (see README.md).
 *
 * A program that links the target `simnic` needs none of this: its first verb builds the default
 * fabric for $SIMNIC_PROFILE. Any thread may call any function here. Misuse of one aborts.
 */
#ifndef VERVE_TESTS_SIMNIC_H
#define VERVE_TESTS_SIMNIC_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

/* Profiles */

/* A kind of NIC. Copy a profile and change it to make another. */
struct simnic_model {
    const char *profile;
    const char *name_prefix;
    uint32_t vendor_id;
    bool infiniband, iwarp;
    bool roce_v1; /* each address has a v1 entry too */
    int gid_slots;
    uint32_t inline_ud, inline_rc; /* bytes */
    uint32_t max_sge, max_srq_sge, max_qp_wr, max_srq_wr;
    uint32_t max_message; /* bytes */
    int max_qp, max_ah, max_srq, max_cqe, max_reads;
    uint8_t timeout_floor; /* the lowest ACK timeout exponent that takes effect */
    bool corrupts_src_qp;  /* and puts the IP version in wc.sl */
    bool arm_needs_event;  /* arming does nothing while the CQ's last event is unread */
    bool software;         /* no SQE state, no QP_FATAL event, and rings are not pinned */
    bool keeps_completions_of_destroyed_qp;
    bool no_last_wqe_event;
    bool no_cq_resize;
    bool short_cqes; /* of 32 bytes, not 64 */
    bool efa;        /* neither InfiniBand nor Ethernet, and without RC */
    bool thread_domains;
    bool vlan_in_ud_length;  /* the upper 16 bits of byte_len hold the VLAN id */
    bool reset_mixes_up_ids; /* once a queue pair has been through RESET */
    bool reset_means_error;  /* RESET succeeds, leads to ERR, and nothing leads out of that */
    bool fixed_ud_mtu;       /* a UD queue pair keeps the MTU that the port had at INIT */
    bool doorbell_per_receive;
    bool priority_from_tos; /* RC is queued by the old TOS bits, and UD at priority 0 */
    int numa_node;          /* -1: unknown; -2: the sysfs file is missing */
    int open_error;         /* errno from ibv_open_device; 0: it opens */
};

/* "mlx5-roce", "mlx5-ib", "bnxt_re", "irdma", "rxe", and NULL. */
extern const char *const simnic_profiles[];

/* NULL: the profile in use. */
struct simnic_model simnic_model(const char *profile);

/* Starts afresh with the profile's default fabric, or with no device at all. NULL means
 * $SIMNIC_PROFILE, else mlx5-roce. Every verbs object must be gone by now. */
void simnic_reset(const char *profile);
void simnic_reset_empty(const char *profile);

uint64_t simnic_seed(void);

/* Whether this is the fake NIC, which sees no verb that the provider keeps from the kernel. */
bool simnic_is_beneath_provider(void);

/* For a Criterion case about address handles. On InfiniBand, libmlx5 makes them by itself. */
#define skip_unless_handles_are_seen()                                                             \
    do {                                                                                           \
        if (simnic_is_beneath_provider() && simnic_model(NULL).infiniband)                         \
            cr_skip_test("the fake NIC sees no address handles on InfiniBand");                    \
    } while (0)

/* Topology */

#define SIMNIC_PKEYS 4

struct simnic_port;

struct simnic_port_attr {
    enum ibv_port_state state;
    uint32_t mtu;        /* active_mtu, in bytes */
    uint32_t netdev_mtu; /* Ethernet; a packet that does not fit with its headers is dropped */
    uint8_t speed, width;
    uint16_t lid;
    bool grh_required;
    uint16_t pkeys[SIMNIC_PKEYS]; /* 0: an empty slot */
    int forced_class;             /* overrides RC's traffic class and shows in sysfs; -1: none */
    bool black_hole;              /* it stays active, and nothing passes either way */
};

struct simnic_gid {
    const char *address; /* "192.0.2.1/24" or "fe80::1/64" */
    const char *netdev;  /* NULL: the port's own */
    bool roce_v1;
    bool foreign; /* of another network namespace: listed, but neither usable nor in getifaddrs */
    uint16_t vlan;
};

/* Adds the next port to `device`, which is made from `model` (NULL: the profile in use) if it is
 * new. The port is active. An InfiniBand one has its GID; an Ethernet one has an empty table. */
struct simnic_port *simnic_add_port(const char *device, const struct simnic_model *model);

/* The same, with link-local GIDs and then those of `address`; on InfiniBand that goes to IPoIB. */
struct simnic_port *simnic_add_host(const char *device, const struct simnic_model *model,
                                    const char *address);

/* One host's rails: the devices NAME0, NAME1 and so on, where rail i has 10.i.0.HOST/24. */
void simnic_add_rails(struct simnic_port **ports, size_t count, const char *name, int host);

struct simnic_port *simnic_find_port(const char *device, int number); /* NULL: there is none */

/* The first port that was added and is active now; after simnic_reset, the only one. */
struct simnic_port *simnic_active_port(void);

struct simnic_port_info {
    const char *device, *netdev;
    uint8_t number;
    int gid_index; /* the last entry that is this namespace's own and not v1; -1: none */
};

struct simnic_port_info simnic_port_info(const struct simnic_port *port);

/* Setting raises the port, LID and P_Key events that the changes call for. */
struct simnic_port_attr simnic_port_attr(const struct simnic_port *port);
void simnic_set_port(struct simnic_port *port, const struct simnic_port_attr *attr);
void simnic_set_port_state(struct simnic_port *port, enum ibv_port_state state);
void simnic_set_black_hole(struct simnic_port *port, bool on);

/* Both raise GID_CHANGE, and traffic from the old entry stops. A NULL `gid` leaves a hole. */
void simnic_set_gid(struct simnic_port *port, int index, const struct simnic_gid *gid);
void simnic_move_gid(struct simnic_port *port, int from, int to);

/* Silently cuts off the address handles and RC connections that lead to the port now. */
void simnic_change_mac(struct simnic_port *port);

/* Device memory */

struct simnic_device_memory {
    void *address;  /* for the program, which faults there; it registers as peer memory */
    void *contents; /* the same bytes, for the test */
    size_t len;
    int dmabuf_fd; /* with `address` at offset 0; any other memfd serves as a dma-buf too */
};

/* Zeroed. Free it once it is unregistered. */
struct simnic_device_memory *simnic_device_memory_new(size_t len);
void simnic_device_memory_free(struct simnic_device_memory *memory);

/* Where the test finds the bytes at `address`; NULL unless they are all device memory. */
void *simnic_device_contents(const void *address, size_t len);

/* Copies between any two kinds of memory, and returns 0. `count` is NULL, or an atomic_size_t to
 * which it adds `len`. */
int simnic_copy(void *to, const void *from, size_t len, void *count);

/* Faults */

struct simnic_faults {
    double loss, duplication; /* chances from 0 to 1, for each UD packet */
    double reordering;        /* a UD packet, or an RC queue pair, is held up while others pass */
    double marking;           /* an ECT packet arrives with CE */
    double spurious_events;   /* arming raises an event at once; 0.02 by default */
    bool black_hole;          /* nothing arrives; RC runs out of retries */
    int routers;              /* on every Ethernet path; 1 by default */
    bool subnets_apart;       /* no Ethernet packet leaves its sender's subnet */
    bool no_dmabuf, no_peer_memory; /* device memory cannot be registered in that way */
    int64_t completion_delay;       /* ns before a send's completion shows */
    int64_t flush_delay;         /* ns before flushes show, and again before the last-WQE event */
    int64_t ah_delay, rtr_delay; /* ns for which the call blocks; RTR is RC's only */
    int ah_error, rtr_error;     /* the errno with which it then fails; 0: none */
    int max_ah, max_qp, max_connected; /* live on each device, then ENOMEM; -1: no cap */
    int post_error;                    /* the errno of every ibv_post_send; 0: none */
    uint32_t ud_length_bits;           /* set in the byte_len of every UD receive */
    bool lenient;                      /* receives hold no poison, and an SRQ keeps its order */
    bool no_dc;                        /* the fake mlx5 refuses DC queue pairs */
    size_t memlock;                    /* bytes for all registrations and rings; SIZE_MAX */
};

/* Get, change and set. */
struct simnic_faults simnic_faults(void);
void simnic_set_faults(const struct simnic_faults *faults);

#define set_fault(field, value)                                                                    \
    do {                                                                                           \
        struct simnic_faults faults = simnic_faults();                                             \
        faults.field = (value);                                                                    \
        simnic_set_faults(&faults);                                                                \
    } while (0)

/* The nth verb from now that makes an object, or the nth send request, fails with ENOMEM.
 * 1 is the next and 0 is none. Both return whether the last such order was still waiting. */
bool simnic_fail_allocation(unsigned nth);
bool simnic_fail_post(unsigned nth);

/* Queue pairs are named by number, which is unique on the fabric. This stands for all live ones. */
#define SIMNIC_ALL_QPS 0

struct simnic_qp_info {
    uint32_t number, peer; /* `peer` is 0 unless connected */
    enum ibv_qp_type type;
    enum ibv_qp_state state;
    struct simnic_port *port; /* NULL before INIT */
    bool uses_srq;
    struct ibv_qp_cap cap;
    bool in_thread_domain;
    int comp_vector, cq_entries; /* of its receive CQ */
};

/* Oldest first. Returns how many there are, which may be more than `max`. */
size_t simnic_list_qps(struct simnic_qp_info *qps, size_t max);

enum simnic_direction {
    SIMNIC_TO = 1,   /* packets for it wait in the network */
    SIMNIC_FROM = 2, /* its sends neither leave nor complete */
    SIMNIC_BOTH = 3,
};

/* Nothing times out while it is frozen. */
void simnic_freeze(uint32_t qp, enum simnic_direction direction);
void simnic_thaw(uint32_t qp);

enum simnic_breakage {
    SIMNIC_BREAK_SEND, /* its next send fails: UD goes to SQE on hardware, all else to ERR */
    SIMNIC_BREAK_QP,   /* to ERR at once, with QP_FATAL on hardware */
    SIMNIC_BREAK_CQ,   /* its receive CQ overruns, for good, with CQ_ERR */
    SIMNIC_BREAK_SRQ,  /* SRQ_ERR, and every queue pair on that SRQ goes to ERR */
};

void simnic_break(uint32_t qp, enum simnic_breakage what);

/* These raise the event and change nothing. */
void simnic_raise_port_event(struct simnic_port *port, enum ibv_event_type event);
void simnic_raise_qp_event(uint32_t qp, enum ibv_event_type event);

/* DEVICE_FATAL on the port's device: completions stop and verbs give EIO. After a revival it can
 * be opened again, but the old contexts stay dead. */
void simnic_kill_device(struct simnic_port *port);
void simnic_revive_device(struct simnic_port *port);

/* Observation */

/* One send request as it leaves. RC shows it again if it has to be sent again after a timeout. */
struct simnic_packet {
    enum ibv_qp_type type;
    uint32_t from_qp, to_qp;
    struct simnic_port *from_port;
    uint8_t traffic_class, service_level, hop_limit;
    uint8_t priority; /* of the NIC's queue, where it trusts DSCP if it can */
    uint32_t flow_label;
    bool inlined, signalled;
    const void *data;
    size_t len;
};

enum simnic_verdict {
    SIMNIC_PASS,
    SIMNIC_DROP,
    SIMNIC_FREEZE, /* freezes SIMNIC_FROM its sender, starting with this packet */
};

/* Runs under the fabric's lock, on any thread, so it may call no verb and nothing here. */
typedef enum simnic_verdict simnic_observer(const struct simnic_packet *packet, void *arg);
void simnic_observe(simnic_observer *observer, void *arg); /* NULL: none */

enum simnic_drop {
    SIMNIC_DROP_NONE,
    SIMNIC_DROP_INJECTED, /* loss, the black hole or the observer */
    SIMNIC_DROP_PORT_DOWN,
    SIMNIC_DROP_ADDRESS, /* a wrong or stale GID, GID type, VLAN, MAC or LID */
    SIMNIC_DROP_ROUTER,  /* RoCE v1, link-local, out of hops or with no route */
    SIMNIC_DROP_TOO_LONG,
    SIMNIC_DROP_NO_QP,
    SIMNIC_DROP_PKEY,
    SIMNIC_DROP_QKEY,
    SIMNIC_DROP_NO_RECEIVE,
    SIMNIC_DROP_KINDS,
};

enum simnic_object {
    SIMNIC_DEVICE_LIST,
    SIMNIC_CONTEXT,
    SIMNIC_PD,
    SIMNIC_MR,
    SIMNIC_CHANNEL,
    SIMNIC_CQ,
    SIMNIC_SRQ,
    SIMNIC_QP,
    SIMNIC_AH,
    SIMNIC_TD,
    SIMNIC_OBJECT_KINDS,
};

/* For the whole fabric, since the last reset. */
struct simnic_counters {
    uint64_t packets; /* on the wire, so an RC message counts one for each MTU; ACKs do not */
    uint64_t inlined_packets, bytes;
    uint64_t doorbells; /* calls of ibv_post_send */
    uint64_t sends, signalled_sends;
    uint64_t marked_packets, rnr_stalls;
    uint64_t receive_doorbells_max; /* in one call of a verb */
    uint64_t drops[SIMNIC_DROP_KINDS];
    uint64_t made[SIMNIC_OBJECT_KINDS]; /* made[SIMNIC_MR] counts registrations */
    uint64_t live[SIMNIC_OBJECT_KINDS];
    size_t locked_bytes;
};

struct simnic_counters simnic_counters(void);
void simnic_forget_receive_doorbells(void);

/* Rules */

enum simnic_rule {
    SIMNIC_RULE_ADDRESS,
    SIMNIC_RULE_QKEY,
    SIMNIC_RULE_SENT_CE,
    SIMNIC_RULE_SLOW_VERB,
    SIMNIC_RULE_UD_MTU,
    SIMNIC_RULE_RECEIVE_SIZE,
    SIMNIC_RULE_REQUEST_LIMITS,
    SIMNIC_RULE_POST_STATE,
    SIMNIC_RULE_QUEUE_FULL,
    SIMNIC_RULE_SEND_BUFFER,
    SIMNIC_RULE_IN_USE,
    SIMNIC_RULE_SGE,
    SIMNIC_RULE_RECEIVE_BUFFER,
    SIMNIC_RULE_CQ_SIZE,
    SIMNIC_RULE_CQ_OVERRUN,
    SIMNIC_RULE_EVENT_ACK,
    SIMNIC_RULE_TRANSITION,
    SIMNIC_RULE_CONNECTION,
    SIMNIC_RULE_TEARDOWN,
    SIMNIC_RULE_LEAK,
    SIMNIC_RULE_REMOTE_ACCESS,
    SIMNIC_RULE_FORK,
    SIMNIC_RULE_UNSUPPORTED,
    SIMNIC_RULE_RING, /* only on the fake NIC */
    SIMNIC_RULE_COUNT,
};

/* A violation prints its rule and the seed, and aborts. Once a rule is caught its violations are
 * only counted, and the verb fails or carries on much as it would on hardware. */
void simnic_catch(enum simnic_rule rule);
unsigned simnic_violations(enum simnic_rule rule);

/* While it is marked, ibv_create_ah or RC's move to RTR on this thread is a violation. */
void simnic_mark_polling_thread(bool polling);

/* The same for every verb that makes, changes or destroys a queue, a handle or a registration. */
void simnic_mark_in_poll(bool inside);

/* A violation if any verbs object is alive. */
void simnic_check_leaks(void);

#endif
