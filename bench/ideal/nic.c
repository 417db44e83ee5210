/*
 * An ideal NIC, for LD_PRELOAD: a send is copied straight into its target's next receive. It checks
 * next to nothing, so what is left to measure is the library above it. Every queue has one writer
 * and one reader, which is enough for two endpoints on a thread each.
 */
#include "nic.h"

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define WRS_MAX  32768
#define QPS_MAX  65536
#define CQS_MAX  64
#define CQES_MAX (1 << 22)
#define GRH_SIZE 40

/* Whatever size of CQ a library asks for, so that the NIC takes as much cache from each. */
#define RING 8192

#define OWN_LINE      _Alignas(64)
#define RARE          __attribute__((noinline, cold))
#define ALWAYS_INLINE inline __attribute__((always_inline))

struct completion_ring {
    OWN_LINE atomic_uint tail;
    uint32_t head_seen; /* the writer's copy */
    OWN_LINE atomic_uint head;
    uint32_t tails_seen[IDEAL_LATE_MAX + 1]; /* by the latest polls */
    OWN_LINE struct completion {
        uint64_t wr_id;
        uint32_t len;
        uint16_t qp_num, src_qp;
    } entries[RING];
};

/* An RC send that found its receiver not ready, or that follows one. A card would retry it. */
struct waiting_send {
    struct waiting_send *next;
    struct ibv_send_wr wr;
    struct ibv_sge sge;
    uint16_t from, to;
    char bytes[];
};

struct completion_queue {
    struct ibv_cq verbs;
    OWN_LINE uint32_t polls;
    struct waiting_send *waiting, *last_waiting; /* of its queue pairs, oldest first */
    atomic_ulong packets;                        /* sent by its queue pairs */
    struct completion_ring sends, receives;
};

struct receive_queue {
    struct ibv_srq verbs;
    uint32_t mask;
    OWN_LINE atomic_uint tail;
    OWN_LINE uint32_t head;
    uint32_t tail_seen; /* the reader's copy */
    OWN_LINE struct receive {
        uint64_t wr_id;
        char *buffer;
    } entries[];
};

struct queue_pair {
    struct ibv_qp verbs;
    uint32_t peer;
};

/* By queue pair number. Compact, since a card keeps this out of the CPU's cache altogether. */
static struct target {
    struct receive_queue *receives; /* NULL: there is no such queue pair */
    struct completion_queue *cq;
} targets[QPS_MAX];
static atomic_uint queue_pair_count = 2;
static struct completion_queue *_Atomic completion_queues[CQS_MAX];
static atomic_uint completion_queue_count;
static unsigned late;

#define LOAD(place)         atomic_load_explicit(place, memory_order_acquire)
#define STORE(place, value) atomic_store_explicit(place, value, memory_order_release)

