/* Simulated bulk queue pairs. Their chunks take time, but do not pass the switch. */
#include "base/error.h"
#include "sim/sim.h"

#include <errno.h>

/* As a NIC retries. */
#define RETRY_TIME (67 * MILLISECOND)
#define RETRIES    7

#define CLOSING_TIME (200 * MICROSECOND) /* at most */

struct posted_chunk {
    struct sge sges[BULK_QP_SGES];
    int count;
    size_t len;
};

struct sim_bulk_qp {
    struct bulk_qp bulk_qp;
    struct sim_nic *nic, *peer;
    struct list among; /* in nic->bulk_qps, until it is destroyed and its owner has been told */
    uint64_t id, peer_id;
    bool sending, failed, failure_told, closing, destroyed;
    uint32_t events;  /* that name it */
    uint32_t retries; /* of chunk `moved`, and so of all up to `tried` */
    uint32_t posted, tried, moved, reported;
    struct posted_chunk chunks[BULK_QP_DEPTH];
};

static struct sim_bulk_qp *bulk_qp_of(struct bulk_qp *bulk_qp)
{
    return container_of(bulk_qp, struct sim_bulk_qp, bulk_qp);
}

static struct sim_bulk_qp *find_on(const struct sim_nic *nic, uint64_t id)
{
    list_for_each (node, &nic->bulk_qps) {
        struct sim_bulk_qp *bulk_qp = container_of(node, struct sim_bulk_qp, among);
        if (bulk_qp->id == id && !bulk_qp->destroyed)
            return bulk_qp;
    }
    return NULL;
}

int sim_bulk_qp_open(struct link *link, const struct path_options *options, bool sending,
                     struct bulk_qp **bulk_qp, struct link_address *local)
{
    struct sim_nic *nic = sim_nic_of(link);
    struct sim *sim = nic->node->sim;
    (void)options;
    if (sim_chance(sim, sim->network.bulk_qp_failure))
        return fail(-ENOSPC, "no queue pair");
    struct sim_bulk_qp *made = malloc(sizeof(*made));
    SIM_REQUIRE(sim, made);
    memset(made, 0, offsetof(struct sim_bulk_qp, chunks));
    made->nic = nic;
    made->id = ++sim->next_bulk_qp;
    made->sending = sending;
    list_append(&nic->bulk_qps, &made->among);
    sim->bulk_qps++;
    sim->most_bulk_qps = MAX(sim->most_bulk_qps, sim->bulk_qps);
    memcpy(local->bytes, &made->id, sizeof(made->id));
    *bulk_qp = &made->bulk_qp;
    return 0;
}

int sim_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                        const struct link_address *remote)
{
    struct sim_bulk_qp *own = bulk_qp_of(bulk_qp);
    memcpy(&own->peer_id, remote->bytes, sizeof(own->peer_id));
    list_for_each (among, &sim_nic_of(link)->node->sim->nodes) {
        struct sim_node *node = container_of(among, struct sim_node, among);
        for (unsigned i = 0; i < node->nic_count; i++)
            own->peer = find_on(&node->nics[i], own->peer_id) ? &node->nics[i] : own->peer;
    }
    return 0;
}

static void copy_chunk(const struct posted_chunk *from, struct posted_chunk *to)
{
    const struct sge *source = from->sges;
    const struct sge *target = to->sges;
    for (size_t left = from->len, read = 0, written = 0, len; left; left -= len) {
        len = MIN(source->len - read, target->len - written);
        if ((char *)target->base + written != (char *)source->base + read)
            memcpy((char *)target->base + written, (char *)source->base + read, len);
        read = read + len == source->len ? (source++, 0) : read + len;
        written = written + len == target->len ? (target++, 0) : written + len;
    }
    to->len = from->len;
}

/* A sealed chunk is one SGE. */
static void forge_chunk(struct sim *sim, struct posted_chunk *chunk)
{
    if (sim_chance(sim, 0.5))
        ((uint8_t *)chunk->sges[0].base)[sim_below(sim, chunk->len)] ^= 1;
    else
        chunk->len = sim_chance(sim, 0.5) ? 0 : sim_below(sim, chunk->len);
}

static void free_if_unused(struct sim_bulk_qp *bulk_qp)
{
    if (!bulk_qp->events && !list_linked(&bulk_qp->among))
        free(bulk_qp);
}

static void schedule(struct sim_bulk_qp *bulk_qp, int64_t delay, void (*happen)(void *arg))
{
    bulk_qp->events++;
    sim_after(bulk_qp->nic->node->sim, delay, happen, bulk_qp);
}

static void move_one(struct sim_bulk_qp *sender)
{
    struct sim *sim = sender->nic->node->sim;
    struct sim_bulk_qp *receiver = sender->peer ? find_on(sender->peer, sender->peer_id) : NULL;
    const struct posted_chunk *chunk = &sender->chunks[sender->moved % BULK_QP_DEPTH];
    sim_wake(sender->nic->node);
    /* Only a fuzzed address or grant can find no receive, or too small a one. */
    sender->failed = !receiver || receiver->sending || receiver->moved == receiver->posted ||
                     receiver->chunks[receiver->moved % BULK_QP_DEPTH].len < chunk->len ||
                     sim_chance(sim, sim->network.bulk_qp_failure);
    if (sender->failed)
        return;
    struct posted_chunk *landing = &receiver->chunks[receiver->moved++ % BULK_QP_DEPTH];
    copy_chunk(chunk, landing);
    if (sim->network.sealed && chunk->len && sim_chance(sim, sim->network.tampering))
        forge_chunk(sim, landing);
    sender->moved++;
    sender->nic->carried += chunk->len;
    receiver->nic->carried += chunk->len;
    sim_wake(receiver->nic->node);
}

