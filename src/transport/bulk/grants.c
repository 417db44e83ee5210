#include "transport/bulk/grants.h"

#include "base/error.h"
#include "transport/bulk/chunks.h"
#include "transport/bulk/fragments.h"
#include "transport/packet/path_keys.h"
#include "transport/rail/probes.h"

#include <errno.h>

/* Bytes granted on one NIC, which its senders share against incast; and the least for each. */
#define NIC_WINDOW   (16 * MIB)
#define LEAST_WINDOW (256 * KIB)

/* A smaller part stays on its nearest rails. */
#define STRIPE_FROM (128 * KIB)

/* Of what is left, a rail takes no more than it would finish in time at this many times less than
 * the others' rate; but enough to fill 100 Gb/s. */
#define SLOWEST_RAIL 4
#define LEAST_STRIPE (128 * KIB)
#define PARTS_AHEAD  16 /* that count as left */

/* Chunks are late after this, plus twice the time that the last one took, up to a limit. */
#define LATE_AFTER  (5 * MILLISECOND)
#define LONGEST_GAP (10 * MILLISECOND)
#define MOST_STALLS 10

static struct part *part_at(struct list *node)
{
    return container_of(node, struct part, link);
}

static int64_t late_at(const struct bulk_qp_end *end)
{
    return end->moved_at + ((LATE_AFTER + 2 * MIN(end->gap, LONGEST_GAP)) << end->stalls);
}

static void post_and_grant(struct bulk_qp_end *end, const struct sge *sges, int count)
{
    struct chunk *chunk = chunk_at(end, end->posted);
    struct grant grant = {chunk->len, end->epoch, end->posted};
    chunk->grant.code = end->rail;
    chunk->grant.len = sizeof(grant);
    chunk_post(end, sges, count);
    control_frame_send(end->bulk->path, chunk->grant, &grant);
    path_wake_by(end->bulk->path, late_at(end));
}

bool grants_fall_back(struct part *part)
{
    if (part->chunks || part_is_direct(part))
        return false;
    list_remove(&part->link);
    fragments_pull(part);
    return true;
}

/* Takes `len` bytes off the first hole, or else off what was never granted. */
static void advance(struct part *part, uint32_t len)
{
    struct hole *hole = part->holes;
    if (!hole) {
        part->granted += len;
    } else if (len < hole->len) {
        hole->offset += len;
        hole->len -= len;
    } else {
        part->holes = hole->next;
        free(hole);
    }
    list_remove(&part->link);
    if (part->holes || part->granted < part->len)
        list_append(&part->transfer->bulk->bulk_qps->wanting, &part->link);
}

/* Returns false if the part has to wait. */
static bool grant_next(struct bulk_qp_end *end, struct part *part, uint32_t largest)
{
    struct chunk *chunk = chunk_at(end, end->posted);
    struct sge sges[BULK_QP_SGES];
    int count = (int)end->link->bulk_qp_sges;
    uint32_t offset = part->holes ? part->holes->offset : part->granted;
    uint32_t wanted = MIN(part->holes ? part->holes->len : part->len - offset, part->chunk);
    wanted = MIN(wanted, largest);
    size_t direct = iov_iter_gather(&part->memory, end->link, offset, wanted, sges, &count);
    bool must_be_direct = iov_iter_is_out_of_reach(&part->memory);

    *chunk = (struct chunk){part_frame(part, FRAME_GRANT), part, (uint32_t)direct, .bounce = -1};
    if (must_be_direct && !direct) {
        bulk_qp_lacks_key(end, part);
        return false;
    }
    if (!must_be_direct && direct < MIN(wanted, BULK_QP_THRESHOLD)) {
        chunk->len = MIN(wanted, bounce_room(end));
        if (!bounce_take(end, chunk)) /* other peers may have them all, and have paused */
            return !end->bounces && grants_fall_back(part);
        sges[0] = bounce_sge(end, chunk);
        count = 1;
    }
    chunk->grant.value = part->first + offset;
    post_and_grant(end, sges, count);
    advance(part, chunk->len);
    return true;
}

/* A bit for each rail that is ready for grants. */
static unsigned open_rails(const struct bulk *bulk)
{
    unsigned open = 0;
    for (unsigned left = rails_ready(bulk->path); left; left &= left - 1) {
        const struct bulk_qp_end *end = bulk->bulk_qps->rails[__builtin_ctz(left)].ends[false];
        open |= end && end->state == BULK_QP_READY ? left & -left : 0;
    }
    return open;
}

/* Bytes that one of the `open` rails may have out. They shrink, so that all finish together. */
static uint64_t stripe_window(const struct bulk_qps *bulk_qps, unsigned open)
{
    if (!(open & (open - 1)))
        return NIC_WINDOW;
    uint64_t left = 0;
    struct list *node = bulk_qps->wanting.next;
    for (int i = 0; i < PARTS_AHEAD && node != &bulk_qps->wanting; i++, node = node->next)
        left += part_at(node)->len - part_at(node)->granted;
    return MAX(left / SLOWEST_RAIL / (unsigned)__builtin_popcount(open), LEAST_STRIPE);
}

static uint32_t window_of(const struct bulk_qp_end *end, uint64_t stripe)
{
    return (uint32_t)MIN(stripe, MAX(NIC_WINDOW / MAX(end->link->granting, 1), LEAST_WINDOW));
}

