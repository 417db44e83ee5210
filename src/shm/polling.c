/* Which rings the loop polls, and how it hears of the others. */
#include "shm/shm.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* So many rings cost a poll less than any look at their sockets would. */
#define ALWAYS_POLLED 8

#define SWEEP_PERIOD MILLISECOND
#define CHECK_PERIOD (20 * MICROSECOND) /* while any is dozing */
#define EVENTS_MAX   64

const _Atomic uint64_t shm_broken_header = UINT64_MAX;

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

/* Returns whether the socket is still worth watching. Reading a message would drop its descriptors
 * on this thread, so one that has any is left to the closer. */
static bool read_socket(struct shm_path *path)
{
    char byte;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
    ssize_t len = recvmsg(path->socket, &message, MSG_PEEK);
    if (len < 0)
        return errno == EAGAIN;
    if (message.msg_flags & MSG_CTRUNC) {
        path->next = &shm_broken_header;
        return false;
    }
    return len && recv(path->socket, &byte, 1, 0) > 0;
}

/* Returns how many had rung. */
static int read_sockets(struct shm_link *shm)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(shm->link.fd, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        struct shm_path *path = events[i].data.ptr;
        if (!read_socket(path))
            epoll_ctl(shm->link.fd, EPOLL_CTL_DEL, path->socket, NULL);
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
    int rung = shm->dozing_count ? read_sockets(shm) : 0;
    shm->check_at = shm->polled_count > ALWAYS_POLLED ? shm->sweep_at : NEVER;
    if (shm->dozing_count)
        shm->check_at = now + CHECK_PERIOD;
    return rung;
}

void shm_arm(struct link *link)
{
    struct shm_link *shm = shm_link_of(link);
    read_sockets(shm);
    list_for_each (node, &shm->polled)
        ask_to_be_woken(container_of(node, struct shm_path, turn));
    shm_fence();
}
