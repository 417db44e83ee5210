/* Makes a link's mlx5 objects through the provider, and takes their rings over from it. */
#ifndef VERVE_VERBS_MLX5_DIRECT_H
#define VERVE_VERBS_MLX5_DIRECT_H

#include "verbs/device/verbs_link.h"
#include "verbs/mlx5/rings.h"

struct direct {
    struct direct_cq cq;
    struct direct_doorbell doorbell;

    struct ibv_cq *verbs_cq; /* never polled, armed or resized through verbs */
    void *arm_register;
    uint32_t cq_number;
    uint32_t awaited_event; /* the link's other_cq_events once the last arming has fired */

    /* Its own, so that the provider never writes this doorbell. */
    struct ibv_td *thread_domain;
    struct ibv_pd *pd;
};

/* 0, or -ENOTSUP with the reason why this machine or device has no direct path. */
int direct_check(const struct device *device);

/* After verbs_link_open_cq, whose channel the CQ shares. direct_close undoes even a failure. */
int direct_open(struct direct *direct, struct verbs_link *base, uint32_t cq_entries);

/* After its queue pairs and SRQ are destroyed, and before verbs_link_close. */
void direct_close(struct direct *direct);

/* On the direct CQ, whichever `attributes` names. `dc` is NULL for UD and RC. Any thread. Returns
 * NULL with errno set. */
struct ibv_qp *direct_create_qp(const struct direct *direct,
                                const struct ibv_qp_init_attr *attributes,
                                const struct mlx5dv_dc_init_attr *dc);

/* For a queue pair that is new or has been reset. Any of the three may be NULL. The doorbell is the
 * same for all queue pairs, so only the endpoint's thread asks for it. */
int direct_adopt_qp(struct ibv_qp *qp, struct direct_sq *sq, struct direct_rq *rq,
                    struct direct_doorbell *doorbell);
int direct_adopt_srq(struct ibv_srq *verbs, struct direct_srq *srq);

/* The copy outlasts the handle. */
void direct_copy_address(struct ibv_ah *ah, struct mlx5_wqe_av *av);

/* As verbs_link_arm, for both CQs. */
void direct_arm(struct direct *direct, struct verbs_link *base);

/* ---- For plain verbs, on any machine ---- */

/* As ibv_create_qp. By default mlx5 puts a short message into its completion, and the CPU copies it
 * to the buffer, which may be a GPU's. */
struct ibv_qp *create_qp_without_scatter(const struct device *device, struct ibv_pd *pd,
                                         struct ibv_qp_init_attr *attributes);

/* For an SRQ that has had no post: its entries, or 0 unless provider_srq_sort can work on it. */
uint32_t provider_srq_size(const struct device *device, struct ibv_srq *verbs);

/* Does for the entries that are posted next what libmlx5 does itself from rdma-core 48; see
 * direct_srq_sort. No queue pair of the SRQ may be being destroyed. */
void provider_srq_sort(struct ibv_srq *verbs, uint32_t size);

#endif
