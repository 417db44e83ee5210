#include "verbs/mlx5/rings.h"

#define MASK_24_BITS 0xffffffU
#define GRH_BITS     (3U << 28) /* in flags_rqpn */
#define SORTING_LAPS 2          /* so that strays also cross the ends of batches */
#define RECORD_READ  0          /* of a CQ's two records */

static void write_record(__be32 *record, uint32_t value)
{
    dma_store_barrier();
    *(volatile __be32 *)record = htobe32(value);
}

NOINLINE void direct_write_wrapping(struct direct_sq *sq, size_t header, const char *data,
                                    uint32_t len)
{
    const __be32 count = htobe32(len | MLX5_INLINE_SEG);
    char *first =
        direct_block(sq, sq->next + (uint32_t)header / DIRECT_BLOCK) + header % DIRECT_BLOCK;
    char *to = first + sizeof(count);
    size_t room = (size_t)(sq->end - to);
    direct_end(sq, sq->next, direct_block(sq, sq->next), (uint32_t)DIRECT_INLINE_AT(header) + len);
    memcpy(first, &count, sizeof(count));
    memcpy(to, data, MIN(len, room));
    if (len > room)
        memcpy(sq->blocks, data + room, len - room);
}

DIRECT_CPU NOINLINE void direct_blueflame_wrapping(char *half, const struct direct_sq *sq,
                                                   uint32_t index)
{
    for (; index != sq->next; index++, half += DIRECT_BLOCK)
        mmio_copy_block(half, direct_block(sq, index), 0);
}

void direct_rq_add(struct direct_rq *rq, const struct ibv_sge *sge)
{
    bool is_first = !rq->entries->byte_count;
    for (uint32_t i = 0; is_first && i <= rq->mask; i++)
        mlx5dv_set_data_seg(&rq->entries[i], sge->length, sge->lkey, 0);
    rq->entries[rq->next++ & rq->mask].addr = htobe64(sge->addr);
    write_record(rq->record, rq->next);
}

void direct_rq_refill(struct direct_rq *rq, uint32_t count)
{
    struct mlx5_wqe_data_seg *entries = rq->entries;
    uint32_t mask = rq->mask;
    uint32_t posted = (uint16_t)(rq->next - rq->oldest);
    uint32_t end = rq->oldest + count;
    for (uint32_t i = rq->oldest; i != end;) { /* a run at a time, in which neither place wraps */
        uint32_t from = i & mask;
        uint32_t to = (i + posted) & mask;
        uint32_t run = MIN(end - i, mask + 1 - MAX(from, to));
        memmove(&entries[to], &entries[from], run * sizeof(*entries));
        i += run;
    }
    rq->oldest = (uint16_t)end;
    rq->next = (uint16_t)(end + posted);
    write_record(rq->record, rq->next);
}

/* It goes right after `head`, and so before any buffer that is still being read. */
void direct_srq_add(struct direct_srq *srq, uint32_t index, const struct ibv_sge *sge)
{
    struct direct_srq_entry *entry = &srq->entries[index];
    struct direct_srq_entry *head = srq->head;
    mlx5dv_set_data_seg(&entry->data, sge->length, sge->lkey, sge->addr);
    srq->head = entry;
    srq->count++;
    if (srq->tail == head)
        srq->tail = entry;
    if (!head)
        return;
    entry->link.next_wqe_index = head->link.next_wqe_index;
    head->link.next_wqe_index = htobe16((uint16_t)index);
    write_record(srq->record, (uint16_t)++srq->given);
}

struct direct_srq_entry *direct_srq_sort(struct direct_srq_entry *entries, uint32_t size,
                                         struct direct_srq_entry *head, uint32_t count)
{
    uint32_t places[DIRECT_SORT_MAX]; /* counted from the far side of the ring */
    uint32_t origin = ((uint32_t)(head - entries) + size / 2 + count / 2) % size;
    __be16 next = head->link.next_wqe_index;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = be16toh(next);
        uint32_t place = index >= origin ? index : index + size;
        uint32_t at = i;
        for (; at && places[at - 1] > place; at--)
            places[at] = places[at - 1];
        places[at] = place;
        next = entries[index].link.next_wqe_index;
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = places[i] >= size ? places[i] - size : places[i];
        head->link.next_wqe_index = htobe16((uint16_t)index);
        head = &entries[index];
    }
    head->link.next_wqe_index = next;
    return head;
}

