/*
 * What a bulk QP's two ends share: posted chunks, and the bounce buffers that stand in for memory
 * that the NIC cannot reach. On a sealed path every chunk is a record, sealed into a bounce buffer
 * and opened out of one.
 */
#ifndef VERVE_TRANSPORT_BULK_CHUNKS_H
#define VERVE_TRANSPORT_BULK_CHUNKS_H

#include "transport/bulk/bulk_qp_end.h"

/* Posts the chunk that is next in the ring. */
void chunk_post(struct bulk_qp_end *end, const struct sge *sges, int count);

/* The NIC has let go of the oldest one. */
void chunk_let_go(struct bulk_qp_end *end);

/* When chunks that nobody wants any more, or that hold bounce buffers up, are to be taken back; or
 * NEVER. */
int64_t chunks_drain_deadline(struct bulk_qp_end *end, int64_t now);

/* Bytes of a part that fit in a bounce buffer. */
uint32_t bounce_room(const struct bulk_qp_end *end);

/* False if there is none for this end now; it is then fed when there may be. */
bool bounce_take(struct bulk_qp_end *end, struct chunk *chunk);
struct sge bounce_sge(const struct bulk_qp_end *end, const struct chunk *chunk);

/* For the next chunk to post. `part` is NULL for an empty one. An error fails the path. */
void bounce_fill(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part);

/* For the oldest, of `len` bytes. `part` is NULL if they are unwanted. False if they are forged. */
bool bounce_empty(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part,
                  size_t len);

#endif
