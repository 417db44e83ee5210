/* The ConnectX itself: it reads doorbells and work requests, and writes completions. */
#include "fake-nic/mlx5.h"

#define SEGMENT      16 /* bytes */
#define COUNTER_MASK 0xffffU
#define HAS_GRH      (1U << 30) /* in an address vector, on InfiniBand */
#define CQE_HAS_GRH  (1U << 28)
#define KNOWN_FLAGS  (MLX5_WQE_CTRL_CQ_UPDATE | MLX5_WQE_CTRL_SOLICITED | MLX5_WQE_CTRL_FENCE)

union request {
    struct mlx5_wqe_ctrl_seg control;
    uint8_t bytes[REQUEST_MAX];
    uint64_t aligned;
};

static uint8_t *copy_of(const struct fake_ring *ring, uint32_t counter)
{
    return ring->copy + ((uint8_t *)fake_entry(ring, counter) - ring->base);
}

static const void *fetch_entry(struct fake_ring *ring, uint32_t counter)
{
    return memcpy(copy_of(ring, counter), fake_entry(ring, counter), ring->stride);
}

/* A real device may read a request at any time until it completes. */
static void check_unchanged(const struct fake_ring *ring, uint32_t counter)
{
    if (memcmp(copy_of(ring, counter), fake_entry(ring, counter), ring->stride) != 0)
        (void)fake_refuse("entry %u of a ring changed before it completed", counter);
}

static uint32_t newly_posted(const struct fake_ring *ring)
{
    return (be32toh(__atomic_load_n(ring->record, __ATOMIC_ACQUIRE)) - ring->next) & COUNTER_MASK;
}

static struct ibv_sge sge_of(const struct mlx5_wqe_data_seg *segment)
{
    return (struct ibv_sge){be64toh(segment->addr), be32toh(segment->byte_count),
                            be32toh(segment->lkey)};
}

/* ---- Receives ---- */

static struct ibv_recv_wr receive_of(uint32_t id, const struct mlx5_wqe_data_seg *segments,
                                     size_t room, struct ibv_sge *sges)
{
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = sges};
    for (size_t i = 0; i < room / SEGMENT && be32toh(segments[i].lkey) != MLX5_INVALID_LKEY; i++)
        sges[wr.num_sge++] = sge_of(&segments[i]);
    return wr;
}

static void fetch_shared(struct fake_srq *srq)
{
    struct fake_ring *ring = &srq->ring;
    for (uint32_t count = newly_posted(ring); count; count--) {
        uint32_t index = srq->head;
        if (index >= ring->entries || srq->owned[index]) {
            (void)fake_refuse("an SRQ's list leads to entry %u, which is not free", index);
            return;
        }
        const struct mlx5_wqe_srq_next_seg *link = fetch_entry(ring, index);
        srq->head = be16toh(link->next_wqe_index);
        srq->owned[index] = true;
        ring->next++;
        struct ibv_sge sges[FAKE_SGES_MAX];
        struct ibv_recv_wr wr =
            receive_of(index, (const void *)(link + 1), ring->stride - sizeof(*link), sges);
        struct ibv_recv_wr *refused;
        sim_post_srq_recv(srq->object.model, &wr, &refused);
    }
}

void fake_mlx5_fetch_receives(struct fake_qp *qp)
{
    struct fake_ring *ring = &qp->receives;
    if (qp->srq)
        fetch_shared(qp->srq);
    for (uint32_t count = ring->entries ? newly_posted(ring) : 0; count; count--) {
        if (ring->next + count - ring->oldest > ring->entries) {
            (void)fake_refuse("the doorbell record overruns a receive ring of %u", ring->entries);
            return;
        }
        struct ibv_sge sges[FAKE_SGES_MAX];
        struct ibv_recv_wr wr =
            receive_of(ring->next, fetch_entry(ring, ring->next), ring->stride, sges);
        struct ibv_recv_wr *refused;
        ring->next++;
        sim_post_recv(qp->object.model, &wr, &refused);
    }
}

/* ---- Sends ---- */

static struct simnic_port *port_with_mac(uint64_t mac, struct simnic_port *otherwise)
{
    list_for_each (node, &sim.ports) {
        if (container_of(node, struct simnic_port, node)->mac == mac)
            return container_of(node, struct simnic_port, node);
    }
    return otherwise;
}

