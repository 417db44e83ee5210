/* Which rings the loop polls, and how it hears of the others. */
#include "shm/shm.h"

#include <sys/epoll.h>

/* So many rings cost a poll less than any look at their sockets would. */
#define ALWAYS_POLLED 8

#define SWEEP_PERIOD MILLISECOND
#define CHECK_PERIOD (20 * MICROSECOND) /* while any is dozing */
#define EVENTS_MAX   64

static void ask_to_be_woken(struct shm_path *path)
{
    _Atomic uint64_t *sleeps = &path->out.region->sleeps;
    atomic_store_explicit(sleeps, atomic_load_explicit(sleeps, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

void shm_start_polling(struct shm_link *shm, struct shm_path *path)
{
    shm->dozing_count -= path->dozing;
    path->dozing = false;
    path->busy = true;
    list_append(&shm->polled, &path->turn);
    if (++shm->polled_count > ALWAYS_POLLED)
        shm->check_at = MIN(shm->check_at, shm->sweep_at);
}

void shm_stop_polling(struct shm_link *shm, struct shm_path *path)
{
    shm->dozing_count -= path->dozing;
    shm->polled_count -= list_linked(&path->turn);
    path->dozing = false;
    list_remove(&path->turn);
}

/* A false count makes us overwrite only what the peer has yet to read. */
NOINLINE bool shm_has_room(struct shm_path *path)
{
    uint64_t consumed = atomic_load_explicit(&path->in.region->consumed, memory_order_acquire);
    path->full_at = MIN(consumed, path->produced) + path->out.ring_size - RECORD_MAX - CLEAR_AHEAD;
    return path->produced < path->full_at;
}

static void doze(struct shm_link *shm, struct shm_path *path)
{
    ask_to_be_woken(path);
    shm_fence();
    if (atomic_load_explicit(path->next, memory_order_relaxed) ||
        (path->path.full && shm_has_room(path)))
        return;
    shm_stop_polling(shm, path);
    path->dozing = true;
    shm->dozing_count++;
}

static void sweep(struct shm_link *shm)
{
    list_for_each (node, &shm->polled) {
        struct shm_path *path = container_of(node, struct shm_path, turn);
        if (!path->busy && !path->touched && shm->polled_count > ALWAYS_POLLED)
            doze(shm, path);
        path->busy = false;
    }
}

/* Returns how many had rung. */
static int hear_doorbells(struct shm_link *shm)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(shm->link.fd, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        struct shm_path *path = events[i].data.ptr;
        if (path->dozing)
            shm_start_polling(shm, path);
    }
    return MAX(count, 0);
}

NOINLINE int shm_check(struct shm_link *shm, int64_t now)
{
    if (now >= shm->sweep_at) {
        shm->sweep_at = now + SWEEP_PERIOD;
        sweep(shm);
    }
    int rung = shm->dozing_count ? hear_doorbells(shm) : 0;
    shm->check_at = shm->polled_count > ALWAYS_POLLED ? shm->sweep_at : NEVER;
    if (shm->dozing_count)
        shm->check_at = now + CHECK_PERIOD;
    return rung;
}

void shm_arm(struct link *link)
{
    struct shm_link *shm = shm_link_of(link);
    hear_doorbells(shm);
    list_for_each (node, &shm->polled)
        ask_to_be_woken(container_of(node, struct shm_path, turn));
    shm_fence();
}
