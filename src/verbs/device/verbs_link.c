#include "verbs/device/verbs_link.h"

#include "base/error.h"
#include "base/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#define LARGE_MEMLOCK   (64 * MIB)
#define RING_GROWTH_MAX 8  /* times the usual size; each takes half of LARGE_MEMLOCK */
#define CQ_ENTRY_SIZE   64 /* bytes, on most NICs */
#define SQ_ENTRY_SIZE   256
#define LEAST_POSTED    64 /* packets */
#define SMALL_REFILL    8  /* buffers */

/* Keeps stray packets out; it is no secret, so the clock will do while entropy is short. */
uint32_t random_word(void)
{
    uint32_t word;
    if (getrandom(&word, sizeof(word), GRND_NONBLOCK) != sizeof(word))
        word = (uint32_t)clock_from_kernel();
    return word;
}

bool memlock_is_large(void)
{
    return memlock_limit() >= LARGE_MEMLOCK;
}

void verbs_link_size_ring(struct verbs_link *base, uint32_t wanted, uint32_t usual, int device_max)
{
    size_t growth = memlock_limit() / (LARGE_MEMLOCK / 2);
    size_t packets = wanted ? wanted : usual * MAX(MIN(growth, RING_GROWTH_MAX), 1);
    base->ring_size = (uint32_t)MIN(packets + REFILL_LIMIT, (size_t)device_max);
    base->ring_used = wanted ? base->ring_size : MIN(LEAST_POSTED + REFILL_LIMIT, base->ring_size);
}

void verbs_link_init(struct verbs_link *base, struct nic *nic, const struct link_options *options)
{
    base->link.fd = -1;
    base->link.replaceable = true;
    base->upcalls = *options->upcalls;
    base->arg = options->arg;
    base->nic = nic;
    base->device = nic->device;
    if (base->device->quirks->doorbell_per_receive) /* the next packet would wait for them all */
        base->repost_bias = REFILL_BATCH - SMALL_REFILL;
    base->repost_count = base->repost_bias;
    pthread_mutex_init(&base->lock, NULL);
    list_init(&base->live);
    list_init(&base->failing);
}

static int open_descriptor(struct verbs_link *base)
{
    int error = async_events_open(&base->events, base->device);
    if (error)
        return error;
    base->channel = ibv_create_comp_channel(base->device->context);
    if (!base->channel)
        return fail_errno("cannot create a completion channel on %s", base->device->name);

    struct epoll_event readable = {.events = EPOLLIN};
    base->link.fd = epoll_create1(EPOLL_CLOEXEC);
    if (base->link.fd < 0 || fcntl(base->channel->fd, F_SETFL, O_NONBLOCK) ||
        epoll_ctl(base->link.fd, EPOLL_CTL_ADD, base->channel->fd, &readable) ||
        epoll_ctl(base->link.fd, EPOLL_CTL_ADD, base->events.fd, &readable))
        return fail_errno("cannot watch the completions of %s", base->device->name);
    return 0;
}

int verbs_link_open_cq(struct verbs_link *base, uint32_t entries)
{
    int error = open_descriptor(base);
    if (base->device->dead)
        return device_dead_error(base->device);
    if (error)
        return error;
    base->cq = ibv_create_cq(base->device->context, (int)entries, &base->events, base->channel,
                             base->nic->comp_vector);
    if (!base->cq)
        return creation_error(base->device, "a completion queue", (size_t)entries * CQ_ENTRY_SIZE);
    return 0;
}

/* A packet starts on a cache line, so that a call of 32 bytes fills just one. */
void buffer_init(struct receive_buffer *buffer, uint8_t *memory, uint32_t header, uint32_t key)
{
    uint8_t *data = memory + ROUND_UP(header, CACHE_LINE);
    *buffer = (struct receive_buffer){
        .wr = {.wr_id = (uintptr_t)buffer, .sg_list = &buffer->sge, .num_sge = 1},
        .sge = {.addr = (uintptr_t)(data - header), .length = header + LINK_MTU_MAX, .lkey = key},
        .data = data,
    };
}

