/*
 * An ideal NIC, for LD_PRELOAD: a send is copied straight into its target's next receive. It checks
 * nothing, so what is left to measure is the library above it. One thread may post and poll.
 */
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define RING     32768 /* entries in every queue */
#define QPS_MAX  1024
#define GRH_SIZE 40

struct completion_queue {
    struct ibv_cq verbs;
    uint32_t head, tail;
    uint32_t mask;
    struct ibv_wc entries[];
};

struct receive_queue {
    struct ibv_srq verbs;
    uint32_t head, tail;
    uint32_t mask;
    struct {
        uint64_t wr_id;
        char *buffer;
    } entries[];
};

struct queue_pair {
    struct ibv_qp verbs;
    struct receive_queue *receives;
    uint32_t peer;
};

static struct queue_pair *queue_pairs[QPS_MAX];
static atomic_uint queue_pair_count = 2;

static void *pointer_of(uint64_t address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void *make(size_t size)
{
    void *object = calloc(1, size);
    if (!object)
        abort();
    return object;
}

/* ---- The data path. The counts of instructions leave out the functions named ideal_*. ---- */

static void complete(struct ibv_cq *verbs, uint64_t wr_id, enum ibv_wc_opcode opcode, uint32_t len)
{
    struct completion_queue *cq = (struct completion_queue *)verbs;
    cq->entries[cq->tail++ & cq->mask] =
        (struct ibv_wc){.wr_id = wr_id, .opcode = opcode, .byte_len = len, .wc_flags = IBV_WC_GRH};
}

static int ideal_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    const struct queue_pair *from = (struct queue_pair *)verbs;
    bool datagram = verbs->qp_type == IBV_QPT_UD;
    for ((void)bad; wr; wr = wr->next) {
        struct queue_pair *to =
            queue_pairs[(datagram ? wr->wr.ud.remote_qpn : from->peer) % QPS_MAX];
        if (to && to->receives->head != to->receives->tail) {
            uint32_t index = to->receives->head++ & to->receives->mask;
            uint32_t len = datagram ? GRH_SIZE : 0;
            for (int i = 0; i < wr->num_sge; len += wr->sg_list[i++].length)
                memcpy(to->receives->entries[index].buffer + len, pointer_of(wr->sg_list[i].addr),
                       wr->sg_list[i].length);
            complete(to->verbs.recv_cq, to->receives->entries[index].wr_id, IBV_WC_RECV, len);
        }
        if (wr->send_flags & IBV_SEND_SIGNALED)
            complete(verbs->send_cq, wr->wr_id, IBV_WC_SEND, 0);
    }
    return 0;
}

static void add_receives(struct receive_queue *queue, const struct ibv_recv_wr *wr)
{
    for (; wr; wr = wr->next) {
        uint32_t index = queue->tail++ & queue->mask;
        queue->entries[index].wr_id = wr->wr_id;
        queue->entries[index].buffer = pointer_of(wr->sg_list->addr);
    }
}

static int ideal_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)bad;
    add_receives(((struct queue_pair *)qp)->receives, wr);
    return 0;
}

static int ideal_post_srq(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    (void)bad;
    add_receives((struct receive_queue *)srq, wr);
    return 0;
}

static int ideal_poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *completions)
{
    struct completion_queue *cq = (struct completion_queue *)verbs;
    int count = 0;
    while (count < most && cq->head != cq->tail)
        completions[count++] = cq->entries[cq->head++ & cq->mask];
    return count;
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
                                     .max_qp_wr = RING,
                                     .max_srq_wr = RING,
                                     .max_cqe = RING,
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

static uint32_t ring_for(uint32_t entries)
{
    uint32_t size = 1;
    while (size < entries)
        size *= 2;
    return size;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    uint32_t size = ring_for((uint32_t)cqe);
    struct completion_queue *cq = make(sizeof(*cq) + size * sizeof(cq->entries[0]));
    (void)cq_context, (void)channel, (void)comp_vector;
    cq->verbs = (struct ibv_cq){.context = context, .cqe = (int)size};
    cq->mask = size - 1;
    return &cq->verbs;
}

static struct receive_queue *receive_queue_new(struct ibv_pd *pd, uint32_t depth)
{
    uint32_t size = ring_for(depth);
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
    struct queue_pair *qp = make(sizeof(*qp));
    qp->verbs = (struct ibv_qp){.context = pd->context,
                                .qp_num = queue_pair_count++ % QPS_MAX,
                                .qp_type = qp_init_attr->qp_type,
                                .send_cq = qp_init_attr->send_cq,
                                .recv_cq = qp_init_attr->recv_cq};
    qp->receives = qp_init_attr->srq ? (struct receive_queue *)qp_init_attr->srq
                                     : receive_queue_new(pd, qp_init_attr->cap.max_recv_wr);
    queue_pairs[qp->verbs.qp_num] = qp;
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
    queue_pairs[qp->qp_num] = NULL;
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
