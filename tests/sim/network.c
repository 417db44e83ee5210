/* A node's link: its NIC's send queue, the switch, and the faults on the way. */
#include "base/error.h"
#include "sim/sim.h"

#include <errno.h>

#define SEND_QUEUE 128 /* packets */
#define BOUNCES    4

/* Of a reliable path. */
#define PATH_QUEUE 32 /* packets */
#define RETRY_TIME SECOND
#define RETRIES    6

static int64_t time_on_wire(const struct sim_nic *nic, size_t len)
{
    double gbps = nic->node->sim->network.gbps * nic->speed;
    return (int64_t)((double)(len + SIM_OVERHEAD) * 8 / gbps + 0.999);
}

/* A reliable path's send queue holds a packet until it has arrived, or never will. */
static void leave_send_queue(const struct sim_packet *packet)
{
    struct sim_path *path = packet->path;
    if (!path || !path->nic->link.reliable || path->unacked-- != PATH_QUEUE)
        return;
    path->path.full = false;
    sim_wake(path->nic->node);
}

static void discard(struct sim_packet *packet)
{
    leave_send_queue(packet);
    free(packet);
}

static void arrive(void *arg)
{
    struct sim_packet *packet = arg;
    struct sim_node *node = packet->to->node;
    leave_send_queue(packet);
    if (node->sim->network.reliable && packet->path && packet->path->peer->is_gone) {
        free(packet);
        return;
    }
    if (node->ring && node->arrivals == node->ring) {
        node->sim->overflows++;
        free(packet);
        return;
    }
    node->arrivals++;
    list_append(&packet->to->arrived, &packet->link);
    sim_wake(node);
}

static void cross_switch(struct sim *sim, struct sim_packet *packet)
{
    const struct sim_network *network = &sim->network;
    int64_t wait = MAX(packet->to->port_free_at - sim->now, 0);
    size_t backlog = (size_t)((double)wait * network->gbps / 8);
    if (network->buffer && backlog + packet->len > network->buffer) {
        sim->overflows++;
        discard(packet);
        return;
    }
    packet->marked = network->mark_above && backlog > network->mark_above;
    wait += time_on_wire(packet->to, packet->len);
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
        copy->to = copy->path->nic;
    copy->path = NULL;
    if (kind == 2 || kind == 3) {
        const struct id_entry *entry =
            &copy->to->node->engine.scheduler.ids.entries[sim_below(sim, 2)];
        memcpy(copy->data, &entry->id, sizeof(entry->id));
    }
    /* A true copy may not overtake a reliable link's other packets: that is as bad as a loss. */
    int64_t behind = MAX(copy->to->port_free_at - sim->now, 0) + 2 * sim->network.round_trip;
    sim_after(sim, kind < 3 ? 0 : behind << sim_below(sim, 10), arrive, copy);
}

static bool is_cut(const struct sim_path *path)
{
    return path->is_silent || sim_is_cut(path->nic) || sim_is_cut(path->peer->nic);
}

/* Sends what a reliable path holds, if it can; or drops it, if the path is gone. */
static void retry(struct sim_path *path)
{
    if (!path->held_count || (is_cut(path) && !path->is_gone))
        return;
    list_for_each (node, &path->held) {
        struct sim_packet *packet = container_of(node, struct sim_packet, link);
        if (path->is_gone)
            discard(packet);
        else
            cross_switch(path->nic->node->sim, packet);
    }
    list_init(&path->held);
    path->held_count = path->retries = 0;
}

static void retry_on_timeout(void *arg)
{
    struct sim_path *path = arg;
    if (path->held_count && path->retries++ == RETRIES)
        sim_break_path(&path->path);
    retry(path);
    if (path->held_count)
        sim_after(path->nic->node->sim, RETRY_TIME, retry_on_timeout, path);
}