/* The request carries the whole address, so the model gets a handle that lasts as long as it. */
static struct sim_ah *handle_for(const struct sim_qp *qp, const struct mlx5_wqe_av *av)
{
    bool infiniband = qp->port->device->model.infiniband;
    uint32_t global = be32toh(av->grh_gid_fl);
    struct ibv_ah_attr attr = {
        .grh = {.flow_label = global & 0xfffff,
                .sgid_index = (uint8_t)(global >> 20),
                .hop_limit = av->hop_limit,
                .traffic_class = av->tclass},
        .dlid = infiniband ? be16toh(av->rlid) : 0,
        .sl = (av->stat_rate_sl & 0xf) >> !infiniband,
        .is_global = !infiniband || (global & HAS_GRH),
        .port_num = qp->port->number,
    };
    memcpy(&attr.grh.dgid, av->rgid, sizeof(attr.grh.dgid));
    struct sim_ah *ah = sim_alloc(sizeof(*ah));
    ah->verbs = (struct ibv_ah){.context = qp->verbs.context, .pd = qp->verbs.pd};
    if (sim_route_resolve(&ah->route, qp->verbs.context, &attr) == ENODATA)
        ah->route.source.serial = UINT64_MAX; /* matches no GID, so the packet is lost */
    if (!infiniband) {
        ah->route.mac = 0;
        memcpy(&ah->route.mac, av->rmac, sizeof(av->rmac));
        ah->route.to = port_with_mac(ah->route.mac, qp->port);
    }
    return ah;
}

static bool read_data(struct ibv_send_wr *wr, const uint8_t *data, const uint8_t *end)
{
    const struct mlx5_wqe_data_seg *segment = (const void *)data;
    if (data < end && (be32toh(segment->byte_count) & MLX5_INLINE_SEG)) {
        uint32_t len = be32toh(segment->byte_count) & ~MLX5_INLINE_SEG;
        if (!len || ROUND_UP(len + sizeof(__be32), SEGMENT) != (size_t)(end - data))
            return fake_refuse("%u inline bytes lie in segments of %td", len, end - data);
        wr->sg_list[wr->num_sge++] = (struct ibv_sge){(uintptr_t)data + sizeof(__be32), len, 0};
        wr->send_flags |= IBV_SEND_INLINE;
        return true;
    }
    for (; (const uint8_t *)segment < end; segment++)
        wr->sg_list[wr->num_sge++] = sge_of(segment);
    return true;
}

static bool has_immediate(const struct mlx5_wqe_ctrl_seg *control)
{
    return (uint8_t)be32toh(control->opmod_idx_opcode) == MLX5_OPCODE_SEND_IMM;
}

static bool check_control(const struct fake_qp *qp, const struct mlx5_wqe_ctrl_seg *control)
{
    uint32_t opcode = has_immediate(control) ? MLX5_OPCODE_SEND_IMM : MLX5_OPCODE_SEND;
    uint32_t expected = (qp->sends.next & COUNTER_MASK) << 8 | opcode;
    if (be32toh(control->opmod_idx_opcode) != expected)
        return fake_refuse("a request starts with %#x, and a SEND here starts with %#x",
                           be32toh(control->opmod_idx_opcode), expected);
    if (be32toh(control->qpn_ds) >> 8 != fake_model_of(qp)->verbs.qp_num)
        return fake_refuse("a request names queue pair %#x", be32toh(control->qpn_ds) >> 8);
    if (control->signature || control->dci_stream_channel_id ||
        (control->imm && !has_immediate(control)) || (control->fm_ce_se & ~KNOWN_FLAGS))
        return fake_refuse("a request has flags %#x, or stray bits", control->fm_ce_se);
    return true;
}

static bool execute(struct fake_qp *qp, const union request *request, size_t size, uint32_t blocks)
{
    const struct sim_qp *model = fake_model_of(qp);
    const struct mlx5_wqe_av *av = (const void *)(&request->control + 1);
    bool addressed = model->verbs.qp_type != IBV_QPT_RC;
    size_t header = sizeof(request->control) + (addressed ? sizeof(*av) : 0);
    uint8_t flags = request->control.fm_ce_se;
    struct ibv_sge sges[FAKE_SGES_MAX];
    struct ibv_send_wr wr = {
        .wr_id = (uint64_t)blocks << 32 | qp->sends.next,
        .sg_list = sges,
        .opcode = has_immediate(&request->control) ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND,
        .imm_data = request->control.imm,
        .send_flags = (flags & MLX5_WQE_CTRL_CQ_UPDATE ? IBV_SEND_SIGNALED : 0) |
                      (flags & MLX5_WQE_CTRL_SOLICITED ? IBV_SEND_SOLICITED : 0),
    };
    if (size < header || (addressed && !(be32toh(av->dqp_dct) & MLX5_EXTENDED_UD_AV)))
        return fake_refuse("a request of %zu bytes lacks its address vector", size);
    if (!check_control(qp, &request->control) ||
        !read_data(&wr, request->bytes + header, request->bytes + size))
        return false;
    struct sim_ah *ah = addressed ? handle_for(model, av) : NULL;
    if (ah) {
        wr.wr.ud.ah = &ah->verbs;
        wr.wr.ud.remote_qpn = be32toh(av->dqp_dct) & ~MLX5_EXTENDED_UD_AV;
        wr.wr.ud.remote_qkey = be32toh(av->key.qkey.qkey);
    }
    const struct fake_qp *target = ah ? fake_find_qp(wr.wr.ud.remote_qpn) : NULL;
    if (model->verbs.qp_type == SIM_QPT_DCI && target && target->dc_key != be64toh(av->key.dc_key))
        wr.wr.ud.remote_qpn = 0; /* no target answers */
    fake_post_send(qp, &wr);
    if (ah)
        ah->verbs.pd = NULL; /* the model frees it with its last request */
    if (ah && !ah->users)
        free(ah);
    return true;
}

