/*
 * The rings of an mlx5 device, written and read without its provider. A request has the bytes that
 * libmlx5 gives it. The barriers are x86-64's, and direct_open refuses any other machine.
 */
#ifndef VERVE_VERBS_MLX5_RINGS_H
#define VERVE_VERBS_MLX5_RINGS_H

#include "base/copy.h"

#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <string.h>

#define DIRECT_SEGMENT    16 /* bytes; the size of a request is counted in these, */
#define DIRECT_BLOCK      64 /* and its place in these */
#define DIRECT_BLOCKS_MAX 4  /* in one request, which BlueFlame can then carry */

/* Bytes before a request's data. */
#define DIRECT_CONNECTED sizeof(struct mlx5_wqe_ctrl_seg)
#define DIRECT_ADDRESSED (DIRECT_CONNECTED + sizeof(struct mlx5_wqe_av))

/* Inline data follows its count. */
#define DIRECT_INLINE_AT(header)  ((header) + sizeof(__be32))
#define DIRECT_INLINE_MAX(header) (DIRECT_BLOCKS_MAX * DIRECT_BLOCK - DIRECT_INLINE_AT(header))

/* The NIC reads memory in the order of the CPU's stores, so only the compiler needs telling. */
#define dma_store_barrier() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* Doorbells are write-combining memory, whose stores pass others. The instructions are spelled
 * out, since a compiler may split, merge or reorder the stores of a copy. */
#ifdef __x86_64__
/* For functions that run only after direct_check. Wide moves and MOVBE save a sixth of a send. */
#define DIRECT_CPU __attribute__((target("avx2,bmi,bmi2,movbe")))
typedef char mmio_vector __attribute__((vector_size(32), aligned(32), may_alias));
#define mmio_fence()           __asm__ volatile("sfence" ::: "memory")
#define mmio_write64(to, word) __asm__ volatile("movq %1, %0" : "=m"(*(__be64 *)(to)) : "r"(word))
#define mmio_copy32(to, from)                                                                      \
    __asm__ volatile("vmovaps %1, %0"                                                              \
                     : "=m"(*(mmio_vector *)(to))                                                  \
                     : "x"(*(const mmio_vector *)(from)))
#else
#define DIRECT_CPU
#define mmio_fence()           __builtin_trap()
#define mmio_write64(to, word) ((void)(to), (void)(word))
#define mmio_copy32(to, from)  ((void)(to), (void)(from))
#endif

/* ---- Sends ---- */

/* The caller keeps DIRECT_BLOCKS_MAX blocks free for each request that it writes. */
struct direct_sq {
    struct mlx5_wqe_ctrl_seg control; /* of any SEND, but for its index, size and flags */
    char *blocks, *end;
    __be32 *record;
    uint32_t next;      /* counts blocks, and wraps; the NIC sees the low 16 bits */
    uint32_t byte_mask; /* of the ring */
};

/* One thread's register, which all of its queue pairs share. */
struct direct_doorbell {
    uintptr_t half;      /* the address of the one to write next; they alternate */
    uintptr_t half_size; /* bytes */
    bool blueflame;
};

/* The first segment of an address vector, which names the queue pair. The rest names the host. */
struct direct_target {
    char bytes[DIRECT_SEGMENT];
};

/* On DC, `key` is the upper half of the target's. */
static inline struct direct_target direct_target(struct mlx5_wqe_av av, uint32_t qp_number,
                                                 uint32_t key)
{
    struct direct_target target;
    av.key.qkey.qkey = htobe32(key);
    av.dqp_dct = htobe32(qp_number | MLX5_EXTENDED_UD_AV);
    memcpy(&target, &av, sizeof(target));
    return target;
}

static inline uint32_t direct_qp_number(const struct direct_sq *sq)
{
    return be32toh(sq->control.qpn_ds) >> 8;
}

static ALWAYS_INLINE char *direct_block(const struct direct_sq *sq, uint32_t index)
{
    return sq->blocks + (index * DIRECT_BLOCK & sq->byte_mask);
}

