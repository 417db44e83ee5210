/*
 * What the protocol needs from a network. A link is one endpoint's queues for one transport, a
 * path is one session's way to its peer, and a bulk QP is a one-way queue for large messages.
 *
 * Everything runs on the endpoint's thread, except operations marked "may block": those run on
 * other threads, several at once and beside all the rest, but never two on one path or bulk QP.
 * Upcalls happen only inside `poll`. They may send, flush and post, but never poll or close.
 */
#ifndef VERVE_LINK_LINK_H
#define VERVE_LINK_LINK_H

#include "memory/pages.h"
#include "verve.h"

#include <netinet/in.h>
#include <stdbool.h>

#define LINK_MTU_MIN 256
#define LINK_MTU_MAX 4096

/* Readable bytes after the end of any received packet, and writable ones after `mtu` in
 * link->packet, so that short messages can be copied in whole words. */
#define LINK_SLACK 16

/* The most packets that one `poll` delivers. */
#define LINK_BATCH 32

#define BULK_QP_DEPTH       32           /* chunks posted at once on one bulk QP */
#define BULK_QP_SGES        30           /* the most SGEs in a chunk; `bulk_qp_sges` may be lower */
#define BULK_QP_CHUNK_MAX   (1024 << 10) /* bytes */
#define BULK_QP_BOUNCE_SIZE (64 << 10)   /* bytes */

struct link;

/* Goes to the peer as it is, so the link defines its byte order and checks all of it. */
struct link_address {
    uint8_t bytes[64];
};

struct path_options {
    uint8_t tos, service_level, hop_limit;
    uint32_t mtu;                          /* cap in bytes; 0: none */
    int64_t peer_timeout;                  /* ns; RC gives up retrying at about this */
    struct sockaddr_in6 local_ip, peer_ip; /* of the control connection; UDP and RoCE follow it */
    uint64_t connection_id;                /* that begins every packet to this end */
    bool is_server;
};

/* The link embeds these two in its own structs. */
struct path {
    void *owner;  /* set by the caller; the link makes no upcall about the path while it is NULL */
    uint32_t mtu; /* after path_connect: bytes in the largest packet, the same at both ends */
    bool full;    /* on a reliable link: its own send queue has no room; `poll` clears this */
    bool failed;  /* on a replaceable link: set before path_failed */
};

struct bulk_qp {
    void *owner; /* as for a path */
};

/* A stretch of registered memory. */
struct sge {
    void *base;
    uint32_t len;
    uint32_t key;
};

/* `data` is aligned to 8 bytes and lasts until this returns. `marked`: it came with ECN CE; a link
 * may miss the first few marks on short packets. */
typedef void packet_upcall(void *arg, const void *data, size_t len, bool marked);

/* `data` has 8 readable bytes, which probably begin a packet that will soon be delivered. */
typedef void packet_hint(void *arg, const void *data);

struct link_upcalls {
    packet_upcall *packet;
    /* Once; verve_errmsg() has the reason. Later sends vanish, and the owner closes the path. When
     * a whole link dies, every path and bulk QP fails, and `completed` catches up with `posted`. */
    void (*path_failed)(void *owner, int error);
    /* The oldest chunk posted on the bulk QP was sent, or was received with `len` bytes. */
    void (*chunk_done)(void *owner, size_t len);
    /* Once; no chunk completes after it, and the owner closes the bulk QP. */
    void (*bulk_qp_failed)(void *owner, int error);
    /* See bulk_qp_close. */
    void (*bulk_qp_closed)(void *owner);
};

enum link_state {
    LINK_QUIET, /* without paths or bulk QPs, it would need no `poll` */
    LINK_BUSY,
    LINK_DEAD, /* for good */
};

struct link_options {
    const struct link_upcalls *upcalls;
    void *arg; /* for upcalls->packet */
    struct page_policy pages;
    uint32_t receive_ring; /* packets; 0: as many as suit the memlock limit */
    uint16_t udp_port;     /* 0: any */
    const char *shm_dir;   /* may be empty; outlives the link */
    uint32_t paths;        /* the most that will be open, for queues that cannot grow */
    int64_t peer_timeout;  /* ns; for queue pairs that paths share */
};

struct link_ops {
    /* Delivers a batch of packets and reaps completions. Returns how many of both it saw. */
    int (*poll)(struct link *link);

