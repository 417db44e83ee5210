/* Both ends of a path on one link, of which the client's misbehaves or is idle. */
#include "shm/shm.h"

#include <criterion/criterion.h>
#include <poll.h>

static struct link *shm;
static struct path *server, *client;
static struct path *paths[64];
static size_t path_count, delivered;

/* The sender rewrites all of its ring while the packet is being parsed. */
static void on_packet(void *arg, const void *data, size_t len, bool marked)
{
    (void)arg, (void)marked;
    const struct mapping *ring = &shm_path_of(client)->out;
    memset(ring->region->records, 0, ring->ring_size);
    cr_assert_arr_eq(data, shm->packet, len);
    delivered = len;
}

static void connect_pair(void)
{
    struct link_address addresses[2];
    cr_assert(
        !shm->ops->path_open(shm, &(struct path_options){.is_server = true}, &server, addresses) &&
        !shm->ops->path_open(shm, &(struct path_options){0}, &client, &addresses[1]) &&
        !shm->ops->path_connect(shm, client, &addresses[0]) &&
        !shm->ops->path_connect(shm, server, &addresses[1]) && !shm->ops->path_start(shm, server) &&
        !shm->ops->path_start(shm, client));
    paths[path_count++] = client;
    paths[path_count++] = server;
}

static void open_link(void)
{
    static const struct link_upcalls upcalls = {.packet = on_packet};
    cr_assert(!shm_link_open(&shm, &(struct link_options){.upcalls = &upcalls, .shm_dir = ""}));
    connect_pair();
}

static void close_link(void)
{
    while (path_count)
        shm->ops->path_close(shm, paths[--path_count]);
    shm->ops->close(shm);
}

TestSuite(data, .init = open_link, .fini = close_link, .timeout = 60);

static void send_packet(size_t len)
{
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)shm->packet)[i] = i < sizeof(uint64_t) ? 0 : (uint8_t)(i | 1);
    shm->ops->send(shm, client, len);
    shm->ops->flush(shm);
}

Test(data, a_packet__does_not_change_while_it_is_parsed)
{
    for (size_t len = 24; len <= LINK_MTU_MAX; len += len < 200 ? 1 : 487) {
        send_packet(len);
        cr_assert(shm->ops->poll(shm) == 1 && delivered == len);
    }
}

Test(data, a_sleeper__is_woken_every_time_and_only_then)
{
    struct pollfd woken = {.fd = shm->fd, .events = POLLIN};
    for (int i = 0; i < 1000; i++) {
        shm->ops->arm(shm);
        cr_assert(!shm->ops->poll(shm) && !poll(&woken, 1, 0));
        send_packet(24);
        cr_assert(poll(&woken, 1, 0) == 1 && shm->ops->poll(shm) == 1);
    }
}

Test(data, idle_rings__are_not_polled_but_are_heard)
{
    struct shm_link *link = shm_link_of(shm);
    for (int i = 0; i < 20; i++)
        connect_pair();
    for (int64_t sweep = 1; sweep <= 2; sweep++)
        shm_check(link, sweep * SECOND);
    cr_assert(link->polled_count == 8 && shm_path_of(paths[1])->dozing);
    client = paths[0];
    send_packet(24);
    shm_poll_rings(link, 3 * SECOND, on_packet);
    cr_assert_eq(delivered, 24);
}