/* A later packet that gets through has the NIC send again at once what was lost before it. */
static void send_reliably(struct sim *sim, struct sim_packet *packet)
{
    struct sim_path *path = packet->path;
    if (!path->held_count && is_cut(path))
        sim_after(sim, RETRY_TIME, retry_on_timeout, path);
    list_append(&path->held, &packet->link);
    path->held_count++;
    retry(path);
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
    packet->path->nic->departed = packet->posted;
    if (packet->path->nic->unsent-- == SEND_QUEUE || packet->payload.len)
        sim_wake(node);

    sim->packets++;
    if (network->sealed && sim_chance(sim, network->tampering))
        forge(sim, packet);
    if ((network->drops && network->drops(packet, network->arg)) ||
        (!network->reliable && (is_cut(packet->path) || sim_chance(sim, network->loss)))) {
        discard(packet);
        return;
    }
    if (network->reliable) {
        send_reliably(sim, packet);
        return;
    }
    if (sim_chance(sim, network->duplication)) {
        size_t size = sizeof(*packet) + packet->len + LINK_SLACK;
        cross_switch(sim, memcpy(sim_allocate(size), packet, size));
    }
    cross_switch(sim, packet);
}

static void queue(struct link *link, struct path *path, size_t len, struct sge payload)
{
    struct sim_nic *nic = sim_nic_of(link);
    struct sim_path *own = sim_path_of(path);
    SIM_REQUIRE(nic->node->sim, link->packet && !path->full && len + payload.len <= path->mtu &&
                                    own->nic == nic && own->peer && path->owner);
    struct sim_packet *packet = sim_allocate(sizeof(*packet) + len + payload.len + LINK_SLACK);
    packet->from = nic->node;
    packet->to = own->peer->nic;
    packet->path = own;
    packet->payload = payload;
    packet->posted = link->posted;
    packet->len = len + payload.len;
    memcpy(packet->data, link->packet, len);
    list_append(&nic->queued, &packet->link);
    path->full = link->reliable && ++own->unacked == PATH_QUEUE;
    if (++nic->unsent == SEND_QUEUE)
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
    struct sim_nic *nic = sim_nic_of(link);
    struct sim *sim = nic->node->sim;
    list_for_each (queued, &nic->queued) {
        struct sim_packet *packet = container_of(queued, struct sim_packet, link);
        nic->free_at = MAX(nic->free_at, sim->now) + time_on_wire(nic, packet->len);
        sim_after(sim, nic->free_at - sim->now, depart, packet);
    }
    list_splice(&nic->sending, &nic->queued);
}

void sim_break_path(struct path *path)
{
    struct sim_path *own = sim_path_of(path);
    if (own->is_gone)
        return;
    own->is_gone = true;
    list_append(&own->nic->broken, &own->broken);
    sim_wake(own->nic->node);
}

static int poll_link(struct link *link)
{
    struct sim_nic *nic = sim_nic_of(link);
    struct sim_node *node = nic->node;
    const struct link_upcalls *upcalls =
        node->sim->network.sealed ? &engine_sealed_upcalls : &engine_upcalls;
    int work = 0;
    link->completed = nic->departed;
    if (nic->unsent < SEND_QUEUE)
        link->packet = nic->packet;
    list_for_each (arrived, &nic->arrived) {
        struct sim_packet *packet = container_of(arrived, struct sim_packet, link);
        list_unlink(arrived);
        node->arrivals--;
        upcalls->packet(&node->engine, packet->data, packet->len, packet->marked);
        free(packet);
        if (++work == LINK_BATCH)
            break;
    }
    list_for_each (broken, &nic->broken) {
        struct path *path = &container_of(broken, struct sim_path, broken)->path;
        list_remove(broken);
        path->failed = true;
        upcalls->path_failed(path->owner, fail(-EIO, "the simulation broke the path"));
        work++;
    }
    return work + sim_bulk_qps_poll(nic);
}

static bool find_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    (void)base, (void)len;
    *key = (uint32_t)(sim_nic_of(link) - sim_nic_of(link)->node->nics);
    return sim_nic_of(link)->node->sim->network.registered;
}

static unsigned distance(struct link *link, const void *address)
{
    (void)address;
    return sim_nic_of(link)->distance;
}

