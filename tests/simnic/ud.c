/* Datagrams: their way through an unreliable network, and the header they arrive with. */
#include "simnic/internal.h"

#include <netinet/ip.h>

#define LONGEST_DETOUR  (200 * MICROSECOND)
#define NEXT_HEADER_BTH 0x1b

struct datagram {
    struct list node;
    struct sim_timer timer;
    struct sim_route route;
    struct sim_payload *payload;
    uint32_t from_qp, to_qp, qkey;
    uint16_t pkey;
    __be32 immediate;
    bool has_immediate, solicited;
};

static void free_datagram(struct datagram *datagram)
{
    sim_timer_stop(&datagram->timer);
    list_unlink(&datagram->node);
    sim_payload_release(datagram->payload);
    free(datagram);
}

void sim_ud_discard(struct list *datagrams)
{
    list_for_each (node, datagrams)
        free_datagram(container_of(node, struct datagram, node));
}

static uint16_t ipv4_checksum(const struct iphdr *header)
{
    uint16_t words[sizeof(*header) / 2];
    memcpy(words, header, sizeof(words));
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        sum += words[i];
    sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

/* `grh` holds garbage, and what is undefined stays so. */
static void write_header(uint8_t *grh, const struct sim_route *route, size_t len)
{
    const struct ibv_global_route *global = &route->attr.grh;
    bool infiniband = route->from->device->model.infiniband;
    uint8_t class = global->traffic_class;
    if (!infiniband && (class & ECN_MASK) && sim_chance(sim.faults.marking)) {
        class |= ECN_CE;
        sim.counters.marked_packets++;
    }
    uint8_t hops = (uint8_t)(global->hop_limit - (infiniband ? 0 : sim.faults.routers));
    bool roce_v2 = !infiniband && !route->source.roce_v1;
    if (roce_v2 && IN6_IS_ADDR_V4MAPPED(&route->source.address)) {
        struct iphdr ip = {.version = 4, .ihl = 5, .tos = class, .ttl = hops};
        ip.protocol = IPPROTO_UDP;
        ip.tot_len = htons((uint16_t)(len + 52));
        memcpy(&ip.saddr, &route->source.address.s6_addr[12], sizeof(ip.saddr));
        memcpy(&ip.daddr, &global->dgid.raw[12], sizeof(ip.daddr));
        ip.check = ipv4_checksum(&ip);
        memcpy(grh + GRH_SIZE - sizeof(ip), &ip, sizeof(ip));
        grh[0] = 0x60 | (grh[0] & 0x0f);
        return;
    }
    struct ibv_grh header = {
        .version_tclass_flow = htonl(6U << 28 | (uint32_t) class << 20 | global->flow_label),
        .paylen = htons((uint16_t)(len + (roce_v2 ? 32 : 24))),
        .next_hdr = roce_v2 ? IPPROTO_UDP : NEXT_HEADER_BTH,
        .hop_limit = hops,
        .dgid = global->dgid,
    };
    memcpy(&header.sgid, &route->source.address, sizeof(header.sgid));
    memcpy(grh, &header, sizeof(header));
}

static void fill(struct sim_work *receive, const struct sim_qp *qp, const struct datagram *datagram)
{
    const struct sim_route *route = &datagram->route;
    const struct simnic_model *model = model_of(qp->verbs.context);
    struct ibv_wc *wc = &receive->wc;
    receive->payload = datagram->payload;
    receive->payload->users++;
    receive->solicited = datagram->solicited;
    sim_randomise(receive->grh, GRH_SIZE);
    if (route->attr.is_global)
        write_header(receive->grh, route, datagram->payload->len);
    wc->opcode = IBV_WC_RECV;
    receive->length_bits = sim.faults.ud_length_bits |
                           (model->vlan_in_ud_length ? (uint32_t)route->source.vlan << 16 : 0);
    wc->byte_len = (uint32_t)(GRH_SIZE + datagram->payload->len);
    wc->wc_flags =
        (route->attr.is_global ? IBV_WC_GRH : 0) | (datagram->has_immediate ? IBV_WC_WITH_IMM : 0);
    wc->imm_data = datagram->immediate;
    wc->src_qp = datagram->from_qp;
    wc->slid = model->infiniband ? route->from->attr.lid : (uint16_t)sim_random();
    wc->sl = route->attr.sl;
    if (model->corrupts_src_qp) {
        wc->src_qp &= 0x18ffff;
        wc->sl = IN6_IS_ADDR_V4MAPPED(&route->source.address) ? 2 : 3;
    }
}

static enum simnic_drop check_arrival(const struct sim_qp *qp, const struct datagram *datagram)
{
    if (qp->verbs.qp_type != IBV_QPT_UD || !sim_qp_receiving(qp) || qp->port != datagram->route.to)
        return SIMNIC_DROP_NO_QP;
    if (!sim_pkeys_match(datagram->pkey, sim_qp_pkey(qp)))
        return SIMNIC_DROP_PKEY;
    if (datagram->qkey != qp->attr.qkey)
        return SIMNIC_DROP_QKEY;
    return qp->receives->waiting ? SIMNIC_DROP_NONE : SIMNIC_DROP_NO_RECEIVE;
}

static void receive_datagram(struct sim_qp *qp, const struct datagram *datagram)
{
    struct sim_work *receive = sim_receive_take(qp);
    size_t needed = GRH_SIZE + datagram->payload->len;
    if (receive->len < needed || (qp->verbs.srq && receive->len < GRH_SIZE + qp->port->attr.mtu))
        sim_violate(SIMNIC_RULE_RECEIVE_SIZE, "a UD receive of %zu bytes met a packet of %zu",
                    receive->len, needed);
    if (receive->len < needed) {
        sim_qp_complete(qp, receive, IBV_WC_LOC_LEN_ERR);
        sim_qp_break(qp);
        return;
    }
    fill(receive, qp, datagram);
    sim_qp_complete(qp, receive, IBV_WC_SUCCESS);
}

static void arrive(struct datagram *datagram)
{
    struct sim_qp *qp = sim_find_qp(datagram->to_qp);
    list_remove(&datagram->node);
    if (qp && (qp->frozen & SIMNIC_TO)) {
        list_append(&qp->held, &datagram->node);
        return;
    }
    enum simnic_drop drop = qp ? check_arrival(qp, datagram) : SIMNIC_DROP_NO_QP;
    if (drop)
        sim.counters.drops[drop]++;
    else
        receive_datagram(qp, datagram);
    free_datagram(datagram);
}

void sim_ud_thaw(struct sim_qp *qp)
{
    list_for_each (node, &qp->held)
        arrive(container_of(node, struct datagram, node));
}

static void end_detour(struct sim_timer *timer)
{
    arrive(container_of(timer, struct datagram, timer));
}

static void launch(const struct sim_qp *qp, const struct sim_work *send)
{
    struct datagram *datagram = sim_alloc(sizeof(*datagram));
    *datagram = (struct datagram){
        .route = send->ah->route,
        .payload = send->payload,
        .from_qp = qp->verbs.qp_num,
        .to_qp = send->remote_qp,
        .qkey = send->remote_qkey,
        .pkey = sim_qp_pkey(qp),
        .immediate = send->immediate,
        .has_immediate = send->has_immediate,
        .solicited = send->solicited,
    };
    datagram->payload->users++;
    sim_timer_init(&datagram->timer, end_detour);
    list_append(&sim.delayed_datagrams, &datagram->node);
    if (sim_chance(sim.faults.reordering))
        sim_timer_start(&datagram->timer, (int64_t)(sim_random() % LONGEST_DETOUR));
    else
        arrive(datagram);
}

static enum simnic_drop find_way(struct sim_work *send)
{
    struct sim_route *route = &send->ah->route;
    enum simnic_drop drop = sim_route_follow(route, send->len);
    if ((!drop || drop == SIMNIC_DROP_TOO_LONG) && send->len > route->to->attr.mtu) {
        sim_violate(SIMNIC_RULE_UD_MTU, "a UD send has %zu bytes; the receiver's MTU is %u",
                    send->len, route->to->attr.mtu);
        return SIMNIC_DROP_TOO_LONG;
    }
    return !drop && (send->dropped || sim_chance(sim.faults.loss)) ? SIMNIC_DROP_INJECTED : drop;
}

void sim_ud_transmit(struct sim_qp *qp)
{
    struct sim_work *send = qp->next_send;
    uint32_t mtu = qp->ud_mtu ? MIN(qp->ud_mtu, qp->port->attr.mtu) : qp->port->attr.mtu;
    if (send->len > mtu) {
        sim_violate(SIMNIC_RULE_UD_MTU, "a UD send has %zu bytes; the sender's MTU is %u",
                    send->len, mtu);
        sim_send_fail(qp, IBV_WC_LOC_LEN_ERR);
        return;
    }
    /* Done first, since a packet for the sender itself can put it in ERR. */
    sim_send_done(qp, IBV_WC_SUCCESS);
    enum simnic_drop drop = find_way(send);
    if (drop) {
        sim.counters.drops[drop]++;
        return;
    }
    launch(qp, send);
    if (sim_chance(sim.faults.duplication))
        launch(qp, send);
}
