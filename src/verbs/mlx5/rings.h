/*
 * The rings of an mlx5 device, written and read without its provider. A request has the bytes that
 * libmlx5 gives it. The barriers are x86-64's, and direct_open refuses any other machine.
 */
#ifndef VERVE_VERBS_MLX5_RINGS_H
#define VERVE_VERBS_MLX5_RINGS_H

#include "base/compiler.h"

#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <string.h>

#define DIRECT_SEGMENT    16 /* bytes; the size of a request is counted in these, */
#define DIRECT_BLOCK      64 /* and its place in these */
#define DIRECT_BLOCKS_MAX 4  /* in one request, which BlueFlame can then carry */

/* Bytes before a request's data. */
#define DIRECT_CONNECTED sizeof(struct mlx5_wqe_ctrl_seg)
#define DIRECT_ADDRESSED (DIRECT_CONNECTED + sizeof(struct mlx5_wqe_av))

#define DIRECT_INLINE_MAX(header) (DIRECT_BLOCKS_MAX * DIRECT_BLOCK - (header) - sizeof(__be32))

/* The NIC reads memory in the order of the CPU's stores, so only the compiler needs telling. */
#define dma_store_barrier() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/* Doorbells are write-combining memory, whose stores pass others. The instructions are spelled
 * out, since a compiler may split, merge or reorder the stores of a copy. */
#ifdef __x86_64__
typedef char mmio_vector __attribute__((vector_size(16), may_alias));
#define mmio_fence()           __asm__ volatile("sfence" ::: "memory")
#define mmio_write64(to, word) __asm__ volatile("movq %1, %0" : "=m"(*(__be64 *)(to)) : "r"(word))
#define mmio_copy16(to, from)                                                                      \
    __asm__ volatile("movaps %1, %0"                                                               \
                     : "=m"(*(mmio_vector *)(to))                                                  \
                     : "x"(*(const mmio_vector *)(from)))
#else
#define mmio_fence()           __builtin_trap()
#define mmio_write64(to, word) ((void)(to), (void)(word))
#define mmio_copy16(to, from)  ((void)(to), (void)(from))
#endif

/* ---- Sends ---- */

/* The caller keeps DIRECT_BLOCKS_MAX blocks free for each request that it writes. */
struct direct_sq {
    struct mlx5_wqe_ctrl_seg control; /* of any SEND, but for its index, size and flags */
    char *blocks;
    __be32 *record;
    uint32_t next;      /* counts blocks, and wraps; the NIC sees the low 16 bits */
    uint32_t byte_mask; /* of the ring */
    char *wraps_from;   /* the first block at which the longest request would wrap */
};

/* One thread's register, which all of its queue pairs share. */
struct direct_doorbell {
    uintptr_t half;      /* the address of the one to write next; they alternate */
    uintptr_t half_size; /* bytes */
    bool blueflame;
};

/* As a request has them. On DC, `key` is the upper half of the target's. */
struct direct_target {
    __be32 key, qp_number;
};

static inline struct direct_target direct_target(uint32_t qp_number, uint32_t key)
{
    return (struct direct_target){htobe32(key), htobe32(qp_number | MLX5_EXTENDED_UD_AV)};
}

static inline uint32_t direct_qp_number(const struct direct_sq *sq)
{
    return be32toh(sq->control.qpn_ds) >> 8;
}

static ALWAYS_INLINE char *direct_block(const struct direct_sq *sq, uint32_t index)
{
    return sq->blocks + (index * DIRECT_BLOCK & sq->byte_mask);
}

/* Starts the next request. An address may follow, and then its data must. */
static ALWAYS_INLINE char *direct_begin(const struct direct_sq *sq, bool signalled)
{
    char *wqe = direct_block(sq, sq->next);
    __be16 index = htobe16((uint16_t)sq->next);
    memcpy(wqe, &sq->control, sizeof(sq->control));
    memcpy(wqe + 1, &index, sizeof(index));
    wqe[offsetof(struct mlx5_wqe_ctrl_seg, fm_ce_se)] = signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
    return wqe;
}

static ALWAYS_INLINE void direct_write_address(char *wqe, const struct mlx5_wqe_av *av,
                                               const struct direct_target *target)
{
    struct mlx5_wqe_av *to = (void *)(wqe + DIRECT_CONNECTED);
    memcpy(to, av, sizeof(*to));
    to->key.qkey.qkey = target->key;
    to->dqp_dct = target->qp_number;
}

/* `size` is in bytes. */
static ALWAYS_INLINE void direct_end(struct direct_sq *sq, char *wqe, uint32_t size)
{
    sq->next += (size + DIRECT_BLOCK - 1) / DIRECT_BLOCK;
    wqe[offsetof(struct mlx5_wqe_ctrl_seg, signature) - 1] =
        (char)((size + DIRECT_SEGMENT - 1) / DIRECT_SEGMENT);
}

void direct_write_wrapping(struct direct_sq *sq, size_t header, const char *data, uint32_t len);

/* `len` is from 1 to DIRECT_INLINE_MAX, and all of that can be read at `data`: copies of fixed
 * sizes are the cheapest. */
static ALWAYS_INLINE void direct_write_inline(struct direct_sq *sq, char *wqe, size_t header,
                                              const char *data, uint32_t len)
{
    const __be32 count = htobe32(len | MLX5_INLINE_SEG);
    if (unlikely(wqe >= sq->wraps_from)) {
        direct_write_wrapping(sq, header, data, len);
        return;
    }
    direct_end(sq, wqe, (uint32_t)(header + sizeof(count)) + len);
    memcpy(wqe + header, &count, sizeof(count));
    char *to = wqe + header + sizeof(count);
    memcpy(to, data, 80);
    if (likely(len <= 80))
        return;
    memcpy(to + 80, data + 80, 64);
    if (len > 144)
        memcpy(to + 144, data + 144, DIRECT_INLINE_MAX(header) - 144);
}