/* An address is an index of sim->paths. */
static int path_open(struct link *link, const struct path_options *options, struct path **path,
                     struct link_address *local)
{
    struct sim *sim = sim_nic_of(link)->node->sim;
    struct sim_path *made = sim_allocate(sizeof(*made));
    (void)options;
    *made = (struct sim_path){.path.mtu = sim->network.mtu, .nic = sim_nic_of(link)};
    list_init(&made->held);
    list_init(&made->broken);
    if (sim->path_count == sim->path_room) {
        sim->path_room = 2 * sim->path_room + 16;
        void *paths = realloc(sim->paths, sim->path_room * sizeof(struct sim_path *));
        SIM_REQUIRE(sim, paths);
        sim->paths = paths;
    }
    *local = (struct link_address){0};
    memcpy(local, &sim->path_count, sizeof(sim->path_count));
    sim->paths[sim->path_count++] = made;
    *path = &made->path;
    return 0;
}

static int path_connect(struct link *link, struct path *path, const struct link_address *remote)
{
    const struct sim *sim = sim_nic_of(link)->node->sim;
    size_t index;
    memcpy(&index, remote, sizeof(index));
    if (index >= sim->path_count)
        return fail(-EPROTO, "there is no such path");
    sim_path_of(path)->peer = sim->paths[index];
    return 0;
}

static void path_close(struct link *link, struct path *path)
{
    (void)link;
    sim_path_of(path)->is_gone = true;
    list_remove(&sim_path_of(path)->broken);
}

/* Kept for later simulations: under ASan, mapping them anew takes longer than a short one. */
static struct list spare_bounces = {&spare_bounces, &spare_bounces};

static struct sge take_bounces(uint32_t key)
{
    struct sge bounces = {spare_bounces.next, BOUNCES * BULK_QP_BOUNCE_SIZE, key};
    if (list_empty(&spare_bounces))
        bounces.base = sim_allocate(bounces.len);
    else
        list_unlink(spare_bounces.next);
    return bounces;
}

void network_detach(struct sim_nic *nic)
{
    if (nic->link.bounce.base)
        list_append(&spare_bounces, nic->link.bounce.base);
}

void network_attach(struct sim_node *node, struct sim_nic *nic)
{
    static const struct link_ops ops = {
        .poll = poll_link,
        .send = send_packet,
        .send_from = send_from,
        .flush = flush,
        .find_key = find_key,
        .distance = distance,
        .path_open = path_open,
        .path_connect = path_connect,
        .path_close = path_close,
        .bulk_qp_open = sim_bulk_qp_open,
        .bulk_qp_connect = sim_bulk_qp_connect,
        .bulk_qp_post = sim_bulk_qp_post,
        .bulk_qp_close = sim_bulk_qp_close,
    };
    const struct sim_network *network = &node->sim->network;
    nic->node = node;
    nic->speed = 1;
    nic->link = (struct link){
        .ops = &ops,
        .packet = nic->packet,
        .transport = network->reliable ? VERVE_TRANSPORT_RC : VERVE_TRANSPORT_UD,
        .reliable = network->reliable,
        .replaceable = true,
        .bulk_qp_sges = network->sges,
    };
    if (network->sealed)
        link_seal(&nic->link, &nic->sealed_ops);
    if (network->reliable || network->borrows)
        nic->link.bounce = take_bounces((uint32_t)(nic - node->nics));
    list_init(&nic->queued);
    list_init(&nic->sending);
    list_init(&nic->arrived);
    list_init(&nic->bulk_qps);
    list_init(&nic->broken);
}

static bool nic_holds(const struct sim_nic *nic, const void *memory, size_t len)
{
    const struct list *lists[] = {&nic->queued, &nic->sending};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_for_each (posted, lists[i])
            if (sim_overlaps(&container_of(posted, struct sim_packet, link)->payload, memory, len))
                return true;
    return sim_bulk_qps_hold(nic, memory, len);
}

bool network_holds(const struct sim_node *node, const void *memory, size_t len)
{
    for (unsigned i = 0; i < node->nic_count; i++)
        if (nic_holds(&node->nics[i], memory, len))
            return true;
    return false;
}