/* Starts the next request, unsignalled. An address may follow, and then its data must. */
static ALWAYS_INLINE char *direct_begin(const struct direct_sq *sq)
{
    char *wqe = direct_block(sq, sq->next);
    __be16 index = htobe16((uint16_t)sq->next);
    memcpy(wqe, &sq->control, sizeof(sq->control));
    memcpy(wqe + 1, &index, sizeof(index));
    return wqe;
}

/* The request has not been rung for. */
static ALWAYS_INLINE void direct_signal(char *wqe)
{
    wqe[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)] = MLX5_WQE_CTRL_CQ_UPDATE;
}

static ALWAYS_INLINE void direct_write_address(char *wqe, const struct mlx5_wqe_av *av,
                                               const struct direct_target *target)
{
    memcpy(wqe + DIRECT_CONNECTED, target, sizeof(*target));
    copy_vectors(wqe + DIRECT_CONNECTED + sizeof(*target), (const char *)av + sizeof(*target), 1);
}

/* The request began at block `first`. `size` is in bytes. */
static ALWAYS_INLINE void direct_end(struct direct_sq *sq, uint32_t first, char *wqe, uint32_t size)
{
    sq->next = first + (size + DIRECT_BLOCK - 1) / DIRECT_BLOCK;
    wqe[offsetof(struct mlx5_wqe_ctrl_seg, signature) - 1] =
        (char)((size + DIRECT_SEGMENT - 1) / DIRECT_SEGMENT);
}

/* Whether the next request can have `len` inline bytes in one stretch. */
static ALWAYS_INLINE bool direct_fits_in_place(const struct direct_sq *sq, size_t header,
                                               size_t len)
{
    return len <= DIRECT_INLINE_MAX(header) &&
           (uintptr_t)direct_block(sq, sq->next) + len + DIRECT_INLINE_AT(header) <=
               (uintptr_t)sq->end;
}

/* Begins and ends such a request, and returns it. The caller adds the address and the data. */
static ALWAYS_INLINE char *direct_write_in_place(struct direct_sq *sq, size_t header, uint32_t len)
{
    const __be32 count = htobe32(len | MLX5_INLINE_SEG);
    uint32_t first = sq->next;
    char *wqe = direct_begin(sq);
    direct_end(sq, first, wqe, (uint32_t)DIRECT_INLINE_AT(header) + len);
    memcpy(wqe + header, &count, sizeof(count));
    return wqe;
}

static ALWAYS_INLINE char *direct_inline_data(char *wqe, size_t header)
{
    char *data = wqe + DIRECT_INLINE_AT(header);
    if (!data) /* spares its callers' callers a test */
        __builtin_unreachable();
    return data;
}

static ALWAYS_INLINE bool direct_may_wrap(const struct direct_sq *sq, const char *wqe)
{
    return sq->end - wqe < DIRECT_BLOCKS_MAX * DIRECT_BLOCK;
}

void direct_write_wrapping(struct direct_sq *sq, size_t header, const char *data, uint32_t len);

/* `len` is from 1 to DIRECT_INLINE_MAX, and all of that can be read at `data`: copies of fixed
 * sizes are the cheapest. */
static ALWAYS_INLINE void direct_write_inline(struct direct_sq *sq, char *wqe, size_t header,
                                              const char *data, uint32_t len)
{
    const __be32 count = htobe32(len | MLX5_INLINE_SEG);
    const size_t last = DIRECT_INLINE_MAX(header) - VECTOR_SIZE;
    if (unlikely(direct_may_wrap(sq, wqe))) {
        direct_write_wrapping(sq, header, data, len);
        return;
    }
    direct_end(sq, sq->next, wqe, (uint32_t)DIRECT_INLINE_AT(header) + len);
    memcpy(wqe + header, &count, sizeof(count));
    char *to = wqe + DIRECT_INLINE_AT(header);
    copy_vectors(to, data, 4);
    if (likely(len <= 4 * VECTOR_SIZE))
        return;
    copy_vectors(to + 4 * VECTOR_SIZE, data + 4 * VECTOR_SIZE, last / VECTOR_SIZE - 3);
    copy_vectors(to + last, data + last, 1);
}

