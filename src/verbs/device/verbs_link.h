/* What the UD and RC links share: one CQ for everything, its descriptor, and a receive ring. */
#ifndef VERVE_VERBS_DEVICE_VERBS_LINK_H
#define VERVE_VERBS_DEVICE_VERBS_LINK_H

#include "base/clock.h"
#include "verbs/device/events.h"
#include "verbs/device/memory.h"

/* Bytes from one packet buffer to the next. The odd line holds a GRH and LINK_SLACK, and spreads
 * the buffers over the cache's sets. */
#define BUFFER_STRIDE ((size_t)LINK_MTU_MAX + CACHE_LINE)

/* Once there are REFILL_BATCH used buffers, they go back to the NIC at the start of the next
 * `poll`, when the replies have left. So a ring has REFILL_LIMIT beyond what it promises. */
#define REFILL_BATCH 32
#define REFILL_LIMIT (REFILL_BATCH + LINK_BATCH)

/* In a wr_id: it is not a receive's; or else, its buffer has an `owner`. */
#define WR_ID_OTHER 1
#define WR_ID_OWNED 2

struct qp_base;

struct receive_buffer {
    struct ibv_recv_wr wr; /* filled in once */
    struct ibv_sge sge;
    const uint8_t *data;
    struct qp_base *owner; /* NULL unless it belongs to one queue pair */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is for the caches */
struct verbs_link {
    struct link link;
    struct ibv_cq *cq;
    uint32_t repost_count; /* RC and direct UD: completions since the refill, plus repost_bias */
    uint32_t inline_max;   /* bytes */
    void *arg;
    struct link_upcalls upcalls;
    struct async_events events;
    _Alignas(CACHE_LINE) struct ibv_wc completions[LINK_BATCH + 1]; /* 1 to look ahead */

    struct nic *nic;
    struct device *device;
    struct ibv_comp_channel *channel;
    bool armed;
    uint32_t other_cq_events; /* read so far, of a second CQ on the channel */
    atomic_bool dead;         /* for good; its CQ is no longer polled */
    struct pinned memory;
    struct receive_buffer *ring;
    uint32_t ring_size;
    uint32_t ring_used;   /* the first so many are posted, or about to be */
    uint32_t repost_bias; /* makes refills smaller, at no cost to the test for one */

    pthread_mutex_t lock; /* against threads that open and connect; never held for long */
    struct list live;     /* of struct qp_base, under `lock` */
    struct list failing;  /* of struct qp_base, whose owner has not been told */
};

static inline struct verbs_link *verbs_link_of(struct link *link)
{
    return container_of(link, struct verbs_link, link);
}

static inline void *wr_id_pointer(uint64_t wr_id)
{
    return (void *)(uintptr_t)wr_id; /* NOLINT(performance-no-int-to-ptr) */
}

/* Into a buffer of the ring. */
static inline bool is_good_receive(const struct ibv_wc *completion)
{
    return !(completion->status | ((uint32_t)completion->wr_id & (WR_ID_OTHER | WR_ID_OWNED)));
}

/* Whether the memlock limit has room for large rings. */
bool memlock_is_large(void);

/* Sizes a ring for `wanted` packets (0: `usual`, and more in reserve if memlock allows), with at
 * most `device_max` entries. */
void verbs_link_size_ring(struct verbs_link *base, uint32_t wanted, uint32_t usual, int device_max);

/* After this, verbs_link_close undoes whatever the others did, even if they failed. */
void verbs_link_init(struct verbs_link *base, struct nic *nic, const struct link_options *options);
int verbs_link_open_cq(struct verbs_link *base, uint32_t entries);

/* Maps and registers base->ring_size buffers, followed by `extra` bytes at *rest. The NIC writes
 * `header` bytes in front of each packet. */
int verbs_link_map(struct verbs_link *base, const struct page_policy *policy, uint32_t header,
                   size_t extra, char **rest);

/* Creates a queue pair with the most inline data, up to `inline_wanted` bytes, that the device
 * grants, and notes that in base->inline_max. */
int verbs_link_probe_qp(struct verbs_link *base, struct ibv_qp_init_attr attributes,
                        uint32_t inline_wanted, struct ibv_qp **qp);

/* After its queue pairs and SRQ are destroyed. */
void verbs_link_close(struct verbs_link *base);

void buffer_init(struct receive_buffer *buffer, uint8_t *memory, uint32_t header, uint32_t key);

/* What ring_used should be for what the link expects. */
uint32_t verbs_link_ring_needed(const struct verbs_link *base);

void verbs_link_arm(struct link *link);
bool verbs_link_find_key(struct link *link, const void *base, size_t len, uint32_t *key);
unsigned verbs_link_distance(struct link *link, const void *address);
enum link_state verbs_link_state(struct link *link);

/* The link dies at its next poll. Returns 1, as work done. */
COLD int verbs_link_fail(struct verbs_link *base);
COLD int verbs_link_dead_error(const struct verbs_link *base);

/* For a post that returned `result`. Fails the link if no queue pair could do better. */
COLD void verbs_link_post_failed(struct verbs_link *base, int result);

uint32_t random_word(void);

#endif
