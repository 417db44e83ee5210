#include "transport/bulk/borrowing.h"

/* Making a queue pair takes about as long as copying this much, if that comes within the period. */
#define WORTH_BORROWING  MIB
#define BORROWING_PERIOD (100 * MILLISECOND)

/* How long an idle end keeps its place: while others wait, and while none does. */
#define CONTESTED_IDLE (10 * MILLISECOND)
#define LONGEST_IDLE   (10 * SECOND)

/* While others wait, a busy end keeps it for a turn; one that has moved no chunk, for longer. */
#define TURN         (50 * MILLISECOND)
#define STALLED_TURN (250 * MILLISECOND)

#define REVIEW_PERIOD (2 * MILLISECOND)

bool borrowing_pays(struct bulk_qps *bulk_qps, uint32_t len, int64_t now)
{
    if (now - bulk_qps->copied_since > BORROWING_PERIOD) {
        bulk_qps->copied_since = now;
        bulk_qps->copied = 0;
    }
    bulk_qps->copied += len;
    return bulk_qps->copied >= WORTH_BORROWING;
}

struct bulk_qp_end *borrowing_admit(struct bulk_qp_pool *pool, uint32_t places)
{
    if (pool->count >= places || list_empty(&pool->waiting))
        return NULL;
    struct bulk_qp_end *end = end_at(pool->waiting.next);
    list_unlink(&end->node);
    list_append(&pool->holders, &end->node);
    pool->count++;
    end->is_borrowed = true;
    return end;
}

static bool is_idle_for(const struct bulk_qp_end *end, int64_t span, int64_t now)
{
    return end->state == BULK_QP_READY && !chunks_posted(end) &&
           now - MAX(end->moved_at, end->since) >= span;
}

static bool has_had_its_turn(const struct bulk_qp_end *end, int64_t now)
{
    return now - end->since >= (end->oldest ? TURN : STALLED_TURN);
}

/* Those that wait since `by` or longer, beyond the places that are about to be free. */
static int count_waiting(const struct bulk_qp_pool *pool, int64_t by)
{
    uint32_t count = 0;
    for (struct list *node = pool->waiting.next;
         node != &pool->waiting && count < pool->count && end_at(node)->since <= by;
         node = node->next)
        count++;
    return (int)count - (int)pool->leaving;
}

int64_t borrowing_reclaim(struct bulk_qp_pool *pool, int64_t now)
{
    int wanted = count_waiting(pool, now);
    list_for_each (node, &pool->holders) {
        struct bulk_qp_end *end = end_at(node);
        int64_t contested = end->oldest ? CONTESTED_IDLE : TURN;
        if (is_idle_for(end, wanted > 0 ? contested : LONGEST_IDLE, now)) {
            bulk_qp_retire(end, RETIRE_UNWANTED);
            wanted--;
        }
    }
    wanted = count_waiting(pool, now - 2 * CONTESTED_IDLE);
    list_for_each (node, &pool->holders) {
        if (wanted > 0 && has_had_its_turn(end_at(node), now)) {
            bulk_qp_retire(end_at(node), end_at(node)->oldest ? RETIRE_UNWANTED : RETIRE_FAILED);
            wanted--;
        }
    }
    if (!list_empty(&pool->waiting))
        return now + REVIEW_PERIOD;
    return list_empty(&pool->holders) ? NEVER : now + LONGEST_IDLE / 2;
}

void borrowing_end(struct bulk_qp_end *end)
{
    struct bulk_qp_pool *pool = &end->context->pools[end->sending];
    pool->count -= end->is_borrowed;
    pool->leaving -= end->is_borrowed;
    if (!list_empty(&pool->waiting))
        bulk_context_wake_by(end->context, 0);
}
