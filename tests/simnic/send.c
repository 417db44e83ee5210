/* The send queue: checks each request, shows it to the observer and hands it to UD or RC. */
#include "simnic/internal.h"

#include <linux/pkt_sched.h>
#include <netinet/ip.h>

#define KNOWN_FLAGS (IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE)

static size_t length_of(const struct ibv_send_wr *wr)
{
    size_t len = 0;
    for (int i = 0; i < wr->num_sge; i++)
        len += wr->sg_list[i].length;
    return len;
}

static int check_datagram(const struct sim_qp *qp, const struct ibv_send_wr *wr)
{
    struct ibv_ah *ah = wr->wr.ud.ah;
    if (!ah || PD(ah->pd)->protection != PD(qp->verbs.pd)->protection ||
        container_of(ah, struct sim_ah, verbs)->route.from != qp->port)
        return sim_violate(SIMNIC_RULE_ADDRESS, "a UD send needs an AH of its own PD and port");
    if (wr->wr.ud.remote_qpn > MASK_24_BITS)
        return sim_violate(SIMNIC_RULE_ADDRESS, "QP number %#x is too large", wr->wr.ud.remote_qpn);
    if (wr->wr.ud.remote_qkey & QKEY_RESERVED)
        return sim_violate(SIMNIC_RULE_QKEY, "remote Q_Key %#x has bit 31, on which NICs differ",
                           wr->wr.ud.remote_qkey);
    return 0;
}

static int check_request(const struct sim_qp *qp, const struct ibv_send_wr *wr)
{
    const struct ibv_qp_cap *cap = &qp->attr.cap;
    if (qp->attr.qp_state < IBV_QPS_RTS)
        return sim_violate(SIMNIC_RULE_POST_STATE, "ibv_post_send before RTS");
    if ((wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_SEND_WITH_IMM) ||
        (wr->send_flags & ~(unsigned)KNOWN_FLAGS))
        return sim_violate(SIMNIC_RULE_UNSUPPORTED, "send opcode %d with flags %#x", wr->opcode,
                           wr->send_flags);
    if (wr->num_sge < 0 || (uint32_t)wr->num_sge > cap->max_send_sge)
        return sim_violate(SIMNIC_RULE_REQUEST_LIMITS, "a send has %d SGEs; %u were granted",
                           wr->num_sge, cap->max_send_sge);
    bool inlined = wr->send_flags & IBV_SEND_INLINE;
    uint32_t limit = inlined ? cap->max_inline_data : model_of(qp->verbs.context)->max_message;
    if (length_of(wr) > limit) {
        sim_violate(SIMNIC_RULE_REQUEST_LIMITS, "a send has %zu bytes; %s is %u", length_of(wr),
                    inlined ? "max_inline_data" : "max_msg_sz", limit);
        return inlined ? ENOMEM : EINVAL;
    }
    if (qp->send_count >= cap->max_send_wr) {
        sim_violate(SIMNIC_RULE_QUEUE_FULL,
                    "all %u send slots are taken; only polling a later completion frees one",
                    cap->max_send_wr);
        return ENOMEM;
    }
    return qp->verbs.qp_type != IBV_QPT_RC ? check_datagram(qp, wr) : 0;
}

static int post_one(struct sim_qp *qp, const struct ibv_send_wr *wr)
{
    int error = check_request(qp, wr);
    if (error)
        return error;
    if (sim.faults.post_error)
        return sim.faults.post_error;
    if (sim_countdown(&sim.posts_to_failure))
        return ENOMEM;
    bool inlined = wr->send_flags & IBV_SEND_INLINE;
    struct sim_work *send =
        sim_work_new(wr->wr_id, wr->sg_list, inlined ? 0 : wr->num_sge, qp->verbs.pd, NULL);
    if (!send)
        return EINVAL;
    send->qp = qp;
    send->len = length_of(wr);
    send->payload = sim_payload_gather(send, wr);
    send->inlined = inlined;
    send->signalled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
    send->solicited = wr->send_flags & IBV_SEND_SOLICITED;
    send->has_immediate = wr->opcode == IBV_WR_SEND_WITH_IMM;
    send->immediate = send->has_immediate ? wr->imm_data : (__be32)sim_random();
    send->remote_qp = qp->attr.dest_qp_num;
    if (qp->verbs.qp_type != IBV_QPT_RC) {
        send->ah = container_of(wr->wr.ud.ah, struct sim_ah, verbs);
        send->ah->users++;
        send->remote_qp = wr->wr.ud.remote_qpn;
        send->remote_qkey = wr->wr.ud.remote_qkey;
    }
    list_append(&qp->sends, &send->in_queue);
    qp->send_count++;
    if (!qp->next_send)
        qp->next_send = send;
    sim.counters.sends++;
    sim.counters.signalled_sends += send->signalled;
    return 0;
}