static void *pointer_of(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static _Noreturn void give_up(const char *why)
{
    fprintf(stderr, "ideal NIC: %s\n", why);
    _exit(1);
}

static void *make(size_t size)
{
    void *object = aligned_alloc(64, (size + 63) / 64 * 64);
    if (!object)
        give_up("out of memory");
    return memset(object, 0, size);
}

void ideal_set_late(unsigned polls)
{
    late = polls;
}

uint64_t ideal_packets(void)
{
    uint64_t packets = 0;
    for (int i = 0; i < CQS_MAX; i++)
        if (completion_queues[i])
            packets += completion_queues[i]->packets;
    return packets;
}

/* ---- The data path. The counts of instructions leave out the functions named ideal_*. ---- */

static inline bool has_room(struct completion_ring *ring)
{
    uint32_t tail = LOAD(&ring->tail);
    if (tail - ring->head_seen == RING)
        ring->head_seen = LOAD(&ring->head);
    return tail - ring->head_seen < RING;
}

static inline void complete(struct completion_ring *ring, struct completion completion)
{
    uint32_t tail = LOAD(&ring->tail);
    ring->entries[tail % RING] = completion;
    STORE(&ring->tail, tail + 1);
}

/* Copies the send's bytes to buffer + offset, and returns the offset of their end. */
static inline uint32_t gather(char *buffer, uint32_t offset, const struct ibv_send_wr *wr)
{
    for (int i = 0; i < wr->num_sge; offset += wr->sg_list[i++].length)
        memcpy(buffer + offset, pointer_of(wr->sg_list[i].addr), wr->sg_list[i].length);
    return offset;
}

static ALWAYS_INLINE bool deliver(const struct ibv_send_wr *wr, uint16_t from, uint16_t to,
                                  uint32_t len)
{
    struct receive_queue *queue = targets[to].receives;
    if (!queue)
        return true;
    struct completion_ring *ring = &targets[to].cq->receives;
    if (queue->head == queue->tail_seen)
        queue->tail_seen = LOAD(&queue->tail);
    if (queue->head == queue->tail_seen || !has_room(ring))
        return false;
    struct receive receive = queue->entries[queue->head++ & queue->mask];
    len = gather(receive.buffer, len, wr);
    complete(ring, (struct completion){receive.wr_id, len, to, from});
    return true;
}

static inline void complete_send(struct completion_queue *cq, const struct ibv_send_wr *wr,
                                 uint16_t from)
{
    if (!(wr->send_flags & IBV_SEND_SIGNALED))
        return;
    if (!has_room(&cq->sends))
        give_up("a completion queue overflowed");
    complete(&cq->sends, (struct completion){.wr_id = wr->wr_id, .qp_num = from});
}

/* It copies the bytes, since an inline send's buffer is the program's again at once. */
static RARE void add_waiting(struct completion_queue *cq, const struct ibv_send_wr *wr,
                             uint16_t from, uint16_t to)
{
    uint32_t len = 0;
    for (int i = 0; i < wr->num_sge; i++)
        len += wr->sg_list[i].length;
    struct waiting_send *send = make(sizeof(*send) + len);
    *send = (struct waiting_send){.wr = *wr, .from = from, .to = to};
    send->wr.sg_list = &send->sge;
    send->wr.num_sge = 1;
    send->sge =
        (struct ibv_sge){.addr = (uintptr_t)send->bytes, .length = gather(send->bytes, 0, wr)};
    *(cq->waiting ? &cq->last_waiting->next : &cq->waiting) = send;
    cq->last_waiting = send;
}

static RARE void retry_waiting(struct completion_queue *cq)
{
    for (struct waiting_send *send; (send = cq->waiting); free(send)) {
        if (targets[send->from].receives) { /* or its queue pair has been destroyed */
            if (!deliver(&send->wr, send->from, send->to, 0))
                return;
            complete_send(cq, &send->wr, send->from);
        }
        cq->waiting = send->next;
    }
}

static int ideal_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    struct completion_queue *cq = (struct completion_queue *)qp->send_cq;
    bool datagram = qp->qp_type == IBV_QPT_UD;
    uint16_t from = (uint16_t)qp->qp_num;
    uint64_t packets = LOAD(&cq->packets);
    for ((void)bad; wr; wr = wr->next, packets++) {
        uint16_t to = (uint16_t)(datagram ? wr->wr.ud.remote_qpn : ((struct queue_pair *)qp)->peer);
        bool overtakes = cq->waiting && !datagram;
        if (!overtakes && (deliver(wr, from, to, datagram ? GRH_SIZE : 0) || datagram))
            complete_send(cq, wr, from);
        else
            add_waiting(cq, wr, from, to);
    }
    STORE(&cq->packets, packets);
    return 0;
}

static inline void add_receives(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
    uint32_t tail = LOAD(&queue->tail);
    for (; wr; wr = wr->next)
        queue->entries[tail++ & queue->mask] =
            (struct receive){wr->wr_id, pointer_of(wr->sg_list->addr)};
    STORE(&queue->tail, tail);
}

static int ideal_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)bad;
    add_receives(targets[qp->qp_num].receives, wr);
    return 0;
}

static int ideal_post_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)bad;
    add_receives((struct receive_queue *)srq, wr);
    return 0;
}

static inline int take(struct completion_ring *ring, uint32_t poll, enum ibv_wc_opcode opcode,
                       int most, struct ibv_wc *completions)
{
    uint32_t head = LOAD(&ring->head);
    uint32_t tail = LOAD(&ring->tail);
    if (late) {
        ring->tails_seen[poll % (IDEAL_LATE_MAX + 1)] = tail;
        tail = ring->tails_seen[(poll - late) % (IDEAL_LATE_MAX + 1)];
    }
    int count = 0;
    for (; head != tail && count < most; count++) {
        struct completion entry = ring->entries[head++ % RING];
        completions[count] = (struct ibv_wc){.wr_id = entry.wr_id,
                                             .opcode = opcode,
                                             .byte_len = entry.len,
                                             .qp_num = entry.qp_num,
                                             .src_qp = entry.src_qp,
                                             .wc_flags = IBV_WC_GRH};
    }
    if (count)
        STORE(&ring->head, head);
    return count;
}

static int ideal_poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *completions)
{
    struct completion_queue *cq = (struct completion_queue *)verbs;
    uint32_t poll = cq->polls++;
    if (cq->waiting)
        retry_waiting(cq);
    int sent = take(&cq->sends, poll, IBV_WC_SEND, most, completions);
    return sent + take(&cq->receives, poll, IBV_WC_RECV, most - sent, completions + sent);
}

