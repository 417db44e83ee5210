/* Reliable connections. A message moves whole, once the way is open and a receive is posted. */
#include "simnic/internal.h"

#define RNR_FOREVER      7
#define ACK_TIMEOUT_UNIT 4096LL /* ns */
#define LONGEST_DETOUR   (200 * MICROSECOND)

/* Codes 2, 3, 4, 5... are 20, 30, 40, 60... microseconds, and 0 follows 31. */
static int64_t rnr_delay(unsigned code)
{
    if (code == 1)
        return 10 * MICROSECOND;
    code = code ? code : 32;
    return (code % 2 ? 15 : 10) * MICROSECOND << (code / 2);
}

static void clear_stall(struct sim_qp *qp)
{
    qp->stall = FLOWING;
    qp->retries = 0;
    sim_timer_stop(&qp->stall_timer);
    list_remove(&qp->in_stalled);
}

static void await_ack(struct sim_qp *qp)
{
    unsigned exponent = MAX(qp->attr.timeout, model_of(qp->verbs.context)->timeout_floor);
    if (qp->attr.timeout)
        sim_timer_start(&qp->stall_timer, ACK_TIMEOUT_UNIT << exponent);
}

static void lose(struct sim_qp *qp, enum simnic_drop drop)
{
    sim.counters.drops[drop]++;
    if (qp->stall == STALL_LOST)
        return;
    clear_stall(qp);
    qp->stall = STALL_LOST;
    await_ack(qp);
}

static void await_receive(struct sim_qp *qp, struct sim_qp *peer)
{
    if (qp->stall != STALL_RNR) {
        clear_stall(qp);
        qp->stall = STALL_RNR;
        sim.counters.rnr_stalls++;
        if (qp->attr.rnr_retry == 0) {
            sim_send_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
            return;
        }
        if (qp->attr.rnr_retry != RNR_FOREVER)
            sim_timer_start(&qp->stall_timer,
                            qp->attr.rnr_retry * rnr_delay(peer->attr.min_rnr_timer));
    }
    if (!list_linked(&qp->in_stalled))
        list_append(&peer->receives->stalled, &qp->in_stalled);
}

static void end_stall(struct sim_timer *timer)
{
    struct sim_qp *qp = container_of(timer, struct sim_qp, stall_timer);
    if (qp->stall == STALL_OVERTAKEN) {
        sim_send_run(qp);
    } else if (qp->frozen & SIMNIC_FROM) {
        clear_stall(qp);
    } else if (qp->stall == STALL_RNR) {
        sim_send_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR);
    } else if (qp->retries++ == qp->attr.retry_cnt) {
        sim_send_fail(qp, IBV_WC_RETRY_EXC_ERR);
    } else {
        await_ack(qp);
        qp->next_send->on_wire = false;
        sim_send_run(qp);
    }
}

void sim_rc_init(struct sim_qp *qp)
{
    list_init(&qp->in_stalled);
    sim_timer_init(&qp->stall_timer, end_stall);
}

/* A peer that was waiting for a receive here now hears nothing, and starts to time out. */
void sim_rc_stop(struct sim_qp *qp)
{
    clear_stall(qp);
    struct sim_qp *peer = qp->connected_at ? sim_find_qp(qp->attr.dest_qp_num) : NULL;
    if (peer && (peer->stall == STALL_RNR || peer->stall == STALL_FROZEN) &&
        peer->attr.dest_qp_num == qp->verbs.qp_num)
        lose(peer, SIMNIC_DROP_NO_QP);
}

/* False when one end has taken over the number of the other's real peer. */
static bool are_paired(const struct sim_qp *qp, const struct sim_qp *peer)
{
    return peer->attr.dest_qp_num == qp->verbs.qp_num && peer->made_at < qp->connected_at &&
           qp->made_at < peer->connected_at;
}

static int check_connection(const struct sim_qp *qp, const struct sim_qp *peer)
{
    const struct ibv_qp_attr *ours = &qp->attr;
    const struct ibv_qp_attr *theirs = &peer->attr;
    if (!are_paired(qp, peer)) {
        /* A packet does not name its sender, so only the PSN keeps a stale one out. */
        if (ours->sq_psn == theirs->rq_psn && peer->route.to == qp->port)
            sim_violate(SIMNIC_RULE_CONNECTION,
                        "QP %#x would accept a stale packet of QP %#x; choose PSNs at random",
                        peer->verbs.qp_num, qp->verbs.qp_num);
        return EINVAL;
    }
    if (ours->path_mtu != theirs->path_mtu)
        return sim_violate(SIMNIC_RULE_CONNECTION, "path_mtu is %u at one end and %u at the other",
                           mtu_bytes(ours->path_mtu), mtu_bytes(theirs->path_mtu));
    if (ours->sq_psn != theirs->rq_psn)
        return sim_violate(SIMNIC_RULE_CONNECTION, "PSN %#x was sent and %#x expected",
                           ours->sq_psn, theirs->rq_psn);
    if (ours->max_rd_atomic > theirs->max_dest_rd_atomic)
        return sim_violate(SIMNIC_RULE_CONNECTION, "max_rd_atomic is %d and the peer allows %d",
                           ours->max_rd_atomic, theirs->max_dest_rd_atomic);
    return 0;
}