int sim_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
    HOLD_FABRIC();
    struct sim_qp *qp = QP(verbs);
    if (sim_check_process(verbs->context)) {
        *bad = wr;
        return EINVAL;
    }
    int error = 0;
    for (; wr && !error; wr = wr->next) {
        error = post_one(qp, wr);
        if (error)
            *bad = wr;
    }
    sim.counters.doorbells++;
    if (qp->attr.qp_state == IBV_QPS_SQE || qp->attr.qp_state == IBV_QPS_ERR)
        sim_qp_flush(qp);
    else
        sim_send_run(qp);
    return error;
}

void sim_send_done(struct sim_qp *qp, enum ibv_wc_status status)
{
    struct sim_work *send = qp->next_send;
    struct list *next = send->in_queue.next;
    qp->next_send = next == &qp->sends ? NULL : container_of(next, struct sim_work, in_queue);
    if (send->signalled || status != IBV_WC_SUCCESS)
        sim_qp_complete(qp, send, status);
}

void sim_send_fail(struct sim_qp *qp, enum ibv_wc_status status)
{
    sim_send_done(qp, status);
    if (qp->verbs.qp_type == IBV_QPT_UD && !model_of(qp->verbs.context)->software) {
        qp->attr.qp_state = IBV_QPS_SQE;
        sim_qp_flush(qp);
    } else {
        sim_qp_break(qp);
    }
}

static uint8_t priority_of(const struct sim_qp *qp, uint8_t tos)
{
    if (!model_of(qp->verbs.context)->priority_from_tos)
        return tos >> 5;
    if (qp->verbs.qp_type != IBV_QPT_RC)
        return TC_PRIO_BESTEFFORT;
    if (tos & IPTOS_LOWDELAY)
        return tos & IPTOS_THROUGHPUT ? TC_PRIO_INTERACTIVE_BULK : TC_PRIO_INTERACTIVE;
    return tos & IPTOS_THROUGHPUT ? TC_PRIO_BULK : TC_PRIO_BESTEFFORT;
}

static enum simnic_verdict observe(const struct sim_qp *qp, const struct sim_work *send)
{
    const struct ibv_ah_attr *address = send->ah ? &send->ah->route.attr : &qp->route.attr;
    struct simnic_packet packet = {
        .type = qp->verbs.qp_type,
        .from_qp = qp->verbs.qp_num,
        .to_qp = send->remote_qp,
        .from_port = qp->port,
        .traffic_class = address->grh.traffic_class,
        .service_level = address->sl,
        .hop_limit = address->grh.hop_limit,
        .priority = priority_of(qp, address->grh.traffic_class),
        .flow_label = address->grh.flow_label,
        .inlined = send->inlined,
        .signalled = send->signalled,
        .data = send->payload->bytes,
        .len = send->len,
    };
    return sim.observer ? sim.observer(&packet, sim.observer_arg) : SIMNIC_PASS;
}

static void put_on_wire(struct sim_qp *qp, struct sim_work *send)
{
    size_t packets =
        send->ah || !send->len ? 1 : (send->len - 1) / mtu_bytes(qp->attr.path_mtu) + 1;
    sim.counters.packets += packets;
    sim.counters.inlined_packets += send->inlined || !send->len ? packets : 0;
    sim.counters.bytes += send->len;
    enum simnic_verdict verdict = observe(qp, send);
    send->on_wire = true;
    send->dropped = verdict == SIMNIC_DROP;
    if (verdict == SIMNIC_FREEZE)
        qp->frozen |= SIMNIC_FROM;
}

static bool may_send(const struct sim_qp *qp)
{
    return qp->next_send && qp->attr.qp_state == IBV_QPS_RTS && !(qp->frozen & SIMNIC_FROM) &&
           !CONTEXT(qp->verbs.context)->dead;
}

void sim_send_run(struct sim_qp *qp)
{
    for (const struct sim_work *tried = NULL; may_send(qp) && qp->next_send != tried;) {
        if (qp->fail_next_send) {
            qp->fail_next_send = false;
            sim_send_fail(qp, IBV_WC_LOC_QP_OP_ERR);
        } else if (!qp->next_send->on_wire) {
            put_on_wire(qp, qp->next_send);
        } else if (qp->verbs.qp_type == IBV_QPT_UD) {
            sim_ud_transmit(qp);
        } else {
            tried = qp->next_send;
            sim_rc_transmit(qp);
        }
    }
}

/* After a test has changed the network, since what held a send up may be different now. */
void sim_send_run_all(void)
{
    list_for_each (node, &sim.qps) {
        struct sim_qp *qp = container_of(node, struct sim_qp, node);
        if (sim_find_qp(qp->verbs.qp_num))
            sim_send_run(qp);
    }
}
