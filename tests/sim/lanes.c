/* Simulated bulk queue pairs. Their chunks take time, but do not pass the switch. */
#include "base/error.h"
#include "sim/sim.h"

#include <errno.h>

struct posted_chunk {
    struct piece pieces[LANE_PIECES];
    int count;
    size_t len;
};

struct sim_lane {
    struct lane lane;
    struct sim_node *node, *peer;
    struct list among; /* in node->lanes while open */
    uint64_t id, peer_id;
    bool sending, moving, failed, failure_told;
    struct posted_chunk chunks[LANE_DEPTH];
    uint32_t posted, moved, reported;
};

static struct sim_lane *lane_of(struct lane *lane)
{
    return container_of(lane, struct sim_lane, lane);
}

static struct sim_lane *other_end(const struct sim_lane *lane)
{
    list_for_each (node, &lane->peer->lanes)
        if (container_of(node, struct sim_lane, among)->id == lane->peer_id)
            return container_of(node, struct sim_lane, among);
    return NULL;
}

int sim_lane_open(struct link *link, struct path *path, bool sending, struct lane **lane,
                  struct link_address *local)
{
    struct sim_node *node = sim_node_of(link);
    if (sim_chance(node->sim, node->sim->network.lane_failure))
        return fail(-ENOSPC, "no queue pair");
    struct sim_lane *made = sim_allocate(sizeof(*made));
    made->node = node;
    made->peer = container_of(path, struct sim_path, path)->to;
    made->id = ++node->sim->next_lane;
    made->sending = sending;
    list_append(&node->lanes, &made->among);
    memcpy(local->bytes, &made->id, sizeof(made->id));
    *lane = &made->lane;
    return 0;
}

int sim_lane_connect(struct link *link, struct lane *lane, const struct link_address *remote)
{
    (void)link;
    memcpy(&lane_of(lane)->peer_id, remote->bytes, sizeof(uint64_t));
    return 0;
}

static void copy_chunk(const struct posted_chunk *from, struct posted_chunk *to)
{
    char *bytes = sim_allocate(from->len);
    size_t at = 0;
    for (int i = 0; i < from->count; at += from->pieces[i++].len)
        memcpy(bytes + at, from->pieces[i].base, from->pieces[i].len);
    at = 0;
    for (int i = 0; at < from->len; at += to->pieces[i++].len)
        memcpy(to->pieces[i].base, bytes + at, MIN(to->pieces[i].len, from->len - at));
    to->len = from->len;
    free(bytes);
}

static void move(void *arg);

static void move_soon(struct sim_lane *lane)
{
    struct sim *sim = lane->node->sim;
    if (lane->moving || lane->failed || lane->moved == lane->posted)
        return;
    lane->moving = true;
    double bits = 8.0 * (double)lane->chunks[lane->moved % LANE_DEPTH].len;
    sim_after(sim, sim->network.round_trip + (int64_t)(bits / sim->network.gbps), move, lane);
}

static void move(void *arg)
{
    struct sim_lane *sender = arg;
    struct sim *sim = sender->node->sim;
    sender->moving = false;
    if (!list_linked(&sender->among)) {
        free(sender);
        return;
    }
    struct sim_lane *receiver = other_end(sender);
    const struct posted_chunk *chunk = &sender->chunks[sender->moved % LANE_DEPTH];
    sim_wake(sender->node);
    /* Only a fuzzed grant can find no receive, or too small a one. */
    sender->failed = !receiver || receiver->moved == receiver->posted ||
                     receiver->chunks[receiver->moved % LANE_DEPTH].len < chunk->len ||
                     sim_chance(sim, sim->network.lane_failure);
    if (sender->failed)
        return;
    copy_chunk(chunk, &receiver->chunks[receiver->moved++ % LANE_DEPTH]);
    sender->moved++;
    sim_wake(receiver->node);
    move_soon(sender);
}

void sim_lane_post(struct link *link, struct lane *lane, const struct piece *pieces, int count)
{
    struct sim_lane *own = lane_of(lane);
    SIM_REQUIRE(sim_node_of(link)->sim, own->posted - own->reported < LANE_DEPTH);
    struct posted_chunk *chunk = &own->chunks[own->posted++ % LANE_DEPTH];
    *chunk = (struct posted_chunk){.count = count};
    for (int i = 0; i < count; i++) {
        chunk->pieces[i] = pieces[i];
        chunk->len += pieces[i].len;
    }
    if (own->sending)
        move_soon(own);
}

void sim_lane_close(struct link *link, struct lane *lane)
{
    (void)link;
    list_remove(&lane_of(lane)->among);
    if (!lane_of(lane)->moving)
        free(lane_of(lane));
}

int sim_lanes_poll(struct sim_node *node)
{
    int work = 0;
    list_for_each (open, &node->lanes) {
        struct sim_lane *lane = container_of(open, struct sim_lane, among);
        for (; lane->reported != lane->moved; work++)
            engine_upcalls.chunk_done(lane->lane.owner,
                                      lane->chunks[lane->reported++ % LANE_DEPTH].len);
        if (lane->failed && !lane->failure_told) {
            lane->failure_told = true;
            engine_upcalls.lane_failed(lane->lane.owner, -EIO);
            work++;
        }
    }
    return work;
}

bool sim_lanes_hold(const struct sim_node *node, const void *memory, size_t len)
{
    list_for_each (open, &node->lanes) {
        const struct sim_lane *lane = container_of(open, struct sim_lane, among);
        for (uint32_t i = lane->moved; i != lane->posted; i++)
            for (int j = 0; j < lane->chunks[i % LANE_DEPTH].count; j++)
                if (sim_overlaps(&lane->chunks[i % LANE_DEPTH].pieces[j], memory, len))
                    return true;
    }
    return false;
}
