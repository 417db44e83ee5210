#include "verbs/mlx5/direct.h"

#include "base/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#define RECORD_ARM    1 /* of a CQ's two records */
#define ARM_SEQUENCES 4

/* From the copy of libmlx5 that libibverbs has loaded, so that no machine needs one. */
static _Atomic(__typeof__(mlx5dv_init_obj) *) init_obj;
static _Atomic(__typeof__(mlx5dv_create_qp) *) create_qp;

/* That of DIRECT_CPU. */
static bool has_cpu(void)
{
#ifdef __x86_64__
    unsigned unused;
    unsigned features = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused);
    return features & bit_MOVBE && __builtin_cpu_supports("avx2") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

static bool is_provider_of(const struct device *device)
{
    /* The reference is kept, as libibverbs keeps its own. */
    void *library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(mlx5dv_is_supported) *drives =
        library ? dlsym(library, "mlx5dv_is_supported") : NULL;
    if (!drives || !drives(device->context->device))
        return false;
    init_obj = dlsym(library, "mlx5dv_init_obj");
    create_qp = dlsym(library, "mlx5dv_create_qp");
    return true;
}

int direct_check(const struct device *device)
{
    if (!has_cpu())
        return fail(-ENOTSUP, "the direct path runs only on x86-64 with AVX2, BMI2 and MOVBE");
    if (!is_provider_of(device))
        return fail(-ENOTSUP, "libmlx5 is not the provider of %s", device->name);
    return 0;
}

static int strange_layout(const struct ibv_context *context, const char *ring)
{
    return fail(-ENOTSUP, "the %s of %s has an unusual layout; unset libmlx5's MLX5_ variables",
                ring, context->device->name);
}

static int adopt_cq(struct direct *direct)
{
    struct mlx5dv_cq out = {0};
    struct mlx5dv_obj object = {.cq = {direct->verbs_cq, &out}};
    if (init_obj(&object, MLX5DV_OBJ_CQ) || out.cqe_size != sizeof(struct mlx5_cqe64))
        return strange_layout(direct->verbs_cq->context, "completion queue");
    struct mlx5_cqe64 *first = out.buf;
    direct->cq = (struct direct_cq){.next = first,
                                    .end = first + out.cqe_cnt,
                                    .arrival = MLX5_CQE_RESP_SEND << 4,
                                    .first = first,
                                    .records = out.dbrec};
    direct->arm_register = (char *)out.cq_uar + MLX5_CQ_DOORBELL;
    direct->cq_number = out.cqn;
    /* So that the owner bit alone tells of the first lap too. */
    for (size_t i = 0; i < out.cqe_cnt; i++)
        first[i].op_own |= MLX5_CQE_OWNER_MASK;
    return 0;
}

int direct_open(struct direct *direct, struct verbs_link *base, uint32_t cq_entries)
{
    struct device *device = base->device;
    int error = direct_check(device);
    if (error)
        return error;
    direct->thread_domain = ibv_alloc_td(device->context, &(struct ibv_td_init_attr){0});
    struct ibv_parent_domain_init_attr domain = {.pd = device->pd, .td = direct->thread_domain};
    direct->pd = domain.td ? ibv_alloc_parent_domain(device->context, &domain) : NULL;
    if (!direct->pd)
        return creation_error(device, "a thread domain", 0);
    direct->verbs_cq = ibv_create_cq(device->context, (int)cq_entries, &base->events, base->channel,
                                     base->nic->comp_vector);
    if (!direct->verbs_cq)
        return creation_error(device, "a completion queue", cq_entries * sizeof(struct mlx5_cqe64));
    return adopt_cq(direct);
}

void direct_close(struct direct *direct)
{
    if (direct->verbs_cq)
        ibv_destroy_cq(direct->verbs_cq);
    if (direct->pd)
        ibv_dealloc_pd(direct->pd);
    if (direct->thread_domain)
        ibv_dealloc_td(direct->thread_domain);
}

