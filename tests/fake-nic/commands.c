/* The commands that libibverbs writes to the kernel: making, changing and destroying objects. */
#include "fake-nic/fake.h"

static void *model_by_handle(struct fake_context *context, uint32_t handle, enum simnic_object kind)
{
    struct fake_object *object = fake_object_find(context, handle, kind);
    if (!object)
        sim_misuse("a command names handle %u, which is no such object", handle);
    return object->model;
}

/* Returns 0, or the errno with which `model` was not made. `object` is the caller's no longer. */
static int adopt(struct fake_object *object, struct fake_context *context, enum simnic_object kind,
                 void *model)
{
    int error = model ? 0 : errno;
    if (model)
        fake_object_add(object, context, kind, model);
    else
        free(object);
    return model || error ? error : EINVAL;
}

static int get_context(struct fake_context *context, struct ib_uverbs_get_context_resp *reply)
{
    reply->async_fd = (uint32_t)context->model->async_fd;
    reply->num_comp_vectors = (uint32_t)context->model->num_comp_vectors;
    context->driver->get_context(context, reply + 1);
    return 0;
}

static int alloc_pd(struct fake_context *context, struct ib_uverbs_alloc_pd_resp *reply)
{
    struct fake_object *pd = sim_alloc(sizeof(*pd));
    int error = adopt(pd, context, SIMNIC_PD, ibv_alloc_pd(context->model));
    if (error)
        return error;
    reply->pd_handle = pd->handle;
    context->driver->alloc_pd(pd, reply + 1);
    return 0;
}

static int reg_mr(struct fake_context *context, const struct ib_uverbs_reg_mr *request,
                  struct ib_uverbs_reg_mr_resp *reply)
{
    struct fake_object *object = sim_alloc(sizeof(*object));
    struct ibv_mr *mr = ibv_reg_mr_iova2(model_by_handle(context, request->pd_handle, SIMNIC_PD),
                                         fake_pointer(request->start), request->length,
                                         request->hca_va, request->access_flags);
    int error = adopt(object, context, SIMNIC_MR, mr);
    if (!error)
        *reply = (struct ib_uverbs_reg_mr_resp){object->handle, mr->lkey, mr->lkey};
    return error;
}

static int create_channel(struct fake_context *context,
                          struct ib_uverbs_create_comp_channel_resp *reply)
{
    struct fake_object *object = sim_alloc(sizeof(*object));
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context->model);
    int error = adopt(object, context, SIMNIC_CHANNEL, channel);
    if (error)
        return error;
    fake_descriptor_add(channel->fd, FAKE_CHANNEL, context, object);
    reply->fd = (uint32_t)channel->fd;
    return 0;
}

static int create_cq(struct fake_context *context, const struct ib_uverbs_create_cq *request,
                     struct ib_uverbs_create_cq_resp *reply)
{
    const struct fake_descriptor *descriptor = fake_descriptor(request->comp_channel);
    struct fake_cq *cq = sim_alloc(sizeof(*cq));
    uint32_t entries = fake_power_of_two(request->cqe + 1);
    int error = adopt(&cq->object, context, SIMNIC_CQ,
                      ibv_create_cq(context->model, (int)entries - 1, cq,
                                    descriptor ? descriptor->channel->model : NULL,
                                    (int)request->comp_vector));
    if (error)
        return error;
    cq->object.user_handle = request->user_handle;
    cq->ring.entries = entries;
    list_append(&fake_cqs, &cq->node);
    *reply = (struct ib_uverbs_create_cq_resp){.cq_handle = cq->object.handle, .cqe = entries - 1};
    context->driver->create_cq(cq, request + 1, reply + 1);
    return 0;
}

static int resize_cq(struct fake_context *context, const struct ib_uverbs_resize_cq *request,
                     struct ib_uverbs_resize_cq_resp *reply)
{
    struct ibv_cq *model = model_by_handle(context, request->cq_handle, SIMNIC_CQ);
    int error = abs(ibv_resize_cq(model, (int)request->cqe));
    if (error)
        return error;
    reply->cqe = request->cqe;
    context->driver->resize_cq(model->cq_context, request + 1);
    return 0;
}

static int create_srq(struct fake_context *context, const struct ib_uverbs_create_srq *request,
                      struct ib_uverbs_create_srq_resp *reply)
{
    struct fake_srq *srq = sim_alloc(sizeof(*srq));
    struct ibv_srq_init_attr init = {srq, {request->max_wr, request->max_sge, request->srq_limit}};
    int error =
        adopt(&srq->object, context, SIMNIC_SRQ,
              ibv_create_srq(model_by_handle(context, request->pd_handle, SIMNIC_PD), &init));
    if (error)
        return error;
    srq->object.user_handle = request->user_handle;
    srq->ring.entries = fake_power_of_two(request->max_wr + 1);
    *reply = (struct ib_uverbs_create_srq_resp){srq->object.handle, request->max_wr,
                                                request->max_sge, srq->object.handle};
    context->driver->create_srq(srq, request + 1, reply + 1);
    return 0;
}

