/* The two halves of the ConnectX: its kernel driver and its rings. */
#ifndef VERVE_TESTS_FAKE_NIC_MLX5_H
#define VERVE_TESTS_FAKE_NIC_MLX5_H

#include "fake-nic/fake.h"

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>

#define BLUEFLAME_OFFSET 0x800 /* of the two registers, in a page */
#define BLUEFLAME_HALF   256   /* bytes; a register has two */
#define REQUEST_MAX      1024  /* bytes */
#define RECEIVE_MAX      512

void fake_mlx5_store(struct fake_page *page, uint32_t offset, uint64_t value);
void fake_mlx5_run_sends(struct fake_qp *qp, uint32_t record);
void fake_mlx5_arm(struct fake_cq *cq, uint32_t command);
void fake_mlx5_fetch_receives(struct fake_qp *qp);
void fake_mlx5_complete(struct fake_cq *cq, const struct fake_completion *completion);

/* Sets the owner bit, and makes it the CQ's next entry. */
void fake_mlx5_publish(struct fake_cq *cq, struct mlx5_cqe64 *entry);

#endif