    /* Queues the first `len` bytes of link->packet, and moves link->packet on. The caller has
     * checked that link->packet is set and the path is not full. May transmit. */
    void (*send)(struct link *link, struct path *path, size_t len);

    /* The same with `payload` appended, which the link reads until `completed` reaches the value
     * that `posted` has on return. May be NULL. */
    void (*send_from)(struct link *link, struct path *path, size_t len, const struct sge *payload);

    /* May be NULL. Drops all that is queued, so that `completed` catches up on a port that is down.
     */
    void (*recall)(struct link *link);

    /* Transmits all that is queued, chunks too. */
    void (*flush)(struct link *link);

    /* Makes link->fd readable on whatever `poll` would see next, and clears old readiness. The
     * caller polls once more before it sleeps. */
    void (*arm)(struct link *link);

    /* Follows a rise of `incoming` or `replies`, even in an upcall. NULL if the whole ring is
     * always ready. */
    void (*grow)(struct link *link);

    /* Whether all of the range can be an SGE, and with which key. Locks only for a region's first
     * use. */
    bool (*find_key)(struct link *link, const void *base, size_t len, uint32_t *key);

    /* How far registered memory is from the NIC; less is nearer. With bulk QPs only. */
    unsigned (*distance)(struct link *link, const void *address);

    /* NULL: always LINK_QUIET. */
    enum link_state (*state)(struct link *link);

    /* May block. Nothing is sent on a path before path_connect has returned, but packets can
     * arrive from then on. -ENOSPC: the device is out of queue pairs or address handles. */
    int (*path_open)(struct link *link, const struct path_options *options, struct path **path,
                     struct link_address *local);
    int (*path_connect)(struct link *link, struct path *path, const struct link_address *remote);

    /* May be NULL. Both ends have connected, and the path is about to get its owner. */
    int (*path_start)(struct link *link, struct path *path);

    /* Packets already queued may still leave, and `completed` still advances. */
    void (*path_close)(struct link *link, struct path *path);

    /* Bulk QPs, which serve paths of any link on the same port. These two may block. */
    int (*bulk_qp_open)(struct link *link, const struct path_options *options, bool sending,
                        struct bulk_qp **bulk_qp, struct link_address *local);
    int (*bulk_qp_connect)(struct link *link, struct bulk_qp *bulk_qp,
                           const struct link_address *remote);

    /* Posts one chunk: a send (of 0 SGEs for an empty one) or a receive, by the bulk QP's kind.
     * The nth send lands in the nth receive. Errors come through bulk_qp_failed. */
    void (*bulk_qp_post)(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges,
                         int count);

    /* Returns whether the NIC has let go of every chunk. If not, bulk_qp_closed follows once it
     * has. No other upcall about the bulk QP does. */
    bool (*bulk_qp_close)(struct link *link, struct bulk_qp *bulk_qp);

    /* Every path and bulk QP is closed by now. */
    void (*close)(struct link *link);
};

struct link {
    const struct link_ops *ops;
    void *packet;               /* where to build the next one, 8-aligned; NULL while no room */
    uint64_t posted, completed; /* see send_from; only `poll` and `flush` advance `completed` */

    /* The caller keeps these. */
    uint64_t incoming;         /* packets that peers may have in flight */
    uint32_t replies;          /* and those that may answer the endpoint's calls */
    uint32_t users;            /* paths and bulk QPs */
    uint32_t granting;         /* bulk QPs with receives posted */
    uint64_t bounce_in_use[2]; /* a bit for each buffer: receiving, sending */

    /* Fixed when the link opens. */
    enum verve_transport transport;
    bool direct;           /* it drives the NIC's rings itself */
    bool reliable;         /* packets on a path arrive once and in order, or it fails */
    bool local;            /* reliable, and a path fails only with its peer */
    bool replaceable;      /* a new path may work where one has failed */
    int fd;                /* for epoll; see `arm` */
    uint32_t receive_ring; /* packets that can wait for `poll`, given enough `incoming` */
    uint32_t bulk_qp_sges;
    size_t page_size;    /* bytes, of the rings' pages */
    size_t pinned_bytes; /* registered for rings and `bounce` */
    struct sge
        bounce; /* with bulk QPs: an even number of BULK_QP_BOUNCE_SIZE buffers, the caller's */
};

#endif
