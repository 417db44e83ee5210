/* The faults that tests inject while traffic runs, and what they can read back. */
#include "simnic/internal.h"

struct simnic_faults simnic_faults(void)
{
    HOLD_FABRIC();
    return sim.faults;
}

void simnic_set_faults(const struct simnic_faults *faults)
{
    HOLD_FABRIC();
    sim.faults = *faults;
    sim_send_run_all();
}

struct simnic_counters simnic_counters(void)
{
    HOLD_FABRIC();
    return sim.counters;
}

void simnic_forget_receive_doorbells(void)
{
    HOLD_FABRIC();
    sim.counters.receive_doorbells_max = 0;
}

void simnic_observe(simnic_observer *observer, void *arg)
{
    HOLD_FABRIC();
    sim.observer = observer;
    sim.observer_arg = arg;
}

static bool order_failure(unsigned *remaining, unsigned nth)
{
    HOLD_FABRIC();
    bool was_waiting = *remaining != 0;
    *remaining = nth;
    return was_waiting;
}

bool simnic_fail_allocation(unsigned nth)
{
    return order_failure(&sim.allocations_to_failure, nth);
}

bool simnic_fail_post(unsigned nth)
{
    return order_failure(&sim.posts_to_failure, nth);
}

size_t simnic_list_qps(struct simnic_qp_info *qps, size_t max)
{
    HOLD_FABRIC();
    size_t count = 0;
    list_for_each (node, &sim.qps) {
        const struct sim_qp *qp = container_of(node, struct sim_qp, node);
        if (count++ >= max)
            continue;
        *qps++ = (struct simnic_qp_info){
            .number = qp->verbs.qp_num,
            .peer = qp->attr.dest_qp_num,
            .type = qp->verbs.qp_type,
            .state = qp->attr.qp_state,
            .port = qp->port,
            .uses_srq = qp->verbs.srq != NULL,
            .cap = qp->attr.cap,
            .in_thread_domain = PD(qp->verbs.pd)->td != NULL,
            .comp_vector = CQ(qp->verbs.recv_cq)->comp_vector,
            .cq_entries = qp->verbs.recv_cq->cqe,
        };
    }
    return count;
}

static void for_chosen_qps(uint32_t number, void (*act)(struct sim_qp *, int), int argument)
{
    HOLD_FABRIC();
    if (number == SIMNIC_ALL_QPS) {
        list_for_each (node, &sim.qps)
            act(container_of(node, struct sim_qp, node), argument);
    } else if (sim_find_qp(number)) {
        act(sim_find_qp(number), argument);
    } else {
        sim_misuse("there is no queue pair %#x", number);
    }
}

static void freeze(struct sim_qp *qp, int direction)
{
    qp->frozen |= (unsigned)direction;
}

void simnic_freeze(uint32_t qp, enum simnic_direction direction)
{
    for_chosen_qps(qp, freeze, direction);
}

static void thaw(struct sim_qp *qp, int unused)
{
    (void)unused;
    qp->frozen = 0;
    sim_ud_thaw(qp);
    sim_send_run(qp);
    struct sim_qp *peer = sim_find_qp(qp->attr.dest_qp_num);
    if (peer)
        sim_send_run(peer);
}

void simnic_thaw(uint32_t qp)
{
    for_chosen_qps(qp, thaw, 0);
}

static void break_fatally(struct sim_qp *qp)
{
    if (qp->attr.qp_state == IBV_QPS_RESET || qp->attr.qp_state == IBV_QPS_ERR)
        return;
    if (!model_of(qp->verbs.context)->software)
        sim_raise_qp(qp, IBV_EVENT_QP_FATAL);
    sim_qp_break(qp);
}

static void break_srq(struct ibv_srq *srq)
{
    sim_raise_srq(SRQ(srq), IBV_EVENT_SRQ_ERR);
    list_for_each (node, &sim.qps) {
        struct sim_qp *qp = container_of(node, struct sim_qp, node);
        if (qp->verbs.srq == srq)
            break_fatally(qp);
    }
}

static void break_part(struct sim_qp *qp, int what)
{
    if (what == SIMNIC_BREAK_SEND) {
        qp->fail_next_send = true;
        sim_send_run(qp);
    } else if (what == SIMNIC_BREAK_QP) {
        break_fatally(qp);
    } else if (what == SIMNIC_BREAK_CQ) {
        sim_cq_overrun(CQ(qp->verbs.recv_cq));
    } else if (qp->verbs.srq && qp->attr.qp_state != IBV_QPS_ERR) {
        break_srq(qp->verbs.srq);
    }
}

void simnic_break(uint32_t qp, enum simnic_breakage what)
{
    for_chosen_qps(qp, break_part, what);
}

static void raise_event(struct sim_qp *qp, int event)
{
    sim_raise_qp(qp, (enum ibv_event_type)event);
}

void simnic_raise_qp_event(uint32_t qp, enum ibv_event_type event)
{
    for_chosen_qps(qp, raise_event, event);
}

void simnic_raise_port_event(struct simnic_port *port, enum ibv_event_type event)
{
    HOLD_FABRIC();
    sim_raise_port(port, event);
}

void simnic_kill_device(struct simnic_port *port)
{
    HOLD_FABRIC();
    sim_raise_port(port, IBV_EVENT_DEVICE_FATAL);
    port->device->dead = true;
    list_for_each (node, &port->device->contexts)
        container_of(node, struct sim_context, node)->dead = true;
    sim_send_run_all();
}

void simnic_revive_device(struct simnic_port *port)
{
    HOLD_FABRIC();
    port->device->dead = false;
}
