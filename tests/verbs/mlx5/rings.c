/*
 * libmlx5 works on the real rings, and the direct path does the same on shadows of them. Then the
 * two must hold the same bytes.
 */
#include "fake-nic/stepping.h"
#include "link/harness.h"
#include "simnic/simnic.h"
#include "verbs/device/address.h"
#include "verbs/mlx5/direct.h"

#include <stdalign.h>

#define DEPTH     8  /* requests, so that rings wrap often */
#define RECEIVES  12 /* in a ring of 16 */
#define KEY       0x123456
#define REGISTER  512 /* bytes, of both halves */
#define RING_SIZE 4096

static struct direct direct;
static struct verbs_link *base;
static struct ibv_qp *qp, *target;
static struct ibv_srq *srq;
static struct ibv_ah *ah;
static struct mlx5_wqe_av av;
static size_t header; /* of this queue pair's requests */
static struct sge memory;
static atomic_uint events;

static struct direct_sq real_sq;
static struct direct_doorbell real_doorbell;

static struct {
    alignas(REGISTER) char doorbell_bytes[REGISTER];
    char blocks[RING_SIZE];
    struct direct_srq_entry shared[64];
    struct mlx5_wqe_data_seg receives[16];
    __be32 send_record, receive_record, cq_records[2];
    struct direct_sq sq;
    struct direct_doorbell doorbell;
    struct direct_cq cq;
} shadow;

static struct ibv_sge buffer(size_t number, uint32_t len)
{
    return (struct ibv_sge){(uintptr_t)memory.base + number * BUFFER_STRIDE, len, memory.key};
}

static struct ibv_sge receive_buffer(size_t number)
{
    return buffer(2 + number % RECEIVES, LINK_MTU_MAX + sizeof(struct ibv_grh));
}

static struct ibv_ah_attr own_address(void)
{
    struct qp_base own = {
        .sgid = near.nic->current, .tos = 106, .service_level = 3, .hop_limit = 9};
    struct peer peer = {.gid = own.sgid->choice.gid, .lid = own.sgid->choice.lid};
    return address_vector(&own, &peer);
}

static void move(struct ibv_qp *moved, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attributes = {
        .qp_state = state,
        .qkey = KEY,
        .pkey_index = near.nic->current->choice.pkey_index,
        .port_num = near.nic->port,
        .ah_attr = own_address(),
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = (moved == qp ? target : qp)->qp_num,
        .rnr_retry = 7,
    };
    if (state == IBV_QPS_INIT)
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    cr_assert_eq(ibv_modify_qp(moved, &attributes, IBV_QP_STATE | mask), 0);
}

static struct ibv_qp *create(enum ibv_qp_type type, uint32_t sends,
                             const struct mlx5dv_dc_init_attr *dc)
{
    struct ibv_qp_init_attr attributes = {
        .qp_context = &events,
        .srq = srq,
        .cap = {sends, srq || dc ? 0 : RECEIVES, 2, 1, sends ? DIRECT_INLINE_MAX(header) : 0},
        .qp_type = type,
    };
    struct ibv_qp *made = direct_create_qp(&direct, &attributes, dc);
    cr_assert_not_null(made, "%s", strerror(errno));
    return made;
}

static void create_srq(void)
{
    srq = ibv_create_srq(base->device->pd, &(struct ibv_srq_init_attr){.attr = {RECEIVES, 1, 0}});
    cr_assert_not_null(srq);
}

