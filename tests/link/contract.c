/* What link/link.h promises, on every link. */
#include "link/harness.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

TestSuite(contract, .init = open_both, .fini = close_all);

Test(contract, send__every_size_arrives_intact)
{
    struct connection connection = connect_ends();
    uint32_t mtu = connection.near->path->mtu;
    cr_assert_geq(mtu, 1024);
    for (size_t len = 4; len < 260; len++)
        exchange(connection, len);
    for (size_t len = 512; len <= mtu; len *= 2) {
        exchange(connection, len - 1);
        exchange(connection, len);
    }
}

Test(contract, send__a_stream_wraps_every_ring)
{
    static const size_t sizes[] = {32, FULL, FULL, FULL, 1001, 1001, 1001, 7, 200};
    struct connection connection = connect_ends();
    uint32_t window = MIN(far.link->receive_ring, 150);
    for (uint32_t i = 0; i < 3000; i++) {
        pump_until(i - far.received < window);
        queue_packet(connection.near, sizes[i / 3 % COUNT_OF(sizes)]);
    }
    pump_until(far.received == 3000);
    if (far.link->reliable)
        cr_assert_eq(far.out_of_order, 0);
    cr_assert_eq(far.marked, 0);
}

Test(contract, send__from_an_upcall)
{
    struct connection connection = connect_ends();
    far.echo = connection.far->path;
    for (uint32_t i = 1; i <= 400; i++) {
        queue_packet(connection.near, 32);
        pump_until(near.received == i);
    }
}

Test(contract, flush__leaves_the_packet_being_built_alone)
{
    struct connection connection = connect_ends();
    queue_packet(connection.near, 32);
    void *packet = near.link->packet;
    pump_until(far.received == 1);
    cr_assert_eq(near.link->packet, packet);
}

Test(contract, receive_ring__holds_what_it_promises)
{
    struct connection connection = connect_ends();
    for (int i = 0; i < 31; i++) /* leaves a refill owing */
        exchange(connection, 32);
    far.paused = true;
    for (uint32_t i = 0; i < far.link->receive_ring; i++)
        queue_packet(connection.near, FULL);
    pump_for(50 * MILLISECOND);
    far.paused = false;
    pump_until(far.received == 31 + far.link->receive_ring);
}

Test(contract, grow__makes_room_for_the_replies_that_are_expected)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    end_close(&far);
    link_options.receive_ring = 0;
    assert_ok(end_open(&far, VERVE_TRANSPORT_UD));
    struct connection connection = connect_ends();
    for (int i = 0; i < 31; i++)
        exchange(connection, 32);
    far.link->replies = MIN(far.link->receive_ring, 500);
    far.link->ops->grow(far.link);
    far.paused = true;
    for (uint32_t i = 0; i < far.link->replies; i++)
        queue_packet(connection.near, 32);
    pump_for(50 * MILLISECOND);
    far.paused = false;
    pump_until(far.received == 31 + far.link->replies);
}

Test(contract, send__reuses_warm_buffers_and_keeps_its_room_for_a_burst)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    struct connection connection = connect_ends();
    uint32_t first_burst = 0;
    for (int round = 0; round < 4; round++) {
        uint32_t burst = 0;
        for (; can_send(connection.near); burst++)
            queue_packet(connection.near, FULL);
        first_burst = round ? first_burst : burst;
        cr_assert(burst > first_burst - 32 && first_burst > 32, "%u, then %u", first_burst, burst);
        pump_until(far.received == connection.near->sent);

        const void *used[300];
        size_t distinct = 0;
        for (size_t i = 0; i < COUNT_OF(used); i++) {
            size_t at = 0;
            for (used[distinct] = near.link->packet; used[at] != near.link->packet;)
                at++;
            distinct += at == distinct && i >= 100;
            exchange(connection, FULL);
        }
        cr_assert_leq(distinct, 64);
    }
}

Test(contract, send_from__appends_the_payload_and_lets_it_go)
{
    only_on(VERVE_TRANSPORT_UDP, VERVE_TRANSPORT_UD);
    struct connection connection = connect_ends();
    struct link *link = near.link;
    struct sge area = registered_sge(&near, LINK_MTU_MAX);
    for (uint32_t i = 0; i < 100; i++) {
        uint32_t len = i % 10 ? connection.near->path->mtu - i : 24;
        fill_packet(area.base, i, len);
        pump_until(link->packet);
        memcpy(link->packet, area.base, 24);
        link->ops->send_from(link, connection.near->path, 24,
                             &(struct sge){(char *)area.base + 24, len - 24, area.key});
        uint64_t posted = link->posted;
        cr_assert_gt(posted, link->completed);
        if (i % 2)
            queue_packet(connection.near, len);
        pump_until(link->completed >= posted);
        memset(area.base, 0, len);
        pump_until(far.received == i + 1 + (i + 1) / 2);
        cr_assert_eq(far.last_len, len);
    }
}

