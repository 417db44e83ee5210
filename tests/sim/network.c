/* A node's link: its NIC's send queue, the switch, and the faults on the way. */
#include "sim/sim.h"

#define SEND_QUEUE 128 /* packets */
#define BOUNCES    4

static int64_t time_on_wire(const struct sim *sim, size_t len)
{
    return (int64_t)((double)(len + SIM_OVERHEAD) * 8 / sim->network.gbps + 0.999);
}

static void arrive(void *arg)
{
    struct sim_packet *packet = arg;
    struct sim_node *node = packet->to;
    if (node->ring && node->arrivals == node->ring) {
        node->sim->overflows++;
        free(packet);
        return;
    }
    node->arrivals++;
    list_append(&node->arrived, &packet->link);
    sim_wake(node);
}

static void cross_switch(struct sim *sim, struct sim_packet *packet)
{
    const struct sim_network *network = &sim->network;
    int64_t wait = MAX(packet->to->port_free_at - sim->now, 0);
    size_t backlog = (size_t)((double)wait * network->gbps / 8);
    if (network->buffer && backlog + packet->len > network->buffer) {
        sim->overflows++;
        free(packet);
        return;
    }
    packet->marked = network->mark_above && backlog > network->mark_above;
    wait += time_on_wire(sim, packet->len);
    packet->to->port_free_at = sim->now + wait;
    if (!network->reliable && sim_chance(sim, network->reordering))
        wait += (int64_t)sim_below(sim, (uint64_t)network->round_trip << sim_below(sim, 10));
    sim_after(sim, wait + network->round_trip / 2, arrive, packet);
}

/* Sends a copy that is altered, cut short, turned back, given to another session, or late. */
static void forge(struct sim *sim, const struct sim_packet *packet)
{
    size_t size = sizeof(*packet) + packet->len + LINK_SLACK;
    struct sim_packet *copy = memcpy(sim_allocate(size), packet, size);
    uint64_t kind = sim_below(sim, 5);
    if (kind == 0)
        ((uint8_t *)copy->data)[sim_below(sim, copy->len)] ^= 1u << sim_below(sim, 8);
    if (kind == 1)
        copy->len = sim_below(sim, copy->len);
    if (kind == 2)
        copy->to = copy->from;
    if (kind == 2 || kind == 3) {
        const struct id_entry *entry = &copy->to->engine.scheduler.ids.entries[sim_below(sim, 2)];
        memcpy(copy->data, &entry->id, sizeof(entry->id));
    }
    /* A true copy may not overtake a reliable link's other packets: that is as bad as a loss. */
    int64_t behind = MAX(copy->to->port_free_at - sim->now, 0) + 2 * sim->network.round_trip;
    sim_after(sim, kind < 3 ? 0 : behind << sim_below(sim, 10), arrive, copy);
}

static void depart(void *arg)
{
    struct sim_packet *packet = arg;
    struct sim_node *node = packet->from;
    struct sim *sim = node->sim;
    const struct sim_network *network = &sim->network;
    list_unlink(&packet->link);
    if (packet->payload.len)
        memcpy(packet->data + packet->len - packet->payload.len, packet->payload.base,
               packet->payload.len);
    node->departed = packet->posted;
    if (node->unsent-- == SEND_QUEUE || packet->payload.len)
        sim_wake(node);

    sim->packets++;
    if (network->sealed && sim_chance(sim, network->tampering))
        forge(sim, packet);
    if ((network->drops && network->drops(packet, network->arg)) ||
        (!network->reliable && sim_chance(sim, network->loss))) {
        free(packet);
        return;
    }
    if (!network->reliable && sim_chance(sim, network->duplication)) {
        size_t size = sizeof(*packet) + packet->len + LINK_SLACK;
        cross_switch(sim, memcpy(sim_allocate(size), packet, size));
    }
    cross_switch(sim, packet);
}

