/* mlx5_ib's part of the commands: where the rings are, and the pages of doorbells. */
#include "fake-nic/mlx5.h"

#include <rdma/mlx5_user_ioctl_cmds.h>

static void get_context(struct fake_context *context, void *reply)
{
    const struct sim_device *device = CONTEXT(context->model)->device;
    *(struct mlx5_ib_alloc_ucontext_resp *)reply = (struct mlx5_ib_alloc_ucontext_resp){
        .qp_tab_size = (uint32_t)device->model.max_qp,
        .bf_reg_size = 2 * BLUEFLAME_HALF,
        .cache_line_size = CACHE_LINE,
        .max_sq_desc_sz = REQUEST_MAX,
        .max_rq_desc_sz = RECEIVE_MAX,
        .max_send_wqebb = device->model.max_qp_wr,
        .max_recv_wr = device->model.max_qp_wr,
        .max_srq_recv_wr = device->model.max_srq_wr + 1,
        .num_ports = (uint16_t)device->port_count,
        .response_length = sizeof(struct mlx5_ib_alloc_ucontext_resp),
        .cqe_version = 1,
        .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
        .log_uar_size = 12,
        .num_uars_per_page = 1,
    };
}

static void *output(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    return fake_pointer(fake_attribute(header, id)->data);
}

static int allocate_page(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header)
{
    static uint32_t last_id;
    if (header->object_id != MLX5_IB_OBJECT_UAR)
        return EPROTONOSUPPORT;
    int error = sim_check_context(context->model);
    if (error || header->method_id != MLX5_IB_METHOD_UAR_OBJ_ALLOC)
        return error;
    fake_attribute(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE)->data = ++last_id;
    *(uint32_t *)output(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID) = last_id;
    *(uint32_t *)output(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH) = FAKE_PAGE_SIZE;
    *(uint64_t *)output(header, MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET) =
        (uint64_t)last_id * FAKE_PAGE_SIZE;
    return 0;
}

static void *map(struct fake_context *context, off_t offset)
{
    return fake_page_map(context, (uint32_t)(offset / FAKE_PAGE_SIZE));
}

static void alloc_pd(struct fake_object *pd, void *reply)
{
    ((struct mlx5_ib_alloc_pd_resp *)reply)->pdn = pd->handle;
}

/* Only on Ethernet, for the neighbour's address. The model's are numbers. */
static void create_ah(struct fake_object *ah, void *reply)
{
    struct mlx5_ib_create_ah_resp *answer = reply;
    answer->response_length = sizeof(*answer);
    memcpy(answer->dmac, &container_of(ah->model, struct sim_ah, verbs)->route.mac, ETH_ALEN);
}

static void create_cq(struct fake_cq *cq, const void *request, void *reply)
{
    const struct mlx5_ib_create_cq *given = request;
    cq->ring.base = fake_pointer(given->buf_addr);
    cq->ring.stride = given->cqe_size;
    cq->ring.record = fake_pointer(given->db_addr);
    cq->last_arming = UINT32_MAX;
    ((struct mlx5_ib_create_cq_resp *)reply)->cqn = cq->object.handle;
}

/* A last entry in the old ring tells the provider how much to copy. */
static void resize_cq(struct fake_cq *cq, const void *request)
{
    fake_mlx5_publish(cq, &(struct mlx5_cqe64){.op_own = MLX5_CQE_RESIZE_CQ << 4});
    cq->ring.base = fake_pointer(((const struct mlx5_ib_resize_cq *)request)->buf_addr);
    cq->ring.entries = (uint32_t)((struct ibv_cq *)cq->object.model)->cqe + 1;
}

static void keep_copy(struct fake_ring *ring)
{
    ring->copy = sim_alloc(MAX((size_t)ring->entries * ring->stride, 1));
}

static void create_srq(struct fake_srq *srq, const void *request, void *reply)
{
    const struct mlx5_ib_create_srq *given = request;
    uint32_t sges = SRQ(srq->object.model)->queue.max_sge;
    srq->ring.base = fake_pointer(given->buf_addr);
    srq->ring.stride = fake_power_of_two((MAX(sges, 1) + 1) * sizeof(struct mlx5_wqe_data_seg));
    srq->ring.record = fake_pointer(given->db_addr);
    srq->owned = sim_alloc(srq->ring.entries);
    keep_copy(&srq->ring);
    ((struct mlx5_ib_create_srq_resp *)reply)->srqn = srq->object.handle;
}

static int plan_qp(struct fake_qp *qp, struct ibv_qp_init_attr *init, const void *request)
{
    const struct mlx5_ib_create_qp *given = request;
    uint32_t dc = sim.faults.no_dc ? 0 : MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT;
    if (given->flags & ~(MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_UAR_PAGE_INDEX | dc))
        return EOPNOTSUPP;
    qp->tag = given->uidx;
    if (given->flags & MLX5_QP_FLAG_TYPE_DCI)
        init->qp_type = SIM_QPT_DCI;
    if (given->flags & MLX5_QP_FLAG_TYPE_DCT) { /* it has no rings */
        init->qp_type = SIM_QPT_DCT;
        qp->dc_key = given->access_key;
        return init->srq ? 0 : EINVAL;
    }
    const __be32 *records = fake_pointer(given->db_addr);
    qp->receives = (struct fake_ring){.base = fake_pointer(given->buf_addr),
                                      .entries = given->rq_wqe_count,
                                      .stride = 1U << given->rq_wqe_shift,
                                      .record = &records[MLX5_RCV_DBR]};
    qp->sends = (struct fake_ring){.base = qp->receives.base +
                                           (size_t)qp->receives.entries * qp->receives.stride,
                                   .entries = given->sq_wqe_count,
                                   .stride = MLX5_SEND_WQE_BB,
                                   .record = &records[MLX5_SND_DBR]};
    qp->flags = given->flags;
    qp->page_id = given->bfreg_index;
    init->cap.max_recv_wr = qp->receives.entries;
    return 0;
}

static void create_qp(struct fake_qp *qp, void *reply)
{
    (void)reply;
    keep_copy(&qp->sends);
    keep_copy(&qp->receives);
}

static void modified_qp(struct fake_qp *qp, void *reply)
{
    *(struct mlx5_ib_modify_qp_resp *)reply =
        (struct mlx5_ib_modify_qp_resp){.response_length = sizeof(struct mlx5_ib_modify_qp_resp),
                                        .dctn = fake_model_of(qp)->verbs.qp_num};
}

/* Whoever has the register next may start with either half. */
static void stop_qp(struct fake_qp *qp)
{
    list_for_each (node, &qp->object.context->pages) {
        struct fake_page *page = container_of(node, struct fake_page, in_context);
        for (size_t i = 0; page->id == qp->page_id && i < COUNT_OF(page->registers); i++)
            page->registers[i].may_repeat = true;
    }
}

const struct fake_driver fake_mlx5 = {
    .vendor_id = 0x02c9,
    .pci_id = "v000015B3d0000101D", /* ConnectX-6 Dx */
    .inline_flag = MLX5_QP_FLAG_SCATTER_CQE,
    .get_context = get_context,
    .ioctl = allocate_page,
    .map = map,
    .alloc_pd = alloc_pd,
    .create_ah = create_ah,
    .create_cq = create_cq,
    .resize_cq = resize_cq,
    .create_srq = create_srq,
    .plan_qp = plan_qp,
    .create_qp = create_qp,
    .modified_qp = modified_qp,
    .stop_qp = stop_qp,
    .store = fake_mlx5_store,
    .fetch_receives = fake_mlx5_fetch_receives,
    .complete = fake_mlx5_complete,
};
