/* Verbs that are not simulated, and that would crash in the real library on simulated objects. */
#include "simnic/internal.h"

#undef ibv_reg_mr_iova

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static int refuse(const char *verb)
{
    HOLD_FABRIC();
    sim_violate(SIMNIC_RULE_UNSUPPORTED, "%s is not simulated", verb);
    return EOPNOTSUPP;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
                        struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
    errno = refuse(__func__);
    return -1;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
                                     uint8_t port_num)
{
    return null_with_errno(refuse(__func__));
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                               int access)
{
    return null_with_errno(refuse(__func__));
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                 int access)
{
    errno = refuse(__func__);
    return IBV_REREG_MR_ERR_INPUT;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    return refuse(__func__);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return null_with_errno(refuse(__func__));
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    return refuse(__func__);
}

int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    return refuse(__func__);
}

// NOLINTEND(misc-unused-parameters)