/* Runs the requests in the next blocks, and returns the size of the last, in its blocks. */
static uint32_t fetch_sends(struct fake_qp *qp, union request *request, uint32_t left)
{
    struct fake_ring *ring = &qp->sends;
    if (fake_model_of(qp)->attr.qp_state < IBV_QPS_RTS)
        return fake_refuse("a doorbell rang before RTS");
    if (!left)
        return fake_refuse("a doorbell rang before its record had advanced");
    if (ring->next + left - ring->oldest > ring->entries)
        return fake_refuse("the doorbell record overruns a send ring of %u", ring->entries);
    uint32_t blocks = 0;
    for (; left; left -= blocks, ring->next += blocks) {
        const struct mlx5_wqe_ctrl_seg *control = fake_entry(ring, ring->next);
        size_t size = (size_t)(be32toh(control->qpn_ds) & 0xff) * SEGMENT;
        blocks = (uint32_t)((size + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);
        if (!blocks || blocks > left || size > REQUEST_MAX)
            return fake_refuse("a request has %zu bytes, with %u blocks posted", size, left);
        for (uint32_t i = 0; i < blocks; i++)
            memcpy(request->bytes + i * ring->stride, fetch_entry(ring, ring->next + i),
                   ring->stride);
        if (!execute(qp, request, size, blocks))
            return 0;
    }
    return blocks * MLX5_SEND_WQE_BB;
}

void fake_mlx5_run_sends(struct fake_qp *qp, uint32_t record)
{
    union request request;
    fetch_sends(qp, &request, (record - qp->sends.next) & COUNTER_MASK);
}

/* ---- Doorbells ---- */

static void ring_send_doorbell(struct fake_page *page, struct fake_blueflame *last, uint32_t offset,
                               uint64_t value)
{
    bool was_blueflame = last->written > sizeof(value);
    if (was_blueflame && last->written != last->size)
        (void)fake_refuse("BlueFlame stopped after %u bytes of %u", last->written, last->size);
    if (was_blueflame && last->start == offset && !last->may_repeat)
        (void)fake_refuse("BlueFlame used one half of its register twice running");
    *last = (struct fake_blueflame){.start = offset, .written = sizeof(value)};

    uint32_t number = (uint32_t)be64toh(value) >> 8;
    struct fake_qp *qp = fake_find_qp(number);
    if (!qp || qp->object.context != page->context || qp->page_id != page->id) {
        (void)fake_refuse("a doorbell names queue pair %#x, which has another page", number);
        return;
    }
    union request request;
    sim.counters.doorbells++;
    last->size = fetch_sends(qp, &request, newly_posted(&qp->sends));
    memcpy(last->request, &request, MIN(last->size, sizeof(last->request)));
    if (last->size && memcmp(&request, &value, sizeof(value)) != 0)
        (void)fake_refuse("a doorbell differs from the start of the last request");
}

static void continue_blueflame(struct fake_blueflame *last, uint32_t offset, uint64_t value)
{
    if (offset != last->start + last->written || last->written >= last->size ||
        memcmp(last->request + last->written, &value, sizeof(value)) != 0)
        (void)fake_refuse("a BlueFlame store at %#x is out of order, or differs from the ring",
                          offset);
    last->written += sizeof(value);
}

void fake_mlx5_arm(struct fake_cq *cq, uint32_t command)
{
    cq->last_arming = command;
    if (command >> 28 != cq->object.cq_events % 4)
        (void)fake_refuse("a CQ is armed with sequence number %u after %u events", command >> 28,
                          cq->object.cq_events);
    struct sim_cq *model = CQ(cq->object.model);
    sim_req_notify_cq(&model->verbs, (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0);
    if (model->arming == ARMED && ((cq->ring.next - command) & MASK_24_BITS))
        sim_cq_notify(model); /* for entries that the program has not seen */
}

static void arm(struct fake_page *page, uint64_t value)
{
    struct fake_cq *cq = fake_object_find(page->context, (uint32_t)be64toh(value), SIMNIC_CQ);
    uint32_t command = (uint32_t)(be64toh(value) >> 32);
    if (cq && be32toh(cq->ring.record[1]) == command)
        fake_mlx5_arm(cq, command);
    else
        (void)fake_refuse("a CQ's doorbell differs from its record");
}

void fake_mlx5_store(struct fake_page *page, uint32_t offset, uint64_t value)
{
    uint32_t number = (offset - BLUEFLAME_OFFSET) / (2 * BLUEFLAME_HALF);
    if (offset == MLX5_CQ_DOORBELL)
        arm(page, value);
    else if (number >= COUNT_OF(page->registers))
        (void)fake_refuse("there is no doorbell at %#x", offset);
    else if (offset % BLUEFLAME_HALF == 0)
        ring_send_doorbell(page, &page->registers[number], offset, value);
    else
        continue_blueflame(&page->registers[number], offset, value);
}

/* ---- Completions ---- */

void fake_mlx5_publish(struct fake_cq *cq, struct mlx5_cqe64 *entry)
{
    struct fake_ring *ring = &cq->ring;
    uint32_t consumed = be32toh(__atomic_load_n(ring->record, __ATOMIC_ACQUIRE));
    if (((ring->next - consumed) & MASK_24_BITS) >= ring->entries) {
        sim_violate(SIMNIC_RULE_CQ_OVERRUN, "a CQ of %u entries overran", ring->entries);
        sim_cq_overrun(CQ(cq->object.model));
        return;
    }
    struct mlx5_cqe64 *place =
        (void *)((uint8_t *)fake_entry(ring, ring->next) + ring->stride - sizeof(*place));
    memcpy(place, entry, offsetof(struct mlx5_cqe64, op_own));
    uint8_t owner = (ring->next++ & ring->entries) != 0;
    __atomic_store_n(&place->op_own, entry->op_own | owner, __ATOMIC_RELEASE);
}

static uint8_t syndrome_of(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_LOC_LEN_ERR:
        return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_WR_FLUSH_ERR:
        return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_REM_INV_REQ_ERR:
        return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_RETRY_EXC_ERR:
        return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default:
        return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
    }
}

static void retire(const struct fake_completion *completion)
{
    struct fake_qp *qp = completion->qp;
    uint32_t counter = (uint32_t)completion->wc.wr_id;
    if (completion->is_receive && qp->srq) {
        check_unchanged(&qp->srq->ring, counter);
        qp->srq->owned[counter] = false;
        return;
    }
    struct fake_ring *ring = completion->is_receive ? &qp->receives : &qp->sends;
    uint32_t end = counter + (completion->is_receive ? 1 : (uint32_t)(completion->wc.wr_id >> 32));
    for (; ring->oldest != end; ring->oldest++)
        check_unchanged(ring, ring->oldest);
}

static void describe_receive(struct mlx5_cqe64 *entry, const struct fake_completion *completion)
{
    const struct ibv_wc *wc = &completion->wc;
    entry->op_own = (wc->wc_flags & IBV_WC_WITH_IMM ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND)
                    << 4;
    entry->imm_inval_pkey = wc->imm_data;
    entry->byte_cnt = htobe32(wc->byte_len);
    entry->slid = htobe16(wc->slid);
    entry->flags_rqpn = htobe32((wc->wc_flags & IBV_WC_GRH ? CQE_HAS_GRH : 0) |
                                (uint32_t)wc->sl << 24 | wc->src_qp);
    if (completion->inline_len) {
        entry->op_own |= MLX5_INLINE_SCATTER_32;
        memcpy(entry, completion->inline_data, sizeof(completion->inline_data));
    }
}

/* Fields that mean nothing in a completion of this kind hold rubbish. */
void fake_mlx5_complete(struct fake_cq *cq, const struct fake_completion *completion)
{
    const struct ibv_wc *wc = &completion->wc;
    union {
        struct mlx5_cqe64 good;
        struct mlx5_err_cqe bad;
    } entry;
    memset(&entry, 0xa5, sizeof(entry));
    retire(completion);
    entry.good.app = 0;
    entry.good.op_own = MLX5_CQE_REQ << 4;
    entry.good.srqn_uidx = htobe32((uint32_t)completion->qp->tag);
    entry.good.sop_drop_qpn = htobe32(MLX5_OPCODE_SEND << 24 | wc->qp_num);
    entry.good.wqe_counter = htobe16((uint16_t)wc->wr_id);
    if (wc->status != IBV_WC_SUCCESS) {
        entry.bad.op_own = (completion->is_receive ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR) << 4;
        entry.bad.syndrome = syndrome_of(wc->status);
    } else if (completion->is_receive) {
        describe_receive(&entry.good, completion);
    }
    fake_mlx5_publish(cq, &entry.good);
}
