/*
 * The protocol on a simulated network, in virtual time. Every node has one or more NICs, each
 * on a port of one switch. A run depends only on its seed.
 */
#ifndef VERVE_TESTS_SIM_H
#define VERVE_TESTS_SIM_H

#include "transport/call/dispatch.h"
#include "transport/call/reply.h"
#include "transport/call/submit.h"
#include "transport/engine/engine.h"
#include "transport/engine/sealed_link.h"

#include <stdio.h>

/* Prints the seed and aborts. */
#define SIM_REQUIRE(sim, condition)                                                                \
    ((condition) ? (void)0 : sim_abort(sim, __FILE__, __LINE__, #condition))

/* Bytes around each packet: Ethernet with its preamble and gap, IPv4, UDP and RoCE's UD headers. */
#define SIM_OVERHEAD 90

#define SIM_NICS 4

struct sim;
struct sim_node;

struct sim_packet {
    struct list link; /* in a NIC's `queued`, `sending` or `arrived`, or a path's `held` */
    struct sim_node *from;
    struct sim_nic *to;
    struct sim_path *path; /* the sender's; NULL for a forgery */
    struct sge payload;    /* read when the packet leaves the NIC */
    uint64_t posted;
    size_t len;
    bool marked;
    _Alignas(8) char data[];
};

/* Any field may change during a run, but the first four only before there are nodes. */
struct sim_network {
    bool reliable; /* as RC, with bulk QPs */
    bool borrows;  /* if not, whether there are bulk QPs all the same */
    bool sealed;
    uint32_t mtu;
    unsigned nics;       /* of each new node */
    uint32_t sges;       /* in a chunk, likewise */
    bool control_is_cut; /* what the control connections carry waits */
    double gbps;
    int64_t round_trip;                   /* ns, without serialisation and queues */
    size_t buffer, mark_above;            /* bytes at each switch port; 0: no limit */
    double loss, duplication, reordering; /* chances for each packet */
    bool chunks_stall;                    /* as while a NIC retries */
    double bulk_qp_failure;               /* the chance for each chunk, and each bulk QP's set-up */
    double tampering; /* the chance of a forgery beside each packet, or in each chunk */
    bool registered;  /* whether the NICs can reach all memory, or none */
    bool (*drops)(struct sim_packet *packet, void *arg); /* sees each packet as it leaves */
    void *arg;
};

struct sim_nic {
    struct link link;
    struct sealed_ops sealed_ops;
    struct sim_node *node;
    double speed;      /* times the network's */
    unsigned distance; /* from all memory */
    bool is_down;      /* its port; see sim_set_port */
    bool is_silent;    /* nothing passes, and nobody is told */
    uint64_t carried;  /* bytes of chunks, either way */

    struct list queued, sending, arrived; /* packets */
    uint32_t unsent;
    uint64_t departed; /* becomes link.completed at the next poll */
    int64_t free_at, port_free_at;
    int64_t chunks_free_at[2]; /* receiving, sending */
    struct list bulk_qps;
    struct list broken; /* paths whose owners have not been told */
    uint64_t packet[(LINK_MTU_MAX + LINK_SLACK) / 8];
};

struct sim_node {
    struct engine engine;
    struct sim *sim;
    struct list among;         /* in sim->nodes */
    int64_t poll_at;           /* NEVER: none is scheduled */
    int64_t paused_until;      /* its thread is off the CPU */
    int64_t packet_time;       /* ns that its loop spends on each packet that it receives */
    int64_t handler_time;      /* ns that handlers have taken in this poll; they add to it */
    struct peer_share share;   /* at its server, of which it has only one */
    uint32_t ring, arrivals;   /* packets that can wait for a poll, or 0 for any number; that do */
    struct list blocking_work; /* finished */
    unsigned nic_count;
    struct sim_nic nics[];
};

/* It lasts until sim_finish. */
struct sim_path {
    struct path path;
    struct sim_nic *nic;
    struct sim_path *peer; /* NULL until connected */
    bool is_gone;          /* closed or broken */
    bool is_silent;        /* as when its flow hashes to a broken switch link */
    struct list held;      /* on a reliable link, packets that the NIC keeps trying */
    uint32_t held_count, retries;
    uint32_t unacked; /* those, and packets on their way */
    struct list broken;
};

/* A session between two nodes. When either end fails, the other soon hears of it, and they
 * connect again. */
struct sim_pair {
    struct connection *client, *server; /* `server` is NULL between connections */
    struct sim_node *client_node, *server_node;
    struct transport_parameters parameters;
    struct list among; /* in sim->pairs */
};

struct sim_event {
    int64_t at;
    uint64_t order;
    void (*happen)(void *arg);
    void *arg;
};

struct sim {
    struct sim_network network;
    int64_t now;
    uint64_t seed, random;
    uint64_t packets, overflows; /* that left a NIC; that found a switch port or a ring full */
    uint64_t max_reassembly;     /* for new nodes */

    struct sim_event *events; /* a heap */
    size_t event_count, event_room;
    uint64_t next_order;
    struct list nodes, pairs;
    uint32_t sessions; /* not yet released */
    struct sim_path **paths;
    size_t path_count, path_room;
    uint64_t next_bulk_qp;
    uint32_t bulk_qps, most_bulk_qps; /* that exist */
    uint32_t borrowed_bulk_qps;       /* for new nodes */
    bool ending;
};

/* events.c. The network starts at 100 Gb/s, 5 us and an MTU of 4096, with no faults. */
void sim_init(struct sim *sim, uint64_t seed);
void sim_after(struct sim *sim, int64_t delay, void (*happen)(void *arg), void *arg);
void sim_run_for(struct sim *sim, int64_t span);

/* Runs until nothing is left to happen. Returns false if that takes longer than `limit`. */
bool sim_settle(struct sim *sim, int64_t limit);

uint64_t sim_below(struct sim *sim, uint64_t bound);
bool sim_chance(struct sim *sim, double chance);
void *sim_allocate(size_t size); /* zeroed */
_Noreturn void sim_abort(const struct sim *sim, const char *file, int line, const char *condition);

/* nodes.c */
struct sim_node *sim_add_node(struct sim *sim);

/* The library's defaults. */
extern const struct transport_parameters sim_default_parameters;
struct sim_pair *sim_connect(struct sim_node *client, struct sim_node *server,
                             const struct transport_parameters *parameters);

/* After using a node from outside its loop. */
void sim_wake(struct sim_node *node);
void sim_pause(struct sim_node *node, int64_t span);

/* Fails the connection, as the end of its channel would. */
void sim_reset(struct connection *connection);

/* Takes the NIC's port down or up, as an event that the node hears of at its next poll. */
void sim_set_port(struct sim_nic *nic, bool is_up);

/* verve_reply and verve_replyv. */
void sim_reply(struct verve_request *request, const void *data, size_t len,
               const struct reply_body *body);

/* Ends every session, checks that all of them are released, and frees everything. */
void sim_finish(struct sim *sim);

/* network.c */
void network_attach(struct sim_node *node, struct sim_nic *nic);
void network_detach(struct sim_nic *nic);
bool network_holds(const struct sim_node *node, const void *memory, size_t len);

/* As when its queue pair fails. */
void sim_break_path(struct path *path);

/* bulk_qp.c */
int sim_bulk_qp_open(struct link *link, const struct path_options *options, bool sending,
                     struct bulk_qp **bulk_qp, struct link_address *local);
int sim_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                        const struct link_address *remote);
void sim_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges,
                      int count);
bool sim_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp);
int sim_bulk_qps_poll(struct sim_nic *nic);
bool sim_bulk_qps_hold(const struct sim_nic *nic, const void *memory, size_t len);

static inline struct sim_nic *sim_nic_of(struct link *link)
{
    return container_of(link, struct sim_nic, link);
}

static inline struct sim_path *sim_path_of(struct path *path)
{
    return container_of(path, struct sim_path, path);
}

static inline bool sim_is_cut(const struct sim_nic *nic)
{
    return nic->is_down || nic->is_silent;
}

static inline bool sim_overlaps(const struct sge *sge, const void *memory, size_t len)
{
    uintptr_t base = (uintptr_t)sge->base;
    return sge->len && base < (uintptr_t)memory + len && (uintptr_t)memory < base + sge->len;
}

#endif