static int create_qp(struct fake_context *context, const struct ib_uverbs_create_qp *request,
                     struct ib_uverbs_create_qp_resp *reply)
{
    struct fake_qp plan = {.object.user_handle = request->user_handle};
    struct ibv_qp_init_attr init = {
        .send_cq = model_by_handle(context, request->send_cq_handle, SIMNIC_CQ),
        .recv_cq = model_by_handle(context, request->recv_cq_handle, SIMNIC_CQ),
        .srq = request->is_srq ? model_by_handle(context, request->srq_handle, SIMNIC_SRQ) : NULL,
        .cap = {request->max_send_wr, request->max_recv_wr, request->max_send_sge,
                request->max_recv_sge, request->max_inline_data},
        .qp_type = request->qp_type,
    };
    plan.srq = init.srq ? init.srq->srq_context : NULL;
    int error = context->driver->plan_qp(&plan, &init, request + 1);
    if (error)
        return error;
    struct fake_qp *qp = init.qp_context = sim_alloc(sizeof(*qp));
    *qp = plan;
    /* Providers enlarge what the program asked for. The device finds a real overrun. */
    simnic_catch(SIMNIC_RULE_CQ_SIZE);
    struct ibv_qp *model =
        ibv_create_qp(model_by_handle(context, request->pd_handle, SIMNIC_PD), &init);
    error = adopt(&qp->object, context, SIMNIC_QP, model);
    if (error)
        return error;
    list_append(&fake_qps, &qp->node);
    *reply = (struct ib_uverbs_create_qp_resp){
        .qp_handle = qp->object.handle,
        .qpn = model->qp_type == SIM_QPT_DCT ? 0 : model->qp_num, /* a target has none until RTR */
        .max_send_wr = request->max_send_wr,
        .max_recv_wr = request->max_recv_wr,
        .max_send_sge = request->max_send_sge,
        .max_recv_sge = request->max_recv_sge,
        .max_inline_data = request->max_inline_data,
    };
    context->driver->create_qp(qp, reply + 1);
    return 0;
}

static struct ibv_ah_attr vector_of(const struct ib_uverbs_qp_dest *to)
{
    struct ibv_ah_attr vector = {
        .grh = {.flow_label = to->flow_label,
                .sgid_index = to->sgid_index,
                .hop_limit = to->hop_limit,
                .traffic_class = to->traffic_class},
        .dlid = to->dlid,
        .sl = to->sl,
        .is_global = to->is_global,
        .port_num = to->port_num,
    };
    memcpy(&vector.grh.dgid, to->dgid, sizeof(vector.grh.dgid));
    return vector;
}

static int modify_qp(struct fake_context *context, const struct ib_uverbs_modify_qp *request)
{
    struct ibv_qp *model = model_by_handle(context, request->qp_handle, SIMNIC_QP);
    struct fake_qp *qp = model->qp_context;
#define SAME(field) .field = request->field
    struct ibv_qp_attr attr = {
        SAME(qp_state),
        SAME(path_mtu),
        SAME(qkey),
        SAME(rq_psn),
        SAME(sq_psn),
        SAME(dest_qp_num),
        SAME(qp_access_flags),
        SAME(pkey_index),
        SAME(max_rd_atomic),
        SAME(max_dest_rd_atomic),
        SAME(min_rnr_timer),
        SAME(port_num),
        SAME(timeout),
        SAME(retry_cnt),
        SAME(rnr_retry),
        .ah_attr = vector_of(&request->dest),
    };
    fake_fetch_receives(qp);
    fake_write_completions(); /* RESET would erase them in the model */
    int error = ibv_modify_qp(model, &attr, (int)request->attr_mask);
    if (error || QP(model)->attr.qp_state != IBV_QPS_RESET)
        return error;
    context->driver->stop_qp(qp);
    qp->sends.next = qp->sends.oldest = qp->receives.next = qp->receives.oldest = 0;
    return 0;
}

static int create_ah(struct fake_context *context, const struct ib_uverbs_create_ah *request,
                     struct ib_uverbs_create_ah_resp *reply)
{
    const struct ib_uverbs_ah_attr *given = &request->attr;
    struct ibv_ah_attr attr = {
        .grh = {.flow_label = given->grh.flow_label,
                .sgid_index = given->grh.sgid_index,
                .hop_limit = given->grh.hop_limit,
                .traffic_class = given->grh.traffic_class},
        .dlid = given->dlid,
        .sl = given->sl,
        .is_global = given->is_global,
        .port_num = given->port_num,
    };
    memcpy(&attr.grh.dgid, given->grh.dgid, sizeof(attr.grh.dgid));
    struct fake_object *ah = sim_alloc(sizeof(*ah));
    int error =
        adopt(ah, context, SIMNIC_AH,
              ibv_create_ah(model_by_handle(context, request->pd_handle, SIMNIC_PD), &attr));
    if (error)
        return error;
    reply->ah_handle = ah->handle;
    context->driver->create_ah(ah, reply + 1);
    return 0;
}