/* ---- One RoCE port. Its objects last until the process ends. ---- */

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device device = {.name = "ideal0", .transport_type = IBV_TRANSPORT_IB};
    static struct ibv_device *devices[] = {&device, NULL};
    if (num_devices)
        *num_devices = 1;
    return devices;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = make(sizeof(*context));
    *context = (struct ibv_context){.device = device,
                                    .async_fd = eventfd(0, EFD_CLOEXEC),
                                    .ops = {.post_send = ideal_post_send,
                                            .post_recv = ideal_post_recv,
                                            .post_srq_recv = ideal_post_srq,
                                            .poll_cq = ideal_poll_cq}};
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    (void)context;
    *attr = (struct ibv_device_attr){.phys_port_cnt = 1,
                                     .max_qp = QPS_MAX,
                                     .max_ah = QPS_MAX,
                                     .max_srq = QPS_MAX,
                                     .max_qp_wr = WRS_MAX,
                                     .max_srq_wr = WRS_MAX,
                                     .max_cqe = CQES_MAX,
                                     .max_sge = 16,
                                     .max_srq_sge = 16,
                                     .max_mr_size = UINT64_MAX};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    (void)context, (void)port;
    *(struct ibv_port_attr *)attr = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                                                           .phys_state = 5,
                                                           .max_mtu = IBV_MTU_4096,
                                                           .active_mtu = IBV_MTU_4096,
                                                           .gid_tbl_len = 2,
                                                           .max_msg_sz = 1 << 30,
                                                           .active_width = 2,
                                                           .active_speed = 32,
                                                           .link_layer = IBV_LINK_LAYER_ETHERNET};
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    (void)context, (void)port, (void)index;
    *gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 127, 0, 0, 1}};
    return 0;
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs's name */
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
    (void)flags, (void)size;
    *entry = (struct ibv_gid_entry){
        .gid_index = index, .port_num = port, .gid_type = IBV_GID_TYPE_ROCE_V2, .ndev_ifindex = 1};
    return ibv_query_gid(context, 1, 0, &entry->gid);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = make(sizeof(*pd));
    pd->context = context;
    return pd;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct ibv_mr *mr = make(sizeof(*mr));
    (void)access;
    *mr = (struct ibv_mr){.pd = pd, .addr = addr, .length = length, .lkey = 1};
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    (void)iova;
    return ibv_reg_mr(pd, addr, length, (int)access);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = make(sizeof(*channel));
    *channel = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_CLOEXEC)};
    return channel;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    unsigned index = completion_queue_count++;
    if (index >= CQS_MAX)
        give_up("too many completion queues");
    struct completion_queue *cq = make(sizeof(*cq));
    (void)cq_context, (void)channel, (void)comp_vector;
    cq->verbs = (struct ibv_cq){.context = context, .cqe = cqe};
    completion_queues[index] = cq;
    return &cq->verbs;
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    cq->cqe = cqe;
    return 0;
}

static struct receive_queue *receive_queue_new(struct ibv_pd *pd, uint32_t depth)
{
    uint32_t size = 1;
    while (size < depth)
        size *= 2;
    struct receive_queue *queue = make(sizeof(*queue) + size * sizeof(queue->entries[0]));
    queue->verbs.context = pd->context;
    queue->mask = size - 1;
    return queue;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    return &receive_queue_new(pd, srq_init_attr->attr.max_wr)->verbs;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    unsigned number = queue_pair_count++;
    if (number >= QPS_MAX)
        give_up("too many queue pairs");
    struct queue_pair *qp = make(sizeof(*qp));
    qp->verbs = (struct ibv_qp){.context = pd->context,
                                .qp_num = number,
                                .qp_type = qp_init_attr->qp_type,
                                .send_cq = qp_init_attr->send_cq,
                                .recv_cq = qp_init_attr->recv_cq};
    targets[number].cq = (struct completion_queue *)qp_init_attr->recv_cq;
    targets[number].receives = qp_init_attr->srq
                                   ? (struct receive_queue *)qp_init_attr->srq
                                   : receive_queue_new(pd, qp_init_attr->cap.max_recv_wr);
    return &qp->verbs;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (attr_mask & IBV_QP_DEST_QPN)
        ((struct queue_pair *)qp)->peer = attr->dest_qp_num;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    targets[qp->qp_num].receives = NULL;
    return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    (void)pd, (void)attr;
    return make(sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    free(ah);
    return 0;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

int ibv_close_device(struct ibv_context *context)
{
    return close(context->async_fd);
}
