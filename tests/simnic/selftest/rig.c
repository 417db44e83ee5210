#include "rig.h"

#include <poll.h>
#include <stdlib.h>

#define PATIENCE_MS 10000

struct host a, b;

struct ibv_context *open_context(const char *device)
{
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = NULL;
    cr_assert_not_null(list);
    for (struct ibv_device **at = list; *at; at++) {
        if (strcmp(ibv_get_device_name(*at), device) == 0)
            context = ibv_open_device(*at);
    }
    int error = errno;
    ibv_free_device_list(list);
    errno = error;
    return context;
}

void host_open(struct host *host, struct simnic_port *port)
{
    *host = (struct host){.port = port, .context = open_context(simnic_port_info(port).device)};
    cr_assert_not_null(host->context);
    host->pd = ibv_alloc_pd(host->context);
    host->channel = ibv_create_comp_channel(host->context);
    host->cq = ibv_create_cq(host->context, 2 * DEPTH, host, host->channel, 0);
    host->slots = calloc(SLOTS, SLOT_SIZE);
    host->mr = ibv_reg_mr(host->pd, host->slots, SLOTS * SLOT_SIZE, IBV_ACCESS_LOCAL_WRITE);
    cr_assert(host->cq && host->mr);
}

void destroy_qp(struct host *host)
{
    if (host->qp)
        ibv_destroy_qp(host->qp);
    host->qp = NULL;
}

static void host_close(struct host *host)
{
    destroy_qp(host);
    if (host->ah)
        ibv_destroy_ah(host->ah);
    if (host->srq)
        ibv_destroy_srq(host->srq);
    if (host->cq)
        ibv_destroy_cq(host->cq);
    ibv_destroy_comp_channel(host->channel);
    ibv_dereg_mr(host->mr);
    ibv_dealloc_pd(host->pd);
    cr_assert_eq(ibv_close_device(host->context), 0);
    free(host->slots);
}

void rig_open_hosts(const char *profile)
{
    simnic_reset_empty(profile);
    set_fault(spurious_events, 0);
    host_open(&a, simnic_add_host("a", NULL, "192.0.2.1/24"));
    host_open(&b, simnic_add_host("b", NULL, "203.0.113.2/24"));
}

void rig_close(void)
{
    host_close(&a);
    host_close(&b);
    simnic_check_leaks();
    cr_assert_eq(simnic_counters().locked_bytes, 0);
}

struct ibv_ah_attr address_of(const struct host *from, const struct host *to)
{
    struct simnic_port_info ours = simnic_port_info(from->port);
    struct simnic_port_info theirs = simnic_port_info(to->port);
    struct ibv_ah_attr attr = {
        .grh = {.sgid_index = (uint8_t)ours.gid_index, .hop_limit = 64, .traffic_class = 106},
        .dlid = simnic_port_attr(to->port).lid,
        .is_global = !simnic_model(NULL).infiniband,
        .port_num = ours.number,
    };
    cr_assert_eq(ibv_query_gid(to->context, theirs.number, theirs.gid_index, &attr.grh.dgid), 0);
    return attr;
}

void replace_ah(struct host *host, struct ibv_ah_attr attr)
{
    if (host->ah)
        ibv_destroy_ah(host->ah);
    host->ah = ibv_create_ah(host->pd, &attr);
    cr_assert_not_null(host->ah, "%s", strerror(errno));
}

struct ibv_qp_init_attr qp_request(const struct host *host, enum ibv_qp_type type)
{
    return (struct ibv_qp_init_attr){
        .send_cq = host->cq,
        .recv_cq = host->cq,
        .srq = host->srq,
        .cap = {DEPTH, DEPTH, 2, 2, INLINE},
        .qp_type = type,
    };
}

struct ibv_qp *make_qp(const struct host *host, struct ibv_qp_init_attr request)
{
    struct ibv_qp *qp = ibv_create_qp(host->pd, &request);
    cr_assert_not_null(qp, "%s", strerror(errno));
    uint8_t port = simnic_port_info(host->port).number;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = (uint16_t)ibv_get_pkey_index(host->context, port, 0xffff),
        .port_num = port,
        .qkey = QKEY,
    };
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (request.qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    cr_assert_eq(ibv_modify_qp(qp, &attr, mask), 0);
    return qp;
}

int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
    return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr;
    struct ibv_qp_init_attr init;
    cr_assert_eq(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
    return attr.qp_state;
}

void start_ud(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTS};
    cr_assert_eq(move_to(qp, IBV_QPS_RTR), 0);
    cr_assert_eq(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), 0);
}