void direct_srq_refill(struct direct_srq *srq, uint32_t count)
{
    if (unlikely(srq->reordered))
        srq->unsorted = SORTING_LAPS * (int32_t)srq->count;
    srq->reordered = false;
    if (unlikely(srq->unsorted > 0) && count <= DIRECT_SORT_MAX) {
        srq->unsorted -= (int32_t)count;
        srq->tail = direct_srq_sort(srq->entries, srq->count, srq->head, count);
    }
    srq->head = srq->tail;
    srq->given += count;
    write_record(srq->record, (uint16_t)srq->given);
}

uint32_t direct_cq_consumed(const struct direct_cq *cq)
{
    return (cq->lap_start + (uint32_t)(cq->next - cq->first)) & MASK_24_BITS;
}

void direct_cq_release(const struct direct_cq *cq)
{
    write_record(&cq->records[RECORD_READ], direct_cq_consumed(cq));
}

static COLD enum ibv_wc_status status_of(uint8_t syndrome)
{
    static const uint8_t statuses[] = {
        [MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR] = IBV_WC_LOC_LEN_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR] = IBV_WC_LOC_QP_OP_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_PROT_ERR] = IBV_WC_LOC_PROT_ERR,
        [MLX5_CQE_SYNDROME_WR_FLUSH_ERR] = IBV_WC_WR_FLUSH_ERR,
        [MLX5_CQE_SYNDROME_MW_BIND_ERR] = IBV_WC_MW_BIND_ERR,
        [MLX5_CQE_SYNDROME_BAD_RESP_ERR] = IBV_WC_BAD_RESP_ERR,
        [MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR] = IBV_WC_LOC_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR] = IBV_WC_REM_INV_REQ_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR] = IBV_WC_REM_ACCESS_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_OP_ERR] = IBV_WC_REM_OP_ERR,
        [MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR] = IBV_WC_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR] = IBV_WC_RNR_RETRY_EXC_ERR,
        [MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR] = IBV_WC_REM_ABORT_ERR,
    };
    return syndrome < sizeof(statuses) && statuses[syndrome] ? statuses[syndrome]
                                                             : IBV_WC_GENERAL_ERR;
}

static bool is_of_send(const struct mlx5_cqe64 *entry)
{
    return entry->op_own >> 4 == MLX5_CQE_REQ || entry->op_own >> 4 == MLX5_CQE_REQ_ERR;
}

struct direct_completion direct_cq_take(struct direct_cq *cq)
{
    const struct mlx5_cqe64 *entry = cq->next;
    struct direct_completion completion = {
        .is_receive = !is_of_send(entry),
        .counter = entry->wqe_counter,
        .qp_number = direct_cq_qp_number(entry),
        .byte_len = be32toh(entry->byte_cnt),
        .has_grh = be32toh(entry->flags_rqpn) & GRH_BITS,
    };
    if (unlikely(entry->op_own >> 4 >= MLX5_CQE_REQ_ERR))
        completion.status = status_of(((const struct mlx5_err_cqe *)entry)->syndrome);
    direct_cq_advance(cq, cq->next);
    direct_cq_release(cq);
    return completion;
}

void direct_cq_discard(struct direct_cq *cq)
{
    while (!(direct_cq_peek(cq, cq->next) & MLX5_CQE_OWNER_MASK))
        direct_cq_advance(cq, cq->next);
    direct_cq_release(cq);
}

void direct_cq_disown(const struct direct_cq *cq, uint32_t qp_number)
{
    for (struct direct_cq ahead = *cq; !(direct_cq_peek(&ahead, ahead.next) & MLX5_CQE_OWNER_MASK);
         direct_cq_advance(&ahead, ahead.next)) {
        struct mlx5_cqe64 *entry = ahead.next;
        if (is_of_send(entry) && direct_cq_qp_number(entry) == qp_number)
            entry->sop_drop_qpn = 0;
    }
}