static struct ibv_qp *create_unscattered(struct ibv_pd *pd,
                                         const struct ibv_qp_init_attr *attributes, bool only_sends,
                                         const struct mlx5dv_dc_init_attr *dc)
{
    struct ibv_qp_init_attr_ex extended = {
        .qp_context = attributes->qp_context,
        .send_cq = attributes->send_cq,
        .recv_cq = attributes->recv_cq,
        .srq = attributes->srq,
        .cap = attributes->cap,
        .qp_type = dc ? IBV_QPT_DRIVER : attributes->qp_type,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (only_sends ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    struct mlx5dv_qp_init_attr own = {
        .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
        .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
    };
    if (dc) {
        own.comp_mask |= MLX5DV_QP_INIT_ATTR_MASK_DC;
        own.dc_init_attr = *dc;
    }
    return create_qp(pd->context, &extended, &own);
}

/* Declaring only SEND keeps the send ring small. */
struct ibv_qp *direct_create_qp(const struct direct *direct,
                                const struct ibv_qp_init_attr *attributes,
                                const struct mlx5dv_dc_init_attr *dc)
{
    struct ibv_qp_init_attr moved = *attributes;
    moved.send_cq = moved.recv_cq = direct->verbs_cq;
    return create_unscattered(direct->pd, &moved, attributes->cap.max_send_wr != 0, dc);
}

struct ibv_qp *create_qp_without_scatter(const struct device *device, struct ibv_pd *pd,
                                         struct ibv_qp_init_attr *attributes)
{
    return is_provider_of(device) ? create_unscattered(pd, attributes, false, NULL)
                                  : ibv_create_qp(pd, attributes);
}

/* Its users set libmlx5's own switch where write-combining does harm. */
static bool blueflame_is_off(void)
{
    const char *off = getenv("MLX5_SHUT_UP_BF");
    return off && strcmp(off, "0") != 0;
}

int direct_adopt_qp(struct ibv_qp *qp, struct direct_sq *sq, struct direct_rq *rq,
                    struct direct_doorbell *doorbell)
{
    struct mlx5dv_qp out = {0};
    struct mlx5dv_obj object = {.qp = {qp, &out}};
    if (init_obj(&object, MLX5DV_OBJ_QP) || out.sq.stride != DIRECT_BLOCK ||
        (rq && out.rq.stride != sizeof(*rq->entries)))
        return strange_layout(qp->context, "queue pair");
    if (sq)
        *sq = (struct direct_sq){
            .control = {.opmod_idx_opcode = htobe32(MLX5_OPCODE_SEND),
                        .qpn_ds = htobe32(qp->qp_num << 8)},
            .blocks = out.sq.buf,
            .end = (char *)out.sq.buf + (size_t)out.sq.wqe_cnt * DIRECT_BLOCK,
            .record = &out.dbrec[MLX5_SND_DBR],
            .byte_mask = out.sq.wqe_cnt * DIRECT_BLOCK - 1,
        };
    if (rq)
        *rq = (struct direct_rq){
            .entries = out.rq.buf, .mask = out.rq.wqe_cnt - 1, .record = &out.dbrec[MLX5_RCV_DBR]};
    if (doorbell && !doorbell->half)
        *doorbell = (struct direct_doorbell){
            .half = (uintptr_t)out.bf.reg,
            .half_size = out.bf.size,
            .blueflame = out.bf.size >= DIRECT_BLOCKS_MAX * DIRECT_BLOCK && !blueflame_is_off(),
        };
    return 0;
}

int direct_adopt_srq(struct ibv_srq *verbs, struct direct_srq *srq)
{
    struct mlx5dv_srq out = {0};
    struct mlx5dv_obj object = {.srq = {verbs, &out}};
    if (init_obj(&object, MLX5DV_OBJ_SRQ) || out.stride != sizeof(*srq->entries) || out.head)
        return strange_layout(verbs->context, "shared receive queue");
    *srq = (struct direct_srq){.entries = out.buf, .record = out.dbrec};
    return 0;
}

uint32_t provider_srq_size(const struct device *device, struct ibv_srq *verbs)
{
    struct mlx5dv_srq out = {0};
    if (!is_provider_of(device) ||
        init_obj(&(struct mlx5dv_obj){.srq = {verbs, &out}}, MLX5DV_OBJ_SRQ))
        return 0;
    return out.stride == sizeof(struct direct_srq_entry) && !out.head ? out.tail + 1 : 0;
}

/* The provider posts at its list's head and frees at the tail, and knows nothing of the order
 * between them. */
void provider_srq_sort(struct ibv_srq *verbs, uint32_t size)
{
    struct mlx5dv_srq out = {0};
    init_obj(&(struct mlx5dv_obj){.srq = {verbs, &out}}, MLX5DV_OBJ_SRQ);
    struct direct_srq_entry *entries = out.buf;
    uint32_t count = 0;
    bool in_order = true;
    for (uint32_t at = out.head; at != out.tail && count < DIRECT_SORT_MAX; count++) {
        uint32_t next = be16toh(entries[at].link.next_wqe_index);
        if (next == out.tail)
            break;
        in_order &= next == at + 1;
        at = next;
    }
    if (!in_order)
        direct_srq_sort(entries, size, &entries[out.head], count);
}

void direct_copy_address(struct ibv_ah *ah, struct mlx5_wqe_av *av)
{
    struct mlx5dv_ah out = {0};
    init_obj(&(struct mlx5dv_obj){.ah = {ah, &out}}, MLX5DV_OBJ_AH);
    *av = *out.av;
}

/* The NIC raises an event at once if the CQ has entries beyond those consumed. */
void direct_arm(struct direct *direct, struct verbs_link *base)
{
    verbs_link_arm(&base->link);
    if (base->dead || direct->awaited_event == base->other_cq_events + 1)
        return;
    direct->awaited_event = base->other_cq_events + 1;
    uint32_t command = base->other_cq_events % ARM_SEQUENCES << 28 | MLX5_CQ_DB_REQ_NOT |
                       direct_cq_consumed(&direct->cq);
    *(volatile __be32 *)&direct->cq.records[RECORD_ARM] = htobe32(command);
    mmio_fence();
    mmio_write64(direct->arm_register, htobe64((uint64_t)command << 32 | direct->cq_number));
    mmio_fence();
}
