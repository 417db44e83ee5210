/* A Broadcom NetXtreme-E (BCM57508) and its kernel driver, with work requests of a fixed size. */
#include "fake-nic/fake.h"

#include <rdma/bnxt_re-abi.h>
#include <sys/mman.h>

#define CHIP_57508      0x1750
#define SPARE_SENDS     128 /* entries that the send ring keeps free */
#define SLOT            16  /* bytes */
#define HEADER_SLOTS    2
#define ID_MASK         0xfffffU
#define DOORBELL_OFFSET FAKE_PAGE_SIZE /* in the device file; the shared page is at 0 */

enum doorbell {
    DOORBELL_SEND = 0,
    DOORBELL_RECEIVE = 1,
    DOORBELL_SRQ = 2,
    DOORBELL_CQ = 4,
    DOORBELL_ARM_SOLICITED = 5,
    DOORBELL_ARM = 6,
};

enum {
    TYPE_SEND = 0x00,
    TYPE_RECEIVE = 0x80,
    FLAG_SIGNALLED = 0x01,
    FLAG_SOLICITED = 0x08,
    FLAG_INLINE = 0x10,
};

struct request {
    uint8_t type, flags, slots, reserved;
    uint32_t immediate;
    uint32_t len; /* a receive has its tag here */
    uint32_t qkey, remote_qp, ah;
    uint64_t unused;
    struct {
        uint64_t address;
        uint32_t key, len;
    } sges[6];
};

enum completion_type {
    COMPLETED_SEND = 0,
    COMPLETED_RC_RECEIVE = 1,
    COMPLETED_UD_RECEIVE = 2,
    COMPLETED_TERMINAL = 0xe,
};

struct completion {
    union {
        struct {
            uint64_t qp;
            uint32_t next_index;
        } send;
        struct {
            uint32_t len, immediate;
            uint64_t qp, source;
        } receive;
    };
    uint32_t word; /* the phase, type and status */
    uint32_t tag;
};

_Static_assert(sizeof(struct request) == 128 && sizeof(struct completion) == 32,
               "fixed by the chip");

/* ---- The driver ---- */

static void get_context(struct fake_context *context, void *reply)
{
    const struct simnic_model *model = model_of(context->model);
    *(struct bnxt_re_uctx_resp *)reply = (struct bnxt_re_uctx_resp){
        .max_qp = (uint32_t)model->max_qp,
        .pg_size = FAKE_PAGE_SIZE,
        .cqe_sz = sizeof(struct completion),
        .max_cqd = (uint32_t)model->max_cqe,
        .comp_mask = BNXT_RE_UCNTX_CMASK_HAVE_CCTX,
        .chip_id0 = CHIP_57508,
    };
}