int verbs_link_map(struct verbs_link *base, const struct page_policy *policy, uint32_t header,
                   size_t extra, char **rest)
{
    size_t ring_bytes = base->ring_size * BUFFER_STRIDE;
    int error = pinned_map(&base->memory, base->nic, ring_bytes + extra, *policy);
    if (error)
        return error;
    base->ring = calloc_lines((base->ring_size + 1) * sizeof(*base->ring));
    if (!base->ring)
        return fail(-ENOMEM, "out of memory for a receive ring");

    uint8_t *memory = base->memory.pages.base;
    for (size_t i = 0; i < base->ring_size; i++)
        buffer_init(&base->ring[i], memory + i * BUFFER_STRIDE, header, base->memory.mr->lkey);
    base->link.page_size = base->memory.pages.page_size;
    base->link.pinned_bytes = base->memory.mr->length;
    *rest = (char *)memory + ring_bytes;
    return 0;
}

/* The NIC goes round all that is posted, so buffers that no peer could fill only push the others
 * out of the caches. */
uint32_t verbs_link_ring_needed(const struct verbs_link *base)
{
    uint64_t needed = base->link.incoming + base->link.replies + REFILL_LIMIT;
    return (uint32_t)MAX(MIN(needed, base->ring_size), base->ring_used);
}

/* No query reports the inline limit. The steps suit mlx5, bnxt_re, irdma and older NICs. */
int verbs_link_probe_qp(struct verbs_link *base, struct ibv_qp_init_attr attributes,
                        uint32_t inline_wanted, struct ibv_qp **qp)
{
    const uint32_t steps[] = {inline_wanted, 124, 96, 48, 0};
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct ibv_qp_init_attr granted = attributes;
        granted.cap.max_inline_data = steps[i];
        *qp = ibv_create_qp(base->nic->pd, &granted);
        if (*qp) {
            base->inline_max = MIN(granted.cap.max_inline_data, inline_wanted);
            return 0;
        }
    }
    return creation_error(base->device, "a queue pair",
                          (size_t)attributes.cap.max_send_wr * SQ_ENTRY_SIZE);
}

void verbs_link_close(struct verbs_link *base)
{
    if (base->link.fd >= 0)
        close(base->link.fd);
    if (base->cq)
        ibv_destroy_cq(base->cq);
    if (base->channel) {
        /* libibverbs cannot destroy a removed device's CQ, which would keep the channel open. */
        base->channel->refcnt = 0;
        ibv_destroy_comp_channel(base->channel);
    }
    async_events_close(&base->events);
    pinned_unmap(&base->memory);
    free(base->ring);
    pthread_mutex_destroy(&base->lock);
}

void verbs_link_arm(struct link *link)
{
    struct verbs_link *base = verbs_link_of(link);
    if (base->dead)
        return;
    struct ibv_cq *cq;
    void *context;
    while (ibv_get_cq_event(base->channel, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        base->armed &= cq != base->cq;
        base->other_cq_events += cq != base->cq;
    }
    if (!base->armed && ibv_req_notify_cq(base->cq, 0))
        verbs_link_fail(base);
    base->armed = true;
}

bool verbs_link_find_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    return regions_find(&verbs_link_of(link)->device->regions, base, len, key);
}

unsigned verbs_link_distance(struct link *link, const void *address)
{
    return nic_distance(verbs_link_of(link)->nic, address);
}

enum link_state verbs_link_state(struct link *link)
{
    struct verbs_link *base = verbs_link_of(link);
    if (base->dead || base->device->dead)
        return LINK_DEAD;
    return async_events_pending(&base->events) ? LINK_BUSY : LINK_QUIET;
}

int verbs_link_fail(struct verbs_link *base)
{
    async_events_raise(&base->events, ASYNC_FATAL);
    return 1;
}

/* Software devices ring their doorbell with write(), which checks the process's credentials. */
void verbs_link_post_failed(struct verbs_link *base, int result)
{
    int cause = verbs_errno(result);
    if (cause == EACCES)
        device_fail_refused(base->device);
    else if (cause == EIO || cause == ENODEV)
        verbs_link_fail(base);
}

int verbs_link_dead_error(const struct verbs_link *base)
{
    if (base->device->dead)
        return device_dead_error(base->device);
    return fail(-ENODEV, "the endpoint's queues on RDMA device %s have failed (see dmesg)",
                base->device->name);
}
