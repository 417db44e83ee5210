/*
 * Sessions without a queue pair of their own borrow bulk QPs from a bounded pool. Each direction
 * has one, so that a receiver that waits for its sender holds nothing that a sender needs.
 */
#ifndef VERVE_TRANSPORT_BULK_BORROWING_H
#define VERVE_TRANSPORT_BULK_BORROWING_H

#include "transport/bulk/bulk_qp_end.h"

/* Whether a connection with no bulk QP in that direction should get one for a part of `len`. */
bool borrowing_pays(struct bulk_qps *bulk_qps, uint32_t len, int64_t now);

/* The next end in pool->waiting, now with a place; or NULL. */
struct bulk_qp_end *borrowing_admit(struct bulk_qp_pool *pool, uint32_t places);

/* Retires ends that are long idle, and others for the sake of those that wait. Returns when to look
 * again. */
int64_t borrowing_reclaim(struct bulk_qp_pool *pool, int64_t now);

/* Just before the end is freed. */
void borrowing_end(struct bulk_qp_end *end);

#endif