/* The emptiest end with room among those rails, or NULL. One place is kept for a probe. */
static struct bulk_qp_end *emptiest(const struct bulk_qps *bulk_qps, unsigned rails,
                                    uint64_t stripe)
{
    struct bulk_qp_end *best = NULL;
    for (; rails; rails &= rails - 1) {
        struct bulk_qp_end *end = bulk_qps->rails[__builtin_ctz(rails)].ends[false];
        if (end && chunks_posted(end) < BULK_QP_DEPTH - 1 && end->bytes < window_of(end, stripe) &&
            (!best || end->bytes < best->bytes))
            best = end;
    }
    return best;
}

static bool grant_somewhere(struct bulk_qps *bulk_qps, struct part *part, unsigned open,
                            uint64_t stripe)
{
    unsigned near = part->nearest & open ? part->nearest & open : open;
    unsigned far = part->len < STRIPE_FROM ? 0 : open & ~near;
    for (;;) {
        struct bulk_qp_end *end = emptiest(bulk_qps, near, stripe);
        end = end ? end : emptiest(bulk_qps, far, stripe);
        if (!end)
            return false;
        uint32_t largest = window_of(end, stripe) / 2 / BULK_QP_THRESHOLD * BULK_QP_THRESHOLD;
        if (grant_next(end, part, largest))
            return true;
        near &= ~(1u << end->rail);
        far &= ~(1u << end->rail);
    }
}

void grants_post(struct bulk *bulk)
{
    struct bulk_qps *bulk_qps = bulk->bulk_qps;
    unsigned open = open_rails(bulk);
    struct list waiting;
    list_init(&waiting);
    while (!list_empty(&bulk_qps->wanting)) {
        struct part *part = part_at(bulk_qps->wanting.next);
        uint64_t stripe = stripe_window(bulk_qps, open);
        if (!emptiest(bulk_qps, open, stripe))
            break;
        /* Chunks may go on arriving while the grants' acknowledgements do not. */
        if (bulk->path->control_room <= bulk->path->control_reserve / 2) {
            path_wake_by(bulk->path, bulk->path->scheduler->now + MILLISECOND);
            break;
        }
        if (!grant_somewhere(bulk_qps, part, open, stripe)) {
            list_unlink(&part->link);
            list_append(&waiting, &part->link);
        }
    }
    list_splice(&waiting, &bulk_qps->wanting);
    list_splice(&bulk_qps->wanting, &waiting);
}

/* Returns false if the chunk is forged. */
static bool take_in(struct bulk_qp_end *end, const struct chunk *chunk, size_t len)
{
    struct path_state *path = end->bulk->path;
    struct part *part = chunk->part;
    size_t overhead = path->keys ? RECORD_OVERHEAD : 0;
    bool is_moving = part->state == PART_MOVING;
    bool fits = is_moving && len == chunk->len + overhead;
    if (len < overhead ||
        (chunk->bounce >= 0 && !bounce_empty(end, chunk, fits ? part : NULL, len - overhead))) {
        path_count_drop(path, VERVE_DROPS_FORGED);
        return false;
    }
    if (fits) {
        part->moved += chunk->len;
        part->transfer->progressed = true;
        end->bulk->bulk_qps->rails[end->rail].failures = 0;
    } else if (is_moving) {
        list_remove(&part->link); /* the sender has given the call up, and will say so */
    }
    return true;
}

void grants_on_chunk(struct bulk_qp_end *end, size_t len)
{
    struct bulk *bulk = end->bulk;
    const struct chunk *chunk = chunk_at(end, end->oldest);
    struct part *part = chunk->part;
    if (part && !take_in(end, chunk, len)) {
        bulk_qp_retire(end, RETIRE_FAILED);
        return;
    }
    path_count(bulk->path, VERVE_BYTES_RECEIVED, len);
    chunk_let_go(end);
    grants_post(bulk);
    if (chunks_posted(end))
        path_wake_by(bulk->path, late_at(end));
    if (part && part->state == PART_MOVING && part->moved == part->len &&
        !path_has_failed(bulk->path))
        part_complete(part);
}

void grant_recall(const struct chunk *chunk)
{
    struct part *part = chunk->part;
    if (!part || part->state != PART_MOVING)
        return;
    struct bulk *bulk = part->transfer->bulk;
    struct hole *hole = malloc(sizeof(*hole));
    if (!hole) {
        path_fail(bulk->path, fail(-ENOMEM, "out of memory receiving from %s", bulk->path->name));
        return;
    }
    *hole = (struct hole){part->holes, chunk->grant.value - part->first, chunk->len};
    part->holes = hole;
    if (!list_linked(&part->link))
        list_append(&bulk->bulk_qps->wanting, &part->link);
    path_wake_by(bulk->path, 0);
}

/* An empty chunk behind a lost last packet has the NIC send that again at once. */
int64_t grants_check(struct bulk_qp_end *end, int64_t now)
{
    if (!chunks_posted(end) || end->stalls == MOST_STALLS)
        return NEVER;
    if (now < late_at(end))
        return late_at(end);
    while (++end->stalls < MOST_STALLS && now >= late_at(end))
        continue;
    rails_probe(end->bulk->path);
    if (chunks_posted(end) < BULK_QP_DEPTH) {
        *chunk_at(end, end->posted) =
            (struct chunk){.grant = chunk_at(end, end->oldest)->grant, .bounce = -1};
        post_and_grant(end, NULL, 0);
    }
    return late_at(end);
}