/* One to three SGEs, none of them empty. */
static ALWAYS_INLINE void direct_write_gather(struct direct_sq *sq, char *wqe, size_t header,
                                              const struct ibv_sge *sges, size_t count)
{
    char *data = header < DIRECT_BLOCK ? wqe + header : direct_block(sq, sq->next + 1);
    direct_end(sq, wqe, (uint32_t)(header + count * DIRECT_SEGMENT));
    for (size_t i = 0; i < count; i++)
        mlx5dv_set_data_seg((void *)(data + i * DIRECT_SEGMENT), sges[i].length, sges[i].lkey,
                            sges[i].addr);
}

/* The request at `index` has not been rung for. */
static inline void direct_signal(const struct direct_sq *sq, uint32_t index)
{
    ((struct mlx5_wqe_ctrl_seg *)direct_block(sq, index))->fm_ce_se = MLX5_WQE_CTRL_CQ_UPDATE;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the assembly writes through it */
static ALWAYS_INLINE void mmio_copy_block(char *to, const char *from, size_t block)
{
    size_t at = block * DIRECT_BLOCK;
    mmio_copy16(to + at, from + at);
    mmio_copy16(to + at + 16, from + at + 16);
    mmio_copy16(to + at + 32, from + at + 32);
    mmio_copy16(to + at + 48, from + at + 48);
}

void direct_blueflame_wrapping(char *half, const struct direct_sq *sq, uint32_t index);

/* Hands over all that is written, of which the last request is at `last`. If that is `alone`, it
 * goes through the register itself, and the NIC need not fetch it. */
static ALWAYS_INLINE void direct_ring(struct direct_doorbell *doorbell, const struct direct_sq *sq,
                                      uint32_t last, bool alone)
{
    char *half = (char *)doorbell->half; /* NOLINT(performance-no-int-to-ptr) */
    const char *wqe = direct_block(sq, last);
    uint32_t next = sq->next;
    doorbell->half ^= doorbell->half_size;
    dma_store_barrier();
    *(volatile __be32 *)sq->record = htobe32((uint16_t)next);
    mmio_fence();
    if (unlikely(!alone || !doorbell->blueflame)) {
        __be64 start;
        memcpy(&start, wqe, sizeof(start));
        mmio_write64(half, start);
    } else if (unlikely(wqe >= sq->wraps_from)) {
        direct_blueflame_wrapping(half, sq, last);
    } else {
        uint32_t blocks = next - last;
        mmio_copy_block(half, wqe, 0);
        if (likely(blocks > 1))
            mmio_copy_block(half, wqe, 1);
        if (blocks > 2)
            mmio_copy_block(half, wqe, 2);
        if (unlikely(blocks > 3))
            mmio_copy_block(half, wqe, 3);
    }
    mmio_fence();
}

/* ---- Receives ---- */

/* Filled in order. Every entry has the same length and key, so only addresses are ever written. */
struct direct_rq {
    struct mlx5_wqe_data_seg *entries;
    uint32_t mask;
    uint16_t last_filled; /* as in a completion */
    uint16_t oldest;      /* the first whose buffer has not been posted again */
    uint16_t next;        /* to write */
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
    __be32 *record;
};

/* `counter` is a completion's wqe_counter. Returns the number of its buffer, which stays ours until
 * direct_srq_refill. */
static ALWAYS_INLINE uint32_t direct_srq_take(struct direct_srq *srq, __be16 counter)
{
    uint32_t index = be16toh(counter);
    srq->tail->link.next_wqe_index = counter;
    srq->tail = &srq->entries[index];
    return index;
}

/* ---- Completions ---- */

struct direct_cq {
    struct mlx5_cqe64 *next, *end;
    uint8_t arrival; /* the op_own of a plain receive, with this lap's owner bit */
    struct mlx5_cqe64 *first;
    uint32_t lap_start; /* the count of entries before this lap; it wraps */
    __be32 *records;
};

/* `entry` is cq->next. Returns 0 if it is a plain receive, odd if the NIC has yet to write it.
 * Loads are not reordered on x86-64, so like UCX, and unlike libmlx5, this needs no lfence. */
static ALWAYS_INLINE uint8_t direct_cq_peek(const struct direct_cq *cq,
                                            const struct mlx5_cqe64 *entry)
{
    uint8_t kind = __atomic_load_n(&entry->op_own, __ATOMIC_ACQUIRE) ^ cq->arrival;
    OPAQUE(kind);
    return kind;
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

/* Tells the NIC how far the CQ has been read. It must precede any posting into the room that those
 * completions made, or the CQ could overrun. */
void direct_cq_release(const struct direct_cq *cq);

uint32_t direct_cq_consumed(const struct direct_cq *cq);
void direct_cq_discard(struct direct_cq *cq);

/* For the waiting send completions of a queue pair that was reset or destroyed. */
void direct_cq_disown(const struct direct_cq *cq, uint32_t qp_number);

/* These add buffers that have never been posted, and are safe while one is being read. */
void direct_rq_add(struct direct_rq *rq, const struct ibv_sge *sge);
void direct_srq_add(struct direct_srq *srq, uint32_t index, const struct ibv_sge *sge);

/* These post every used buffer again. `count` is of the calls to direct_srq_take since the last. */
void direct_rq_refill(struct direct_rq *rq);
void direct_srq_refill(struct direct_srq *srq, uint32_t count);

#endif
