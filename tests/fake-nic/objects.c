/* The kernel's objects, by handle. */
#include "fake-nic/fake.h"

struct list fake_cqs = {&fake_cqs, &fake_cqs};
struct list fake_qps = {&fake_qps, &fake_qps};

static struct sim_table handles;

void fake_object_add(struct fake_object *object, struct fake_context *context,
                     enum simnic_object kind, void *model)
{
    object->context = context;
    object->kind = kind;
    object->model = model;
    object->handle = sim_table_add(&handles, object);
    list_append(&context->objects, &object->node);
}

void *fake_object_find(const struct fake_context *context, uint32_t handle, enum simnic_object kind)
{
    struct fake_object *object = sim_table_get(&handles, handle);
    return object && object->context == context && object->kind == kind ? object : NULL;
}

struct fake_qp *fake_find_qp(uint32_t number)
{
    struct sim_qp *qp = sim_find_qp(number);
    return qp ? qp->verbs.qp_context : NULL;
}

struct ib_uverbs_attr *fake_attribute(struct ib_uverbs_ioctl_hdr *header, uint16_t id)
{
    for (unsigned i = 0; i < header->num_attrs; i++) {
        if (header->attrs[i].attr_id == id)
            return &header->attrs[i];
    }
    sim_misuse("an ioctl lacks attribute %#x", id);
}

static int destroy_model(const struct fake_object *object)
{
    switch (object->kind) {
    case SIMNIC_PD:
        return ibv_dealloc_pd(object->model);
    case SIMNIC_MR:
        return ibv_dereg_mr(object->model);
    case SIMNIC_CHANNEL:
        return ibv_destroy_comp_channel(object->model);
    case SIMNIC_CQ:
        return ibv_destroy_cq(object->model);
    case SIMNIC_SRQ:
        return ibv_destroy_srq(object->model);
    case SIMNIC_QP:
        return ibv_destroy_qp(object->model);
    default:
        return ibv_destroy_ah(object->model);
    }
}

static void free_parts(struct fake_object *object)
{
    if (object->kind == SIMNIC_CQ) {
        list_unlink(&container_of(object, struct fake_cq, object)->node);
    } else if (object->kind == SIMNIC_SRQ) {
        struct fake_srq *srq = container_of(object, struct fake_srq, object);
        free(srq->ring.copy);
        free(srq->owned);
    } else if (object->kind == SIMNIC_QP) {
        struct fake_qp *qp = container_of(object, struct fake_qp, object);
        list_unlink(&qp->node);
        free(qp->sends.copy);
        free(qp->receives.copy);
    }
}

int fake_object_destroy(struct fake_object *object)
{
    int error = destroy_model(object);
    if (error && error != EIO)
        return error;
    free_parts(object);
    sim_table_remove(&handles, object->handle);
    list_unlink(&object->node);
    free(object);
    return 0;
}

void fake_release_if_dead(struct fake_context *context)
{
    if (!CONTEXT(context->model)->dead)
        return;
    for (struct list *node = context->objects.prev; node != &context->objects;) {
        struct fake_object *object = container_of(node, struct fake_object, node);
        node = node->prev;
        if (object->kind == SIMNIC_CHANNEL)
            ((struct ibv_comp_channel *)object->model)->refcnt = 0; /* it goes when it is closed */
        else
            fake_object_destroy(object);
    }
}