static void open_ud(void)
{
    header = DIRECT_ADDRESSED;
    target = qp = create(IBV_QPT_UD, DEPTH, NULL);
    move(qp, IBV_QPS_INIT, IBV_QP_QKEY);
    move(qp, IBV_QPS_RTR, 0);
    move(qp, IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

#define RTS_MASK                                                                                   \
    (IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)

static void open_rc(void)
{
    header = DIRECT_CONNECTED;
    create_srq();
    qp = create(IBV_QPT_RC, DEPTH, NULL);
    target = create(IBV_QPT_RC, DEPTH, NULL);
    for (int i = 0; i < 2; i++) {
        move(i ? qp : target, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS);
        move(i ? qp : target, IBV_QPS_RTR,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    }
    move(qp, IBV_QPS_RTS, RTS_MASK);
}

static void open_dc(void)
{
    header = DIRECT_ADDRESSED;
    qp = create(IBV_QPT_DRIVER, DEPTH, &(struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCI});
    create_srq();
    target = create(IBV_QPT_DRIVER, 0,
                    &(struct mlx5dv_dc_init_attr){MLX5DV_DCTYPE_DCT, {(uint64_t)KEY << 32}});
    move(target, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS);
    move(target, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER);
    move(qp, IBV_QPS_INIT, 0);
    move(qp, IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU);
    move(qp, IBV_QPS_RTS, RTS_MASK);
}

static void repost(size_t number)
{
    struct ibv_sge sge = receive_buffer(number);
    struct ibv_recv_wr wr = {.wr_id = number, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *refused;
    cr_assert_eq(srq ? ibv_post_srq_recv(srq, &wr, &refused) : ibv_post_recv(qp, &wr, &refused), 0);
}

static void start(const char *profile, void (*open)(void))
{
    simnic_reset(profile);
    simnic_unwatch_doorbells(0);
    simnic_step();
    harness_init();
    assert_ok(end_open(&near, VERVE_TRANSPORT_UD));
    base = verbs_link_of(near.link);
    assert_ok(direct_open(&direct, base, 2 * DEPTH + RECEIVES));
    memory = registered_sge(&near, (2 + RECEIVES) * BUFFER_STRIDE);
    fill_packet(memory.base, 1, 2 * BUFFER_STRIDE);
    struct ibv_ah_attr address = own_address();
    ah = ibv_create_ah(base->device->pd, &address);
    direct_copy_address(ah, &av);
    open();
    for (size_t i = 0; i < RECEIVES; i++)
        repost(i);

    assert_ok(direct_adopt_qp(qp, &real_sq, NULL, &real_doorbell));
    cr_assert_lt(real_sq.byte_mask, RING_SIZE);
    shadow.sq = real_sq;
    shadow.sq.blocks = shadow.blocks;
    shadow.sq.end = shadow.blocks + (real_sq.end - real_sq.blocks);
    shadow.sq.record = &shadow.send_record;
    shadow.doorbell = real_doorbell;
    shadow.doorbell.half = (uintptr_t)shadow.doorbell_bytes;
    shadow.cq = direct.cq;
    shadow.cq.records = shadow.cq_records;
}

static void stop(void)
{
    if (target != qp)
        ibv_destroy_qp(target);
    ibv_destroy_qp(qp);
    if (srq)
        ibv_destroy_srq(srq);
    ibv_destroy_ah(ah);
    direct_close(&direct);
    close_all();
}

TestSuite(rings, .fini = stop, .timeout = 240);

/* ---- Completions ---- */

/* Both read the CQ's next entry. Returns false if there is none. */
static bool poll_both(struct ibv_wc *theirs, struct direct_completion *ours)
{
    uint8_t kind = direct_cq_peek(&shadow.cq, shadow.cq.next);
    cr_assert_eq(ibv_poll_cq(direct.verbs_cq, 1, theirs), !(kind & MLX5_CQE_OWNER_MASK));
    if (kind & MLX5_CQE_OWNER_MASK)
        return false;
    *ours = direct_cq_take(&shadow.cq);
    cr_assert_eq(shadow.cq_records[0], direct.cq.records[0]);
    cr_assert_eq(ours->status, theirs->status);
    cr_assert_eq(kind == 0, !ours->status && ours->is_receive);
    if (!ours->is_receive)
        cr_assert_eq(ours->qp_number, theirs->qp_num);
    if (theirs->status)
        return true;
    cr_assert_eq(ours->is_receive, theirs->opcode == IBV_WC_RECV);
    if (ours->is_receive) {
        cr_assert_eq(ours->byte_len, theirs->byte_len);
        cr_assert_eq(ours->has_grh, (theirs->wc_flags & IBV_WC_GRH) != 0);
    }
    return true;
}

static void complete_all(size_t receives)
{
    struct ibv_wc theirs;
    struct direct_completion ours;
    simnic_step();
    while (poll_both(&theirs, &ours)) {
        cr_assert_eq(theirs.status, IBV_WC_SUCCESS);
        if (ours.is_receive) {
            repost(theirs.wr_id);
            receives--;
        } else {
            cr_assert_eq(be16toh(ours.counter), (uint16_t)theirs.wr_id);
        }
    }
    cr_assert_eq(receives, 0);
}

/* ---- Sends ---- */

/* As counts of SGEs. */
#define INLINE   SIZE_MAX
#define IN_PLACE (SIZE_MAX - 1) /* where it fits, and otherwise INLINE */

/* Returns the bytes of the request that mean something. */
static size_t write_both(uint32_t len, size_t sge_count, bool signalled)
{
    struct ibv_qp_ex *theirs = ibv_qp_to_qp_ex(qp);
    const struct ibv_sge sges[] = {buffer(0, len), buffer(1, 700)};
    bool is_dc = qp->qp_type == IBV_QPT_DRIVER;
    theirs->wr_id = shadow.sq.next;
    theirs->wr_flags = signalled ? IBV_SEND_SIGNALED : 0;
    ibv_wr_send(theirs);
    if (is_dc)
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(theirs), ah, target->qp_num,
                              (uint64_t)KEY << 32);
    else if (header == DIRECT_ADDRESSED)
        ibv_wr_set_ud_addr(theirs, ah, target->qp_num, KEY);
    bool in_place = sge_count == IN_PLACE && direct_fits_in_place(&shadow.sq, header, len);
    char *ours =
        in_place ? direct_write_in_place(&shadow.sq, header, len) : direct_begin(&shadow.sq);
    if (signalled)
        direct_signal(ours);
    if (header == DIRECT_ADDRESSED)
        direct_write_address(ours, &av,
                             (struct direct_target[]){direct_target(av, target->qp_num, KEY)});
    if (sge_count < IN_PLACE) {
        ibv_wr_set_sge_list(theirs, sge_count, sges);
        direct_write_gather(&shadow.sq, ours, header, sges, sge_count);
        return header + sge_count * DIRECT_SEGMENT;
    }
    ibv_wr_set_inline_data(theirs, memory.base, len);
    if (in_place)
        memcpy(direct_inline_data(ours, header), memory.base, len);
    else
        direct_write_inline(&shadow.sq, ours, header, memory.base, len);
    return DIRECT_INLINE_AT(header) + len;
}

static void assert_same_request(uint32_t index, size_t size)
{
    for (size_t done = 0; done < size; done += DIRECT_BLOCK, index++)
        cr_assert_arr_eq(direct_block(&shadow.sq, index), direct_block(&real_sq, index),
                         MIN(size - done, DIRECT_BLOCK), "a request of %zu bytes differs", size);
}

/* The last of a list is signalled. */
static DIRECT_CPU void send_list(size_t count, uint32_t len, size_t sge_count)
{
    uint32_t starts[DEPTH];
    size_t size = 0;
    char *real_register = wr_id_pointer(real_doorbell.half);
    size_t half = shadow.doorbell.half % REGISTER;
    memset(real_sq.blocks, 0, real_sq.byte_mask + 1); /* libmlx5 skips the unused immediate */
    memset(real_register, 0, REGISTER);
    memset(shadow.doorbell_bytes, 0, REGISTER);
    ibv_wr_start(ibv_qp_to_qp_ex(qp));
    for (size_t i = 0; i < count; i++) {
        starts[i] = shadow.sq.next;
        size = write_both(len, sge_count, i == count - 1);
    }
    cr_assert_eq(ibv_wr_complete(ibv_qp_to_qp_ex(qp)), 0);
    direct_ring(&shadow.doorbell, &shadow.sq, starts[count - 1], count == 1);

    for (size_t i = 0; i < count; i++)
        assert_same_request(starts[i], size);
    cr_assert_eq(shadow.blocks[real_sq.byte_mask + 1], 0, "it wrote beyond the ring");
    cr_assert_eq(shadow.send_record, *real_sq.record);
    if (count == 1 && shadow.doorbell.blueflame) { /* padding is whatever was there */
        memset(real_register + half + size, 0, -size % DIRECT_BLOCK);
        memset(shadow.doorbell_bytes + half + size, 0, -size % DIRECT_BLOCK);
    }
    cr_assert_arr_eq(shadow.doorbell_bytes, real_register, REGISTER);
    complete_all(count);
}

static void send_every_kind(void)
{
    for (size_t count = 1; count <= 3; count += 2) {
        for (uint32_t len = 1; len <= DIRECT_INLINE_MAX(header); len++) {
            send_list(count, len, INLINE);
            send_list(count, len, IN_PLACE);
            send_list(count, len == 1 ? LINK_MTU_MAX : len, 1);
            send_list(count, len, 2);
            send_list(1, 100, INLINE); /* so that all kinds start at all blocks */
        }
    }
}

Test(rings, sends__ud_on_roce)
{
    start("mlx5-roce", open_ud);
    cr_assert(shadow.doorbell.blueflame);
    send_every_kind();
}

Test(rings, sends__ud_on_infiniband)
{
    start("mlx5-ib", open_ud);
    send_every_kind();
}

Test(rings, sends__rc)
{
    start("mlx5-roce", open_rc);
    send_every_kind();
    send_list(2, 0, 0);
}

Test(rings, sends__dc)
{
    start("mlx5-roce", open_dc);
    send_every_kind();
}

Test(rings, sends__without_blueflame)
{
    setenv("MLX5_SHUT_UP_BF", "1", 1);
    start("mlx5-roce", open_rc);
    cr_assert_not(shadow.doorbell.blueflame);
    send_every_kind();
}

Test(rings, sends__past_a_counter_of_16_bits)
{
    start("mlx5-roce", open_ud);
    while (shadow.sq.next < UINT16_MAX + 100)
        send_list(DEPTH - 1, DIRECT_INLINE_MAX(header), INLINE);
}

/* ---- Receives ---- */

Test(rings, receives__in_order)
{
    start("mlx5-roce", open_ud);
    struct direct_rq real;
    assert_ok(direct_adopt_qp(qp, NULL, &real, NULL));
    cr_assert_eq(real.mask + 1, COUNT_OF(shadow.receives));
    struct direct_rq ours = real;
    ours.entries = shadow.receives;
    ours.record = &shadow.receive_record;
    ours.oldest = ours.next = UINT16_MAX - 15; /* so that its counters wrap */
    for (size_t i = 0; i < RECEIVES; i++)
        direct_rq_add(&ours, (struct ibv_sge[]){receive_buffer(i)});
    for (size_t round = 0; round < 40; round++) {
        cr_assert_eq((uint16_t)(be32toh(*ours.record) + 16), be32toh(*real.record));
        for (uint16_t i = ours.oldest; i != ours.next; i++)
            cr_assert_arr_eq(&ours.entries[i & ours.mask], &real.entries[i & real.mask],
                             DIRECT_SEGMENT);
        send_list(1 + round % 5, 8, INLINE);
        direct_rq_refill(&ours, 1 + round % 5);
    }
}

/* The provider gives a buffer any entry, so it is the lists that must agree. */
Test(rings, receives__shared)
{
    start("mlx5-roce", open_rc);
    struct direct_srq ours = {.entries = shadow.shared, .record = &shadow.receive_record};
    for (uint32_t i = 0; i <= RECEIVES; i++)
        direct_srq_add(&ours, i, (struct ibv_sge[]){receive_buffer(i)});
    struct mlx5dv_srq real = {0};
    cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {srq, &real}}, MLX5DV_OBJ_SRQ), 0);
    const struct direct_srq_entry *real_entries = real.buf;
    uint16_t our_next = 0;
    uint16_t real_next = 0;
    for (size_t round = 0; round < 3 * RECEIVES; round++) {
        cr_assert_eq(*ours.record, *real.dbrec);
        struct mlx5_wqe_data_seg expected = real_entries[real_next].data;
        expected.addr = htobe64(receive_buffer(our_next).addr);
        cr_assert_arr_eq(&ours.entries[our_next].data, &expected, sizeof(expected));
        cr_assert_eq(our_next, round % (RECEIVES + 1));
        __be16 counter = htobe16(our_next);
        our_next = be16toh(ours.entries[our_next].link.next_wqe_index);
        real_next = be16toh(real_entries[real_next].link.next_wqe_index);
        send_list(1, 8, INLINE);
        direct_srq_take(&ours, counter);
        direct_srq_refill(&ours, 1);
    }
}