static void *map(struct fake_context *context, off_t offset)
{
    if (offset == DOORBELL_OFFSET)
        return fake_page_map(context, 0);
    context->shared =
        mmap64(NULL, FAKE_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return context->shared;
}

static void alloc_pd(struct fake_object *pd, void *reply)
{
    *(struct bnxt_re_pd_resp *)reply =
        (struct bnxt_re_pd_resp){.pdid = pd->handle, .dbr = DOORBELL_OFFSET};
}

static void create_ah(struct fake_object *ah, void *reply)
{
    (void)reply;
    ah->context->shared[BNXT_RE_AVID_OFFT / sizeof(uint32_t)] = ah->handle;
}

static void create_cq(struct fake_cq *cq, const void *request, void *reply)
{
    cq->ring.base = fake_pointer(((const struct bnxt_re_cq_req *)request)->cq_va);
    cq->ring.stride = sizeof(struct completion);
    *(struct bnxt_re_cq_resp *)reply =
        (struct bnxt_re_cq_resp){.cqid = cq->object.handle, .phase = 1};
}

static void create_srq(struct fake_srq *srq, const void *request, void *reply)
{
    srq->ring.base = fake_pointer(((const struct bnxt_re_srq_req *)request)->srqva);
    srq->ring.stride = sizeof(struct request);
    ((struct bnxt_re_srq_resp *)reply)->srqid = srq->object.handle;
}

static struct fake_ring ring_at(uint64_t address, uint32_t at_least)
{
    return (struct fake_ring){.base = fake_pointer(address),
                              .entries = fake_power_of_two(MAX(at_least, 2)),
                              .stride = sizeof(struct request)};
}

static int plan_qp(struct fake_qp *qp, struct ibv_qp_init_attr *init, const void *request)
{
    const struct bnxt_re_qp_req *given = request;
    qp->sends = ring_at(given->qpsva, init->cap.max_send_wr + 1 + SPARE_SENDS);
    qp->receives = ring_at(given->qprva, init->cap.max_recv_wr + 1);
    qp->tag = given->qp_handle;
    return 0;
}

static void create_qp(struct fake_qp *qp, void *reply)
{
    ((struct bnxt_re_qp_resp *)reply)->qpid = fake_model_of(qp)->verbs.qp_num;
}

static void stop_qp(struct fake_qp *qp)
{
    qp->terminated = false;
}

/* ---- The device ---- */

static int read_sges(const struct request *request, struct ibv_sge *sges)
{
    int count = request->slots - HEADER_SLOTS;
    if (count < 0 || count > (int)COUNT_OF(request->sges))
        return fake_refuse("a request has %u slots", request->slots);
    for (int i = 0; i < count; i++)
        sges[i] =
            (struct ibv_sge){request->sges[i].address, request->sges[i].len, request->sges[i].key};
    return count;
}

static void execute(struct fake_qp *qp, const struct request *request)
{
    struct ibv_sge sges[COUNT_OF(request->sges)];
    struct ibv_send_wr wr = {
        .wr_id = qp->sends.next,
        .sg_list = sges,
        .num_sge = read_sges(request, sges),
        .opcode = IBV_WR_SEND,
        .send_flags = (request->flags & FLAG_SIGNALLED ? IBV_SEND_SIGNALED : 0) |
                      (request->flags & FLAG_SOLICITED ? IBV_SEND_SOLICITED : 0),
    };
    if (request->flags & FLAG_INLINE) {
        if (request->len > (uint32_t)wr.num_sge * SLOT)
            (void)fake_refuse("%u inline bytes lie in %d slots", request->len, wr.num_sge);
        sges[0] = (struct ibv_sge){.addr = (uintptr_t)request->sges, .length = request->len};
        wr.num_sge = 1;
        wr.send_flags |= IBV_SEND_INLINE;
    }
    uint32_t len = 0;
    for (int i = 0; i < wr.num_sge; i++)
        len += sges[i].length;
    if (request->type != TYPE_SEND || request->len != len)
        (void)fake_refuse("a request of type %u has length %u and %u bytes", request->type,
                          request->len, len);
    if (fake_model_of(qp)->verbs.qp_type == IBV_QPT_UD) {
        struct fake_object *ah = fake_object_find(qp->object.context, request->ah, SIMNIC_AH);
        wr.wr.ud.ah = ah ? ah->model : NULL;
        wr.wr.ud.remote_qpn = request->remote_qp;
        wr.wr.ud.remote_qkey = request->qkey;
    }
    fake_post_send(qp, &wr);
}

static bool is_before(const struct fake_ring *ring, uint32_t index)
{
    if (index >= ring->entries)
        return fake_refuse("a doorbell names entry %u of %u", index, ring->entries);
    return (ring->next & (ring->entries - 1)) != index;
}

static void fetch_receives(struct fake_object *queue, struct fake_ring *ring, uint32_t index)
{
    while (is_before(ring, index)) {
        const struct request *request = fake_entry(ring, ring->next++);
        struct ibv_sge sges[COUNT_OF(request->sges)];
        struct ibv_recv_wr wr = {request->len, NULL, sges, read_sges(request, sges)};
        struct ibv_recv_wr *refused;
        if (request->type != TYPE_RECEIVE)
            (void)fake_refuse("a receive has type %#x", request->type);
        else if (queue->kind == SIMNIC_SRQ)
            sim_post_srq_recv(queue->model, &wr, &refused);
        else
            sim_post_recv(queue->model, &wr, &refused);
    }
}

/* A doorbell has room for 20 of the 24 bits in the model's numbers. */
static struct fake_qp *qp_with_id(const struct fake_context *context, uint32_t id)
{
    for (uint32_t number = id; number <= MASK_24_BITS; number += ID_MASK + 1) {
        struct fake_qp *qp = fake_find_qp(number);
        if (qp && qp->object.context == context)
            return qp;
    }
    return NULL;
}

static void ring_cq(struct fake_cq *cq, enum doorbell kind, uint32_t index)
{
    struct fake_ring *ring = &cq->ring;
    struct sim_cq *model = CQ(cq->object.model);
    uint32_t consumed = (index - ring->oldest) & (ring->entries - 1);
    if (consumed > ring->next - ring->oldest)
        (void)fake_refuse("a CQ's doorbell is ahead of its entries");
    ring->oldest += consumed;
    if (kind == DOORBELL_CQ)
        return;
    sim_req_notify_cq(&model->verbs, kind == DOORBELL_ARM_SOLICITED);
    if (model->arming == ARMED && ring->oldest != ring->next)
        sim_cq_notify(model);
}

static void store(struct fake_page *page, uint32_t offset, uint64_t value)
{
    uint32_t index = value & ID_MASK;
    uint32_t id = value >> 32 & ID_MASK;
    enum doorbell kind = (enum doorbell)(value >> 60);
    struct fake_qp *qp = kind <= DOORBELL_RECEIVE ? qp_with_id(page->context, id) : NULL;
    struct fake_srq *srq = fake_object_find(page->context, id, SIMNIC_SRQ);
    struct fake_cq *cq = fake_object_find(page->context, id, SIMNIC_CQ);
    if (offset) {
        (void)fake_refuse("there is no doorbell at %#x", offset);
    } else if (qp && kind == DOORBELL_SEND) {
        sim.counters.doorbells++;
        for (; is_before(&qp->sends, index); qp->sends.next++)
            execute(qp, fake_entry(&qp->sends, qp->sends.next));
    } else if (qp) {
        fetch_receives(&qp->object, &qp->receives, index);
    } else if (srq && kind == DOORBELL_SRQ) {
        fetch_receives(&srq->object, &srq->ring, index);
    } else if (cq && kind >= DOORBELL_CQ && kind <= DOORBELL_ARM) {
        ring_cq(cq, kind, index);
    } else {
        (void)fake_refuse("a doorbell of kind %d names queue %#x", kind, id);
    }
}

static uint32_t status_of(const struct fake_completion *completion)
{
    switch (completion->wc.status) {
    case IBV_WC_SUCCESS:
        return 0;
    case IBV_WC_LOC_LEN_ERR:
        return 2;
    case IBV_WC_REM_INV_REQ_ERR:
        return 6;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return 9;
    case IBV_WC_RETRY_EXC_ERR:
        return 10;
    case IBV_WC_WR_FLUSH_ERR:
        return completion->is_receive ? 7 : 11;
    default:
        return completion->is_receive ? 4 : 3;
    }
}

static void publish(struct fake_cq *cq, const struct completion *entry)
{
    struct fake_ring *ring = &cq->ring;
    if (ring->next - ring->oldest == ring->entries - 1) {
        sim_violate(SIMNIC_RULE_CQ_OVERRUN, "a CQ of %u entries overran", ring->entries);
        sim_cq_overrun(CQ(cq->object.model));
        return;
    }
    struct completion *place = fake_entry(ring, ring->next);
    memcpy(place, entry, offsetof(struct completion, word));
    place->tag = entry->tag;
    uint32_t phase = !(ring->next++ & ring->entries);
    __atomic_store_n(&place->word, entry->word | phase, __ATOMIC_RELEASE);
}

/* The chip flushes nothing: one terminal entry makes the provider flush both of a pair's queues. */
static void complete(struct fake_cq *cq, const struct fake_completion *completion)
{
    const struct ibv_wc *wc = &completion->wc;
    struct fake_qp *qp = completion->qp;
    struct completion entry = {.send = {qp->tag, (uint32_t)(wc->wr_id + 1) & 0xffff}};
    enum completion_type type = COMPLETED_SEND;
    if (qp->terminated)
        return;
    if (wc->status == IBV_WC_WR_FLUSH_ERR && !qp->srq) {
        type = COMPLETED_TERMINAL;
    } else if (completion->is_receive) {
        bool datagram = fake_model_of(qp)->verbs.qp_type == IBV_QPT_UD;
        type = datagram ? COMPLETED_UD_RECEIVE : COMPLETED_RC_RECEIVE;
        entry = (struct completion){
            .receive = {.len = wc->byte_len, .qp = qp->tag, .source = (uint64_t)wc->src_qp << 48},
            .tag = (wc->src_qp >> 16) << 24 | ((uint32_t)wc->wr_id & ID_MASK)};
    }
    qp->terminated =
        type == COMPLETED_TERMINAL || (type == COMPLETED_SEND && wc->status && qp->srq);
    entry.word = type << 1 | status_of(completion) << 8;
    publish(cq, &entry);
}

const struct fake_driver fake_bnxt_re = {
    .vendor_id = 0x14e4,
    .pci_id = "v000014E4d00001750",
    .get_context = get_context,
    .map = map,
    .alloc_pd = alloc_pd,
    .create_ah = create_ah,
    .create_cq = create_cq,
    .create_srq = create_srq,
    .plan_qp = plan_qp,
    .create_qp = create_qp,
    .stop_qp = stop_qp,
    .store = store,
    .complete = complete,
};