struct ibv_qp_attr rc_attr(const struct host *from, const struct host *to, uint32_t peer_qp)
{
    return (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTR,
        .ah_attr = address_of(from, to),
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer_qp,
        .rq_psn = PSN,
        .sq_psn = PSN,
        .min_rnr_timer = 12,
        .timeout = 8,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
}

void start_rc(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
    cr_assert_eq(ibv_modify_qp(qp, &attr, RC_RTR_MASK), 0);
    attr.qp_state = IBV_QPS_RTS;
    int mask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC;
    cr_assert_eq(ibv_modify_qp(qp, &attr, mask), 0);
}

static void make_both_qps(enum ibv_qp_type type)
{
    a.qp = make_qp(&a, qp_request(&a, type));
    b.qp = make_qp(&b, qp_request(&b, type));
    a.peer_qp = b.qp->qp_num;
    b.peer_qp = a.qp->qp_num;
}

void rig_connect_rc_with(void (*change)(struct ibv_qp_attr *of_a))
{
    make_both_qps(IBV_QPT_RC);
    struct ibv_qp_attr attr = rc_attr(&a, &b, a.peer_qp);
    if (change)
        change(&attr);
    start_rc(a.qp, attr);
    start_rc(b.qp, rc_attr(&b, &a, b.peer_qp));
}

void rig_connect(enum ibv_qp_type type)
{
    if (type == IBV_QPT_RC) {
        rig_connect_rc_with(NULL);
        return;
    }
    make_both_qps(type);
    start_ud(a.qp);
    start_ud(b.qp);
    replace_ah(&a, address_of(&a, &b));
    replace_ah(&b, address_of(&b, &a));
}

void rig_open(const char *profile, enum ibv_qp_type type)
{
    rig_open_hosts(profile);
    rig_connect(type);
}

void add_srq(struct host *host)
{
    host->srq = ibv_create_srq(host->pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}});
    cr_assert_not_null(host->srq);
}

struct ibv_sge slot_sge(const struct host *host, int slot, uint32_t len)
{
    return (struct ibv_sge){(uintptr_t)host->slots[slot], len, host->mr->lkey};
}

struct ibv_send_wr send_request(const struct host *host, struct ibv_sge *sge, unsigned flags)
{
    return (struct ibv_send_wr){
        .sg_list = sge,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = flags,
        .wr.ud = {host->ah, host->peer_qp, QKEY},
    };
}

int post_request(const struct host *host, struct ibv_send_wr wr)
{
    struct ibv_send_wr *bad;
    return ibv_post_send(host->qp, &wr, &bad);
}

int post_send(const struct host *host, int n, uint32_t len, unsigned flags)
{
    struct ibv_sge sge = slot_sge(host, DEPTH + n, len);
    struct ibv_send_wr wr = send_request(host, &sge, flags);
    memset(host->slots[DEPTH + n], n, len);
    wr.wr_id = (uint64_t)n;
    return post_request(host, wr);
}

int post_receive_sge(const struct host *host, struct ibv_sge sge, uint64_t id)
{
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;
    return host->srq ? ibv_post_srq_recv(host->srq, &wr, &bad) : ibv_post_recv(host->qp, &wr, &bad);
}

int post_receive(const struct host *host, int n)
{
    return post_receive_sge(host, slot_sge(host, n, SLOT_SIZE), (uint64_t)n);
}

bool readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds) == 1;
}

struct ibv_wc next_completion(const struct host *host)
{
    struct ibv_wc wc;
    while (ibv_poll_cq(host->cq, 1, &wc) != 1) {
        struct ibv_cq *cq;
        void *owner;
        cr_assert_eq(ibv_req_notify_cq(host->cq, 0), 0);
        if (ibv_poll_cq(host->cq, 1, &wc) == 1)
            break;
        cr_assert(readable(host->channel->fd, PATIENCE_MS), "no completion came");
        cr_assert_eq(ibv_get_cq_event(host->channel, &cq, &owner), 0);
        ibv_ack_cq_events(cq, 1);
    }
    return wc;
}

void assert_no_completion(const struct host *host)
{
    struct ibv_wc wc;
    cr_assert_eq(ibv_poll_cq(host->cq, 1, &wc), 0);
}

struct ibv_async_event next_event(const struct host *host)
{
    struct ibv_async_event event;
    cr_assert(readable(host->context->async_fd, PATIENCE_MS), "no event came");
    cr_assert_eq(ibv_get_async_event(host->context, &event), 0);
    ibv_ack_async_event(&event);
    return event;
}

enum simnic_drop try_datagram(void)
{
    static uint64_t marker;
    struct simnic_counters before = simnic_counters();
    struct ibv_sge sge = {(uintptr_t)&marker, sizeof(marker), 0};
    marker++;
    cr_assert_eq(post_receive(&b, 0), 0);
    cr_assert_eq(post_request(&a, send_request(&a, &sge, IBV_SEND_SIGNALED | IBV_SEND_INLINE)), 0);
    cr_assert_eq(next_completion(&a).status, IBV_WC_SUCCESS);
    struct simnic_counters after = simnic_counters();
    for (enum simnic_drop drop = 0; drop < SIMNIC_DROP_KINDS; drop++) {
        if (after.drops[drop] == before.drops[drop])
            continue;
        /* A new queue pair, to be rid of the receive. */
        assert_no_completion(&b);
        destroy_qp(&b);
        b.qp = make_qp(&b, qp_request(&b, IBV_QPT_UD));
        start_ud(b.qp);
        a.peer_qp = b.qp->qp_num;
        return drop;
    }
    cr_assert_eq(next_completion(&b).status, IBV_WC_SUCCESS);
    cr_assert_arr_eq(b.slots[0] + GRH, &marker, sizeof(marker));
    return SIMNIC_DROP_NONE;
}