/* Returns whether all that has been sent has now arrived, or never will. */
static bool try_to_move(struct sim_bulk_qp *sender)
{
    bool is_cut = sender->nic->node->sim->network.chunks_stall || sim_is_cut(sender->nic) ||
                  (sender->peer && sim_is_cut(sender->peer));
    while (!sender->destroyed && !sender->failed && sender->moved != sender->tried) {
        if (is_cut)
            return false;
        move_one(sender);
    }
    return true;
}

static void retry(void *arg)
{
    struct sim_bulk_qp *sender = arg;
    sender->events--;
    if (try_to_move(sender)) {
        sender->retries = 0;
    } else if (sender->retries++ < RETRIES) {
        schedule(sender, RETRY_TIME, retry);
    } else {
        sender->failed = true;
        sim_wake(sender->nic->node);
    }
    free_if_unused(sender);
}

static void arrive(void *arg)
{
    struct sim_bulk_qp *sender = arg;
    sender->events--;
    sender->tried++;
    if (!try_to_move(sender) && !sender->retries) {
        sender->retries = 1;
        schedule(sender, RETRY_TIME, retry);
    }
    free_if_unused(sender);
}

/* Returns when `len` bytes that are ready to pass at `start` have done so. */
static int64_t pass(struct sim_nic *nic, bool sending, int64_t start, size_t len)
{
    double gbps = nic->node->sim->network.gbps * nic->speed;
    int64_t *free_at = &nic->chunks_free_at[sending];
    return *free_at = MAX(*free_at, start) + (int64_t)(8.0 * (double)len / gbps);
}

void sim_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges, int count)
{
    struct sim_bulk_qp *own = bulk_qp_of(bulk_qp);
    struct sim *sim = own->nic->node->sim;
    SIM_REQUIRE(sim, own->posted - own->reported < BULK_QP_DEPTH && !own->closing &&
                         (uint32_t)count <= link->bulk_qp_sges);
    struct posted_chunk *chunk = &own->chunks[own->posted++ % BULK_QP_DEPTH];
    chunk->count = count;
    chunk->len = 0;
    for (int i = 0; i < count; i++) {
        SIM_REQUIRE(sim, sges[i].key == own->nic - own->nic->node->nics);
        chunk->sges[i] = sges[i];
        chunk->len += sges[i].len;
    }
    if (!own->sending)
        return;
    int64_t start = MAX(own->nic->chunks_free_at[true], sim->now);
    int64_t sent_at = pass(own->nic, true, start, chunk->len);
    int64_t landed_at = own->peer ? pass(own->peer, false, start, chunk->len) : 0;
    schedule(own, MAX(sent_at, landed_at) + sim->network.round_trip / 2 - sim->now, arrive);
}

static void destroy(void *arg)
{
    struct sim_bulk_qp *bulk_qp = arg;
    bulk_qp->events--;
    bulk_qp->destroyed = true;
    sim_wake(bulk_qp->nic->node);
}

static void forget(struct sim_bulk_qp *bulk_qp)
{
    bulk_qp->nic->node->sim->bulk_qps--;
    bulk_qp->destroyed = true;
    list_remove(&bulk_qp->among);
    free_if_unused(bulk_qp);
}

/* Chunks go on landing until it is destroyed. */
bool sim_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp)
{
    struct sim_bulk_qp *own = bulk_qp_of(bulk_qp);
    bool is_idle = own->posted == own->reported;
    own->closing = true;
    if (is_idle)
        forget(own);
    else
        schedule(own, (int64_t)sim_below(sim_nic_of(link)->node->sim, CLOSING_TIME), destroy);
    return is_idle;
}

int sim_bulk_qps_poll(struct sim_nic *nic)
{
    int work = 0;
    list_for_each (open, &nic->bulk_qps) {
        struct sim_bulk_qp *bulk_qp = container_of(open, struct sim_bulk_qp, among);
        void *owner = bulk_qp->bulk_qp.owner;
        for (; !bulk_qp->closing && bulk_qp->reported != bulk_qp->moved; work++)
            engine_upcalls.chunk_done(owner,
                                      bulk_qp->chunks[bulk_qp->reported++ % BULK_QP_DEPTH].len);
        if (!bulk_qp->closing && bulk_qp->failed && !bulk_qp->failure_told) {
            bulk_qp->failure_told = true;
            engine_upcalls.bulk_qp_failed(owner, -EIO);
            work++;
        }
        if (bulk_qp->destroyed) {
            forget(bulk_qp);
            engine_upcalls.bulk_qp_closed(owner);
            work++;
        }
    }
    return work;
}

bool sim_bulk_qps_hold(const struct sim_nic *nic, const void *memory, size_t len)
{
    list_for_each (open, &nic->bulk_qps) {
        const struct sim_bulk_qp *bulk_qp = container_of(open, struct sim_bulk_qp, among);
        for (uint32_t i = bulk_qp->moved; i != bulk_qp->posted && !bulk_qp->destroyed; i++)
            for (int j = 0; j < bulk_qp->chunks[i % BULK_QP_DEPTH].count; j++)
                if (sim_overlaps(&bulk_qp->chunks[i % BULK_QP_DEPTH].sges[j], memory, len))
                    return true;
    }
    return false;
}
