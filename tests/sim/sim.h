/*
 * The protocol on a simulated network, in virtual time. Every node has a NIC and a port of one
 * switch. A run depends only on its seed.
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

struct sim;
struct sim_node;

struct sim_packet {
    struct list link; /* in a node's `queued`, `sending` or `arrived` */
    struct sim_node *from, *to;
    struct sge payload; /* read when the packet leaves the NIC */
    uint64_t posted;
    size_t len;
    bool marked;
    _Alignas(8) char data[];
};

/* Any field may change during a run, but the first three only before there are nodes. */
struct sim_network {
    bool reliable; /* as RC, with bulk QPs */
    bool sealed;
    uint32_t mtu;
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

struct sim_node {
    struct engine engine;
    struct link link;
    struct sealed_ops sealed_ops;
    struct sim *sim;
    struct list among;       /* in sim->nodes */
    int64_t poll_at;         /* NEVER: none is scheduled */
    int64_t paused_until;    /* its thread is off the CPU */
    int64_t packet_time;     /* ns that its loop spends on each packet that it receives */
    int64_t handler_time;    /* ns that handlers have taken in this poll; they add to it */
    struct peer_share share; /* at its server, of which it has only one */
    uint32_t ring, arrivals; /* packets that can wait for a poll, or 0 for any number; that do */

    struct list queued, sending, arrived; /* packets */
    uint32_t unsent;
    uint64_t departed; /* becomes link.completed at the next poll */
    int64_t nic_free_at, port_free_at;
    struct list bulk_qps;
    struct list blocking_work; /* finished */
    uint64_t packet[(LINK_MTU_MAX + LINK_SLACK) / 8];
};

struct sim_path {
    struct path path;
    struct sim_node *to;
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
    uint64_t next_bulk_qp;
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

/* verve_reply and verve_replyv. */
void sim_reply(struct verve_request *request, const void *data, size_t len,
               const struct reply_body *body);

/* Ends every session, checks that all of them are released, and frees everything. */
void sim_finish(struct sim *sim);

/* network.c */
void network_attach(struct sim_node *node);
bool network_holds(const struct sim_node *node, const void *memory, size_t len);

/* bulk_qp.c */
int sim_bulk_qp_open(struct link *link, struct path *path, bool sending, struct bulk_qp **bulk_qp,
                     struct link_address *local);
int sim_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                        const struct link_address *remote);
void sim_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges,
                      int count);
void sim_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp);
int sim_bulk_qps_poll(struct sim_node *node);
bool sim_bulk_qps_hold(const struct sim_node *node, const void *memory, size_t len);

static inline struct sim_node *sim_node_of(struct link *link)
{
    return container_of(link, struct sim_node, link);
}

static inline bool sim_overlaps(const struct sge *sge, const void *memory, size_t len)
{
    uintptr_t base = (uintptr_t)sge->base;
    return sge->len && base < (uintptr_t)memory + len && (uintptr_t)memory < base + sge->len;
}

#endif
