/* Simulated bulk queue pairs. Their chunks take time, but do not pass the switch. */
#include "base/error.h"
#include "sim/sim.h"

#include <errno.h>

struct posted_chunk {
    struct sge sges[BULK_QP_SGES];
    int count;
    size_t len;
};

struct sim_bulk_qp {
    struct bulk_qp bulk_qp;
    struct sim_node *node, *peer;
    struct list among; /* in node->bulk QPs while open */
    uint64_t id, peer_id;
    bool sending, moving, failed, failure_told;
    struct posted_chunk chunks[BULK_QP_DEPTH];
    uint32_t posted, moved, reported;
};

static struct sim_bulk_qp *bulk_qp_of(struct bulk_qp *bulk_qp)
{
    return container_of(bulk_qp, struct sim_bulk_qp, bulk_qp);
}

static struct sim_bulk_qp *other_end(const struct sim_bulk_qp *bulk_qp)
{
    list_for_each (node, &bulk_qp->peer->bulk_qps)
        if (container_of(node, struct sim_bulk_qp, among)->id == bulk_qp->peer_id)
            return container_of(node, struct sim_bulk_qp, among);
    return NULL;
}

int sim_bulk_qp_open(struct link *link, struct path *path, bool sending, struct bulk_qp **bulk_qp,
                     struct link_address *local)
{
    struct sim_node *node = sim_node_of(link);
    if (sim_chance(node->sim, node->sim->network.bulk_qp_failure))
        return fail(-ENOSPC, "no queue pair");
    struct sim_bulk_qp *made = sim_allocate(sizeof(*made));
    made->node = node;
    made->peer = container_of(path, struct sim_path, path)->to;
    made->id = ++node->sim->next_bulk_qp;
    made->sending = sending;
    list_append(&node->bulk_qps, &made->among);
    memcpy(local->bytes, &made->id, sizeof(made->id));
    *bulk_qp = &made->bulk_qp;
    return 0;
}

int sim_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                        const struct link_address *remote)
{
    (void)link;
    memcpy(&bulk_qp_of(bulk_qp)->peer_id, remote->bytes, sizeof(uint64_t));
    return 0;
}

static void copy_chunk(const struct posted_chunk *from, struct posted_chunk *to)
{
    char *bytes = sim_allocate(from->len);
    size_t at = 0;
    for (int i = 0; i < from->count; at += from->sges[i++].len)
        memcpy(bytes + at, from->sges[i].base, from->sges[i].len);
    at = 0;
    for (int i = 0; at < from->len; at += to->sges[i++].len)
        memcpy(to->sges[i].base, bytes + at, MIN(to->sges[i].len, from->len - at));
    to->len = from->len;
    free(bytes);
}

/* A sealed chunk is one SGE, and never empty. */
static void forge_chunk(struct sim *sim, struct posted_chunk *chunk)
{
    if (sim_chance(sim, 0.5))
        ((uint8_t *)chunk->sges[0].base)[sim_below(sim, chunk->len)] ^= 1;
    else
        chunk->len = sim_chance(sim, 0.5) ? 0 : sim_below(sim, chunk->len);
}

static void move(void *arg);

static void move_soon(struct sim_bulk_qp *bulk_qp)
{
    struct sim *sim = bulk_qp->node->sim;
    if (bulk_qp->moving || bulk_qp->failed || bulk_qp->moved == bulk_qp->posted ||
        sim->network.chunks_stall)
        return;
    bulk_qp->moving = true;
    double bits = 8.0 * (double)bulk_qp->chunks[bulk_qp->moved % BULK_QP_DEPTH].len;
    sim_after(sim, sim->network.round_trip + (int64_t)(bits / sim->network.gbps), move, bulk_qp);
}

static void move(void *arg)
{
    struct sim_bulk_qp *sender = arg;
    struct sim *sim = sender->node->sim;
    sender->moving = false;
    if (!list_linked(&sender->among)) {
        free(sender);
        return;
    }
    struct sim_bulk_qp *receiver = other_end(sender);
    const struct posted_chunk *chunk = &sender->chunks[sender->moved % BULK_QP_DEPTH];
    sim_wake(sender->node);
    /* Only a fuzzed grant can find no receive, or too small a one. */
    sender->failed = !receiver || receiver->moved == receiver->posted ||
                     receiver->chunks[receiver->moved % BULK_QP_DEPTH].len < chunk->len ||
                     sim_chance(sim, sim->network.bulk_qp_failure);
    if (sender->failed)
        return;
    struct posted_chunk *landing = &receiver->chunks[receiver->moved++ % BULK_QP_DEPTH];
    copy_chunk(chunk, landing);
    if (sim->network.sealed && sim_chance(sim, sim->network.tampering))
        forge_chunk(sim, landing);
    sender->moved++;
    sim_wake(receiver->node);
    move_soon(sender);
}

void sim_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges, int count)
{
    struct sim_bulk_qp *own = bulk_qp_of(bulk_qp);
    SIM_REQUIRE(sim_node_of(link)->sim, own->posted - own->reported < BULK_QP_DEPTH);
    struct posted_chunk *chunk = &own->chunks[own->posted++ % BULK_QP_DEPTH];
    *chunk = (struct posted_chunk){.count = count};
    for (int i = 0; i < count; i++) {
        chunk->sges[i] = sges[i];
        chunk->len += sges[i].len;
    }
    if (own->sending)
        move_soon(own);
}

void sim_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp)
{
    (void)link;
    list_remove(&bulk_qp_of(bulk_qp)->among);
    if (!bulk_qp_of(bulk_qp)->moving)
        free(bulk_qp_of(bulk_qp));
}

int sim_bulk_qps_poll(struct sim_node *node)
{
    int work = 0;
    list_for_each (open, &node->bulk_qps) {
        struct sim_bulk_qp *bulk_qp = container_of(open, struct sim_bulk_qp, among);
        for (; bulk_qp->reported != bulk_qp->moved; work++)
            engine_upcalls.chunk_done(bulk_qp->bulk_qp.owner,
                                      bulk_qp->chunks[bulk_qp->reported++ % BULK_QP_DEPTH].len);
        if (bulk_qp->failed && !bulk_qp->failure_told) {
            bulk_qp->failure_told = true;
            engine_upcalls.bulk_qp_failed(bulk_qp->bulk_qp.owner, -EIO);
            work++;
        }
    }
    return work;
}

bool sim_bulk_qps_hold(const struct sim_node *node, const void *memory, size_t len)
{
    list_for_each (open, &node->bulk_qps) {
        const struct sim_bulk_qp *bulk_qp = container_of(open, struct sim_bulk_qp, among);
        for (uint32_t i = bulk_qp->moved; i != bulk_qp->posted; i++)
            for (int j = 0; j < bulk_qp->chunks[i % BULK_QP_DEPTH].count; j++)
                if (sim_overlaps(&bulk_qp->chunks[i % BULK_QP_DEPTH].sges[j], memory, len))
                    return true;
    }
    return false;
}