static void queue(struct link *link, struct path *path, size_t len, struct sge payload)
{
    struct sim_node *node = sim_node_of(link);
    SIM_REQUIRE(node->sim, link->packet && len + payload.len <= path->mtu);
    struct sim_packet *packet = sim_allocate(sizeof(*packet) + len + payload.len + LINK_SLACK);
    packet->from = node;
    packet->to = container_of(path, struct sim_path, path)->to;
    packet->payload = payload;
    packet->posted = link->posted;
    packet->len = len + payload.len;
    memcpy(packet->data, link->packet, len);
    list_append(&node->queued, &packet->link);
    if (++node->unsent == SEND_QUEUE)
        link->packet = NULL;
}

static void send_packet(struct link *link, struct path *path, size_t len)
{
    queue(link, path, len, (struct sge){0});
}

static void send_from(struct link *link, struct path *path, size_t len, const struct sge *payload)
{
    link->posted++;
    queue(link, path, len, *payload);
}

static void flush(struct link *link)
{
    struct sim_node *node = sim_node_of(link);
    struct sim *sim = node->sim;
    list_for_each (queued, &node->queued) {
        struct sim_packet *packet = container_of(queued, struct sim_packet, link);
        node->nic_free_at = MAX(node->nic_free_at, sim->now) + time_on_wire(sim, packet->len);
        sim_after(sim, node->nic_free_at - sim->now, depart, packet);
    }
    list_splice(&node->sending, &node->queued);
}

static int poll_link(struct link *link)
{
    struct sim_node *node = sim_node_of(link);
    const struct link_upcalls *upcalls =
        node->sim->network.sealed ? &engine_sealed_upcalls : &engine_upcalls;
    int work = 0;
    link->completed = node->departed;
    if (node->unsent < SEND_QUEUE)
        link->packet = node->packet;
    list_for_each (arrived, &node->arrived) {
        struct sim_packet *packet = container_of(arrived, struct sim_packet, link);
        list_unlink(arrived);
        node->arrivals--;
        upcalls->packet(&node->engine, packet->data, packet->len, packet->marked);
        free(packet);
        if (++work == LINK_BATCH)
            break;
    }
    return work + sim_bulk_qps_poll(node);
}

static bool find_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    (void)base, (void)len;
    *key = 1;
    return sim_node_of(link)->sim->network.registered;
}

static void path_close(struct link *link, struct path *path)
{
    (void)link;
    free(container_of(path, struct sim_path, path));
}

static const struct link_ops datagram_ops = {
    .poll = poll_link,
    .send = send_packet,
    .send_from = send_from,
    .flush = flush,
    .find_key = find_key,
    .path_close = path_close,
};

static const struct link_ops reliable_ops = {
    .poll = poll_link,
    .send = send_packet,
    .flush = flush,
    .find_key = find_key,
    .path_close = path_close,
    .bulk_qp_open = sim_bulk_qp_open,
    .bulk_qp_connect = sim_bulk_qp_connect,
    .bulk_qp_post = sim_bulk_qp_post,
    .bulk_qp_close = sim_bulk_qp_close,
};

void network_attach(struct sim_node *node)
{
    bool reliable = node->sim->network.reliable;
    node->link = (struct link){
        .ops = reliable ? &reliable_ops : &datagram_ops,
        .packet = node->packet,
        .reliable = reliable,
        .bulk_qp_sges = BULK_QP_SGES,
    };
    if (node->sim->network.sealed)
        link_seal(&node->link, &node->sealed_ops);
    if (reliable)
        node->link.bounce = (struct sge){malloc((size_t)BOUNCES * BULK_QP_BOUNCE_SIZE),
                                         BOUNCES * BULK_QP_BOUNCE_SIZE, 1};
    list_init(&node->queued);
    list_init(&node->sending);
    list_init(&node->arrived);
    list_init(&node->bulk_qps);
}

bool network_holds(const struct sim_node *node, const void *memory, size_t len)
{
    const struct list *lists[] = {&node->queued, &node->sending};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_for_each (posted, lists[i])
            if (sim_overlaps(&container_of(posted, struct sim_packet, link)->payload, memory, len))
                return true;
    return sim_bulk_qps_hold(node, memory, len);
}