/* Up to three SGEs, none of them empty. */
static ALWAYS_INLINE void direct_write_gather(struct direct_sq *sq, char *wqe, size_t header,
                                              const struct ibv_sge *sges, size_t count)
{
    char *data = header < DIRECT_BLOCK ? wqe + header : direct_block(sq, sq->next + 1);
    direct_end(sq, sq->next, wqe, (uint32_t)(header + count * DIRECT_SEGMENT));
    for (size_t i = 0; i < count; i++)
        mlx5dv_set_data_seg((void *)(data + i * DIRECT_SEGMENT), sges[i].length, sges[i].lkey,
                            sges[i].addr);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it */
static DIRECT_CPU ALWAYS_INLINE void mmio_copy_block(char *to, const char *from, size_t block)
{
    size_t at = block * DIRECT_BLOCK;
    mmio_copy32(to + at, from + at);
    mmio_copy32(to + at + 32, from + at + 32);
}

/* Tells the NIC of all that is written, and returns where to ring. */
static ALWAYS_INLINE char *direct_publish(struct direct_doorbell *doorbell,
                                          const struct direct_sq *sq)
{
    char *half = (char *)doorbell->half; /* NOLINT(performance-no-int-to-ptr) */
    doorbell->half ^= doorbell->half_size;
    dma_store_barrier();
    *(volatile __be32 *)sq->record = htobe32((uint16_t)sq->next);
    mmio_fence();
    return half;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it */
static ALWAYS_INLINE void direct_write_doorbell(char *half, const char *wqe)
{
    __be64 start;
    memcpy(&start, wqe, sizeof(start));
    mmio_write64(half, start);
}

/* Hands over the only request that is written, which has `size` bytes and does not wrap. It goes
 * through the register itself, so the NIC need not fetch it. */
static DIRECT_CPU ALWAYS_INLINE void direct_ring_one(struct direct_doorbell *doorbell,
                                                     const struct direct_sq *sq, const char *wqe,
                                                     size_t size)
{
    char *half = direct_publish(doorbell, sq);
    if (unlikely(!doorbell->blueflame)) {
        direct_write_doorbell(half, wqe);
    } else {
        mmio_copy_block(half, wqe, 0);
        if (likely(size > DIRECT_BLOCK))
            mmio_copy_block(half, wqe, 1);
        if (unlikely(size > 2 * (size_t)DIRECT_BLOCK)) {
            mmio_copy_block(half, wqe, 2);
            if (size > 3 * (size_t)DIRECT_BLOCK)
                mmio_copy_block(half, wqe, 3);
        }
    }
    mmio_fence();
}

DIRECT_CPU void direct_blueflame_wrapping(char *half, const struct direct_sq *sq, uint32_t index);

/* Hands over all that is written, of which the last request is at block `last`. */
static DIRECT_CPU ALWAYS_INLINE void
direct_ring(struct direct_doorbell *doorbell, const struct direct_sq *sq, uint32_t last, bool alone)
{
    const char *wqe = direct_block(sq, last);
    size_t size = (sq->next - last) * DIRECT_BLOCK;
    if (likely(alone && (uintptr_t)wqe + size <= (uintptr_t)sq->end)) {
        direct_ring_one(doorbell, sq, wqe, size);
        return;
    }
    char *half = direct_publish(doorbell, sq);
    if (unlikely(alone && doorbell->blueflame))
        direct_blueflame_wrapping(half, sq, last);
    else
        direct_write_doorbell(half, wqe);
    mmio_fence();
}

/* ---- Receives ---- */

/* Filled in order. Every entry has the same length and key. */
struct direct_rq {
    struct mlx5_wqe_data_seg *entries;
    uint32_t mask;
    uint16_t oldest; /* the first whose buffer has not been posted again */
    uint16_t next;   /* to write */
    __be32 *record;
};

struct direct_srq_entry {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg data;
};

/* Entry n always has buffer n, and a list gives their order. The NIC may read the link of any entry
 * that it has been given, so the list ends in one that it has not. */
struct direct_srq {
    struct direct_srq_entry *entries;
    struct direct_srq_entry *tail;
    struct direct_srq_entry *head; /* the first that the NIC has not been given */
    uint32_t given;                /* wraps */
    uint32_t count;                /* of entries in use */
    bool reordered;                /* a completion has come out of turn since the last refill */
    int32_t unsorted;              /* entries to refill before the list is surely in order again */
    __be32 *record;
};

/* `counter` is a completion's wqe_counter. Returns its buffer, which stays ours until
 * direct_srq_refill. */
static ALWAYS_INLINE const void *direct_srq_take(struct direct_srq *srq, __be16 counter)
{
    if (unlikely(srq->tail->link.next_wqe_index != counter)) {
        srq->tail->link.next_wqe_index = counter;
        srq->reordered = true;
    }
    srq->tail = &srq->entries[be16toh(counter)];
    return (const void *)be64toh(srq->tail->data.addr); /* NOLINT(performance-no-int-to-ptr) */
}

#define DIRECT_SORT_MAX 64

/* The NIC fetches neighbouring entries together, and messages from several peers complete out of
 * turn: a list left in that order loses a third of the throughput. This sorts the `count` entries
 * that follow `head`, in a ring of `size`, and returns the last. The NIC has none of them. */
struct direct_srq_entry *direct_srq_sort(struct direct_srq_entry *entries, uint32_t size,
                                         struct direct_srq_entry *head, uint32_t count);

/* ---- Completions ---- */

struct direct_cq {
    struct mlx5_cqe64 *next, *end;
    uint8_t arrival; /* the op_own of a plain receive, with this lap's owner bit */
    struct mlx5_cqe64 *first;
    uint32_t lap_start; /* the count of entries before this lap; it wraps */
    __be32 *records;
};

#define DIRECT_SENT ((MLX5_CQE_REQ ^ MLX5_CQE_RESP_SEND) << 4)

/* `entry` is cq->next. Returns 0 for a plain receive, DIRECT_SENT for a good send, and an odd
 * number if the NIC has yet to write it. Loads are not reordered on x86-64, so like UCX, and unlike
 * libmlx5, this needs no lfence. */
static ALWAYS_INLINE uint8_t direct_cq_peek(const struct direct_cq *cq,
                                            const struct mlx5_cqe64 *entry)
{
    uint8_t kind = __atomic_load_n(&entry->op_own, __ATOMIC_ACQUIRE) ^ cq->arrival;
    OPAQUE(kind);
    return kind;
}

static ALWAYS_INLINE uint32_t direct_cq_qp_number(const struct mlx5_cqe64 *entry)
{
    return be32toh(entry->sop_drop_qpn) & 0xffffff;
}

/* The entry stays ours until direct_cq_release. */
static ALWAYS_INLINE void direct_cq_advance(struct direct_cq *cq, struct mlx5_cqe64 *entry)
{
    cq->next = entry + 1;
    if (likely(cq->next != cq->end))
        return;
    cq->next = cq->first;
    cq->lap_start += (uint32_t)(cq->end - cq->first);
    cq->arrival ^= MLX5_CQE_OWNER_MASK;
}

struct direct_completion {
    enum ibv_wc_status status;
    bool is_receive;
    __be16 counter;     /* the request's place in its ring */
    uint32_t qp_number; /* of a send; 0 after direct_cq_disown */
    uint32_t byte_len;  /* of a good receive */
    bool has_grh;
};

/* Reads cq->next, which the NIC has written, then advances and releases. */
struct direct_completion direct_cq_take(struct direct_cq *cq);

/* Tells the NIC how far the CQ has been read. Posting into the room that completions made must wait
 * for this, unless the CQ has an entry to spare for each. */
void direct_cq_release(const struct direct_cq *cq);

uint32_t direct_cq_consumed(const struct direct_cq *cq);
void direct_cq_discard(struct direct_cq *cq);

/* For the waiting send completions of a queue pair that was reset or destroyed. */
void direct_cq_disown(const struct direct_cq *cq, uint32_t qp_number);

/* These add buffers that have never been posted, and are safe while one is being read. */
void direct_rq_add(struct direct_rq *rq, const struct ibv_sge *sge);
void direct_srq_add(struct direct_srq *srq, uint32_t index, const struct ibv_sge *sge);

/* These post every used buffer again. `count` is of the receives since the last. */
void direct_rq_refill(struct direct_rq *rq, uint32_t count);
void direct_srq_refill(struct direct_srq *srq, uint32_t count);

#endif