Test(rings, srq_add__gives_the_nic_no_buffer_that_is_being_read)
{
    start("mlx5-roce", open_rc);
    struct direct_srq ours = {.entries = shadow.shared, .record = &shadow.receive_record};
    for (uint32_t i = 0; i < 8; i++) {
        if (i == 3)
            direct_srq_take(&ours, htobe16(0));
        direct_srq_add(&ours, i, (struct ibv_sge[]){receive_buffer(i)});
    }
    cr_assert_eq(be32toh(*ours.record), 7);
    for (uint16_t i = 1; i < 8; i++)
        cr_assert_eq(be16toh(ours.entries[i].link.next_wqe_index), (i + 1) % 8);
}

/* Each batch completes backwards, and one message in each lap ends a batch late. */
Test(rings, srq_refill__restores_the_order_of_the_ring)
{
    start("mlx5-roce", open_rc);
    enum {
        SIZE = COUNT_OF(shadow.shared),
        BATCH = 7
    };
    struct direct_srq ours = {.entries = shadow.shared, .record = &shadow.receive_record};
    for (uint32_t i = 0; i < SIZE; i++)
        direct_srq_add(&ours, i, (struct ibv_sge[]){receive_buffer(i)});
    __be16 next = 0;
    __be16 late = 0;
    unsigned jumps = 0;
    for (unsigned round = 0; round < 300; round++) {
        bool disturbed = round < 200;
        __be16 filled[BATCH + 1];
        uint32_t count = 0;
        jumps = round == 280 ? 0 : jumps;
        for (; count < BATCH; count++) {
            filled[count] = next;
            next = ours.entries[be16toh(next)].link.next_wqe_index;
            jumps += be16toh(next) != (be16toh(filled[count]) + 1) % SIZE;
        }
        if (disturbed && round % 10 == 0)
            late = filled[--count];
        if (disturbed && round % 10 == 1)
            filled[count++] = late;
        for (uint32_t i = 0; i < count; i++)
            direct_srq_take(&ours, filled[disturbed ? count - 1 - i : i]);
        direct_srq_refill(&ours, count);
        if (round == 199)
            cr_assert_lt(jumps, 200 * BATCH / 4);
    }
    cr_assert_eq(jumps, 0);
}