/* libibverbs waits until as many events are acknowledged as the reply counts. */
static int destroy(struct fake_context *context, const void *handle, enum simnic_object kind,
                   uint32_t *counts)
{
    struct fake_object *object = fake_object_find(context, *(const uint32_t *)handle, kind);
    if (!object)
        return EINVAL;
    if (kind == SIMNIC_CQ)
        *counts++ = object->cq_events;
    if (counts)
        *counts = object->events;
    if (kind == SIMNIC_QP)
        context->driver->stop_qp(container_of(object, struct fake_qp, object));
    return fake_object_destroy(object);
}

/* A request that has a reply starts with the reply's address. */
static int run(struct fake_context *context, uint32_t command, const void *request, void *reply)
{
    const void *after_address = (const uint64_t *)request + 1;
    switch (command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
        return get_context(context, reply);
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        return fake_query_device(context, reply);
    case IB_USER_VERBS_CMD_QUERY_PORT:
        return fake_query_port(context, *(const uint8_t *)after_address, reply);
    case IB_USER_VERBS_CMD_ALLOC_PD:
        return alloc_pd(context, reply);
    case IB_USER_VERBS_CMD_REG_MR:
        return reg_mr(context, request, reply);
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        return create_channel(context, reply);
    case IB_USER_VERBS_CMD_CREATE_CQ:
        return create_cq(context, request, reply);
    case IB_USER_VERBS_CMD_RESIZE_CQ:
        return resize_cq(context, request, reply);
    case IB_USER_VERBS_CMD_CREATE_SRQ:
        return create_srq(context, request, reply);
    case IB_USER_VERBS_CMD_CREATE_QP:
        return create_qp(context, request, reply);
    case IB_USER_VERBS_CMD_MODIFY_QP:
        return modify_qp(context, request);
    case IB_USER_VERBS_CMD_CREATE_AH:
        return create_ah(context, request, reply);
    case IB_USER_VERBS_CMD_DEALLOC_PD:
        return destroy(context, request, SIMNIC_PD, NULL);
    case IB_USER_VERBS_CMD_DEREG_MR:
        return destroy(context, request, SIMNIC_MR, NULL);
    case IB_USER_VERBS_CMD_DESTROY_AH:
        return destroy(context, request, SIMNIC_AH, NULL);
    case IB_USER_VERBS_CMD_DESTROY_CQ:
        return destroy(context, after_address, SIMNIC_CQ, reply);
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
        return destroy(context, after_address, SIMNIC_SRQ, reply);
    case IB_USER_VERBS_CMD_DESTROY_QP:
        return destroy(context, after_address, SIMNIC_QP, reply);
    default:
        return EOPNOTSUPP;
    }
}

/* Only a DC target needs one. Its reply has no part that libibverbs reads. */
static int run_extended(struct fake_context *context, const struct ib_uverbs_cmd_hdr *header)
{
    const struct ib_uverbs_ex_cmd_hdr *extension = (const void *)(header + 1);
    const struct ib_uverbs_modify_qp *request = (const void *)(extension + 1);
    if ((header->command & IB_USER_VERBS_CMD_COMMAND_MASK) != IB_USER_VERBS_EX_CMD_MODIFY_QP ||
        !context->driver->modified_qp)
        return EOPNOTSUPP;
    int error = modify_qp(context, request);
    struct ib_uverbs_ex_modify_qp_resp *reply = fake_pointer(extension->response);
    if (!error)
        context->driver->modified_qp(fake_object_find(context, request->qp_handle, SIMNIC_QP),
                                     reply + 1);
    return error;
}

int fake_command(struct fake_context *context, const void *bytes)
{
    const struct ib_uverbs_cmd_hdr *header = bytes;
    const void *request = header + 1;
    int error = sim_check_context(context->model);
    if (error == EIO)
        fake_release_if_dead(context);
    if (error)
        return error;
    if (header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED)
        return run_extended(context, header);
    static uint64_t unwanted[FAKE_PAGE_SIZE / sizeof(uint64_t)];
    void *reply = header->out_words ? fake_pointer(*(const uint64_t *)request) : unwanted;
    memset(reply, 0, header->out_words * sizeof(uint32_t));
    return run(context, header->command, request, reply);
}