/* The way back must be open too, for the acknowledgement. */
static enum simnic_drop find_way(struct sim_qp *qp, struct sim_qp *peer)
{
    const struct sim_work *send = qp->next_send;
    enum simnic_drop drop =
        sim_route_follow(&qp->route, MIN(send->len, mtu_bytes(qp->attr.path_mtu)));
    if (drop || send->dropped)
        return drop ? drop : SIMNIC_DROP_INJECTED;
    if (!peer || !peer->connected_at || !sim_qp_receiving(peer) || peer->port != qp->route.to)
        return SIMNIC_DROP_NO_QP;
    if (!sim_pkeys_match(sim_qp_pkey(qp), sim_qp_pkey(peer)))
        return SIMNIC_DROP_PKEY;
    drop = sim_route_follow(&peer->route, 0);
    if (check_connection(qp, peer))
        return SIMNIC_DROP_NO_QP;
    return !drop && peer->route.to != qp->port ? SIMNIC_DROP_ADDRESS : drop;
}

static enum simnic_drop find_target(struct sim_qp *qp, const struct sim_qp *peer)
{
    const struct sim_work *send = qp->next_send;
    size_t mtu = mtu_bytes(qp->attr.path_mtu);
    enum simnic_drop drop = sim_route_follow(&send->ah->route, MIN(send->len, mtu));
    if (drop || send->dropped)
        return drop ? drop : SIMNIC_DROP_INJECTED;
    if (!peer || peer->verbs.qp_type != SIM_QPT_DCT || !sim_qp_receiving(peer) ||
        peer->port != send->ah->route.to)
        return SIMNIC_DROP_NO_QP;
    const struct ibv_ah_attr *back = &peer->attr.ah_attr;
    if (back->is_global && !peer->port->gids[back->grh.sgid_index].serial)
        return SIMNIC_DROP_ADDRESS;
    size_t peer_mtu = mtu_bytes(peer->attr.path_mtu);
    if (mtu != peer_mtu && send->len > MIN(mtu, peer_mtu))
        sim_violate(SIMNIC_RULE_CONNECTION, "a DC message of %zu bytes meets MTUs of %zu and %zu",
                    send->len, mtu, peer_mtu);
    return sim_pkeys_match(sim_qp_pkey(qp), sim_qp_pkey(peer)) ? SIMNIC_DROP_NONE
                                                               : SIMNIC_DROP_PKEY;
}

static void deliver(struct sim_qp *qp, struct sim_qp *peer)
{
    const struct sim_work *send = qp->next_send;
    struct sim_work *receive = sim_receive_take(peer);
    if (receive->len < send->len) {
        sim_violate(SIMNIC_RULE_RECEIVE_SIZE, "an RC receive of %zu bytes met a message of %zu",
                    receive->len, send->len);
        sim_qp_complete(peer, receive, IBV_WC_LOC_LEN_ERR);
        sim_send_fail(qp, IBV_WC_REM_INV_REQ_ERR);
        sim_qp_break(peer);
        return;
    }
    size_t packets = send->len ? (send->len - 1) / mtu_bytes(qp->attr.path_mtu) + 1 : 1;
    qp->attr.sq_psn = (qp->attr.sq_psn + packets) & MASK_24_BITS;
    peer->attr.rq_psn = qp->attr.sq_psn;

    receive->payload = send->payload;
    receive->payload->users++;
    receive->solicited = send->solicited;
    receive->wc.opcode = IBV_WC_RECV;
    receive->wc.byte_len = (uint32_t)send->len;
    receive->wc.imm_data = send->immediate;
    receive->wc.wc_flags = (send->has_immediate ? IBV_WC_WITH_IMM : 0) |
                           (model_of(peer->verbs.context)->software ? IBV_WC_GRH : 0);
    receive->wc.src_qp = (uint32_t)sim_random() & MASK_24_BITS;
    sim_qp_complete(peer, receive, IBV_WC_SUCCESS);
    sim_send_done(qp, IBV_WC_SUCCESS);
}

void sim_rc_transmit(struct sim_qp *qp)
{
    if (qp->stall == FLOWING && sim_chance(sim.faults.reordering)) {
        qp->stall = STALL_OVERTAKEN;
        sim_timer_start(&qp->stall_timer, (int64_t)(sim_random() % LONGEST_DETOUR));
    }
    if (qp->stall == STALL_OVERTAKEN && list_linked(&qp->stall_timer.node))
        return;
    struct sim_qp *peer = sim_find_qp(qp->next_send->remote_qp);
    enum simnic_drop drop = qp->next_send->ah ? find_target(qp, peer) : find_way(qp, peer);
    if (drop) {
        lose(qp, drop);
    } else if (peer->frozen & SIMNIC_TO) {
        clear_stall(qp);
        qp->stall = STALL_FROZEN;
    } else if (!peer->receives->waiting) {
        await_receive(qp, peer);
    } else {
        clear_stall(qp);
        deliver(qp, peer);
    }
}
