/*
 * The receiver's side of the bulk QPs. It grants each chunk on whichever rail has room, the nearest
 * to the memory first, so every rail carries what it can with no estimate of its rate.
 */
#ifndef VERVE_TRANSPORT_BULK_GRANTS_H
#define VERVE_TRANSPORT_BULK_GRANTS_H

#include "transport/bulk/bulk_qp_end.h"

/* Grants what the incoming ends have room for. */
void grants_post(struct bulk *bulk);

/* The oldest chunk has come, with `len` bytes. May run application code. */
void grants_on_chunk(struct bulk_qp_end *end, size_t len);

/* Before chunk_let_go, for a chunk that will never come: its part wants it again. */
void grant_recall(const struct chunk *chunk);

/* Looks into chunks that are late, and returns when to look again. */
int64_t grants_check(struct bulk_qp_end *end, int64_t now);

/* Has a part in `wanting` come as fragments instead, and returns whether it can. */
bool grants_fall_back(struct part *part);

#endif