/* Returns once the caller would go to sleep. */
static void prepare_to_sleep(struct link *link)
{
    for (int tries = 0; tries < 1000; tries++) {
        link->ops->arm(link);
        if (link->ops->poll(link) == 0 && !is_readable(link, 0))
            return;
    }
    cr_assert_fail("the link never goes quiet");
}

Test(contract, arm__wakes_for_every_packet_and_then_goes_quiet)
{
    struct connection connection = connect_ends();
    for (uint32_t i = 1; i <= 100; i++) {
        prepare_to_sleep(far.link);
        queue_packet(connection.near, 32);
        near.link->ops->flush(near.link);
        cr_assert(is_readable(far.link, PATIENCE));
        pump_until(far.received == i);
    }
    disconnect(connection);
    pump_for(300 * MILLISECOND);
    prepare_to_sleep(near.link);
    cr_assert_not(is_readable(near.link, 30 * MILLISECOND));
}

Test(contract, path_connect__settles_on_the_smaller_mtu)
{
    struct connection connection = {owner_new(&near), owner_new(&far)};
    assert_ok(owner_open_path(connection.near));
    options.mtu = 600;
    assert_ok(owner_open_path(connection.far));
    assert_ok(owner_connect(connection.near, connection.far));
    assert_ok(owner_connect(connection.far, connection.near));
    cr_assert_eq(connection.near->path->mtu, 600);
    cr_assert_eq(connection.far->path->mtu, 600);
    exchange(connection, 600);
}

Test(contract, path_connect__refuses_a_malformed_address)
{
    for (int fill = 0; fill <= 0xff; fill += 0x55) {
        struct owner *owner = owner_new(&near);
        assert_ok(owner_open_path(owner));
        struct owner peer = {0};
        memset(&peer.address, fill, sizeof(peer.address));
        peer.address.bytes[0] = owner->address.bytes[0]; /* the right kind */
        cr_assert_eq(owner_connect(owner, &peer), -EPROTO);
        assert_contains(verve_errmsg(), "malformed");
    }
}

Test(contract, path_close__with_packets_queued_and_in_flight)
{
    struct connection lasting = connect_ends();
    for (int round = 0; round < 20; round++) {
        struct connection connection = connect_ends();
        for (int i = 0; i < round % 5; i++) {
            queue_packet(connection.near, i % 2 ? 32 : FULL);
            queue_packet(connection.far, i % 2 ? FULL : 32);
        }
        disconnect(connection);
        pump();
    }
    pump_for(300 * MILLISECOND);
    for (int i = 0; i < 400; i++)
        exchange(lasting, 300);
}

struct opener {
    struct connection connections[20];
    atomic_int error;
};

static atomic_int openers_done;

static void *open_paths(void *arg)
{
    struct opener *opener = arg;
    for (size_t i = 0; i < COUNT_OF(opener->connections) && !opener->error; i++) {
        struct owner *a = opener->connections[i].near;
        struct owner *b = opener->connections[i].far;
        opener->error = owner_open_path(a) || owner_open_path(b) ||
                        near.link->ops->path_connect(near.link, a->path, &b->address) ||
                        far.link->ops->path_connect(far.link, b->path, &a->address);
    }
    openers_done++;
    return NULL;
}

Test(contract, path_open__on_several_threads_beside_traffic)
{
    static struct opener openers[3];
    pthread_t threads[COUNT_OF(openers)];
    struct connection busy = connect_ends();
    for (size_t t = 0; t < COUNT_OF(openers); t++) {
        for (size_t i = 0; i < COUNT_OF(openers[t].connections); i++)
            openers[t].connections[i] = (struct connection){owner_new(&near), owner_new(&far)};
        cr_assert_eq(pthread_create(&threads[t], NULL, open_paths, &openers[t]), 0);
    }
    while (openers_done < (int)COUNT_OF(openers))
        exchange(busy, 32);
    for (size_t t = 0; t < COUNT_OF(openers); t++) {
        pthread_join(threads[t], NULL);
        cr_assert_eq(openers[t].error, 0);
        for (size_t i = 0; i < COUNT_OF(openers[t].connections); i++)
            exchange(openers[t].connections[i], 300);
    }
}

Test(contract, path_open__twenty_thousand_cost_under_100_bytes_each)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    static struct path *paths[20000];
    struct connection first = connect_ends();
    size_t before = mallinfo2().uordblks;
    if (before == 0)
        cr_skip_test("this allocator keeps no count");
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(paths) && !error; i++) {
        struct link_address address;
        error = near.link->ops->path_open(near.link, &options, &paths[i], &address) ||
                near.link->ops->path_connect(near.link, paths[i], &first.far->address);
    }
    assert_ok(error);
    cr_assert_lt(mallinfo2().uordblks - before, 100 * COUNT_OF(paths));
    exchange(first, 32);
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        near.link->ops->path_close(near.link, paths[i]);
}