/* ---- Errors and events ---- */

Test(rings, completions__every_syndrome)
{
    start("mlx5-roce", open_ud);
    send_list(1, 8, INLINE);
    struct mlx5_cqe64 entry = *shadow.cq.first;
    cr_assert_not_null(freopen("/dev/null", "w", stdout)); /* where libmlx5 dumps each */
    cr_assert_not_null(freopen("/dev/null", "w", stderr));
    for (unsigned i = 0; i < 2 * (UINT8_MAX + 1); i++) {
        struct ibv_wc theirs;
        struct direct_completion ours;
        ((struct mlx5_err_cqe *)&entry)->syndrome = (uint8_t)(i / 2);
        entry.op_own = (i % 2 ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR) << 4 |
                       (shadow.cq.arrival & MLX5_CQE_OWNER_MASK);
        *shadow.cq.next = entry;
        cr_assert(poll_both(&theirs, &ours));
        cr_assert(ours.status != IBV_WC_SUCCESS && ours.is_receive == i % 2);
    }
}

Test(rings, arm__through_every_sequence_number)
{
    start("mlx5-roce", open_ud);
    __be32 *real_records = direct.cq.records;
    const __be64 *doorbell = direct.arm_register;
    base->armed = true; /* the other CQ has the same doorbell */
    for (int round = 0; round < 6; round++) {
        direct.cq = shadow.cq;
        direct_arm(&direct, base);
        __be64 ours = *doorbell;
        direct.cq.records = real_records;
        cr_assert_eq(ibv_req_notify_cq(direct.verbs_cq, 0), 0);
        cr_assert_eq(ours, *doorbell);
        cr_assert_eq(shadow.cq_records[1], real_records[1]);
        send_list(1, 8, INLINE);
        cr_assert(is_readable(near.link, 0));
    }
}

Test(rings, cq_disown__hides_only_the_waiting_sends_of_one_queue_pair)
{
    start("mlx5-roce", open_ud);
    ibv_wr_start(ibv_qp_to_qp_ex(qp));
    write_both(8, INLINE, true);
    cr_assert_eq(ibv_wr_complete(ibv_qp_to_qp_ex(qp)), 0);
    simnic_step();
    for (uint32_t other = 2; other--;) {
        direct_cq_disown(&shadow.cq, qp->qp_num + other);
        struct direct_cq reader = shadow.cq;
        for (int i = 0; i < 2; i++) {
            struct direct_completion taken = direct_cq_take(&reader);
            cr_assert_eq(taken.qp_number, taken.is_receive || other ? qp->qp_num : 0);
        }
    }
}
