/* Lanes, and what else only the RC link does. */
#include "links/harness.h"

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

static void open_rc(void)
{
    if (transport_under_test() == VERVE_TRANSPORT_RC)
        open_both();
}

static struct connection connect_rc(void)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    return connect_ends();
}

TestSuite(rc, .init = open_rc, .fini = close_all);

static void post(const struct owner *owner, const struct piece *pieces, int count)
{
    owner->end->link->ops->lane_post(owner->end->link, owner->lane, pieces, count);
}

static struct piece part(struct piece whole, size_t offset, size_t len)
{
    return (struct piece){(char *)whole.base + offset, (uint32_t)len, whole.key};
}

Test(rc, lane_post__the_nth_send_lands_in_the_nth_receive)
{
    struct connection lanes = connect_lanes(connect_rc());
    struct piece from = near.link->bounce;
    struct piece to = far.link->bounce;
    cr_assert(from.len >= 8 * LANE_BOUNCE_SIZE && from.len % (2 * LANE_BOUNCE_SIZE) == 0);
    const size_t step = 20000;
    for (uint32_t round = 1; round <= 3; round++) {
        fill_packet(from.base, round, LANE_DEPTH * step);
        for (size_t i = 0; i < LANE_DEPTH; i++) {
            struct piece target = part(to, i * step, step);
            struct piece source = part(from, i * step, i * 1000);
            post(lanes.far, &target, 1);
            post(lanes.near, &source, i ? 1 : 0);
        }
        pump_until(lanes.near->chunks == round * LANE_DEPTH &&
                   lanes.far->chunks == round * LANE_DEPTH);
        for (size_t i = 0; i < LANE_DEPTH; i++) {
            cr_assert_eq(lanes.near->chunk_len[i], i * 1000);
            cr_assert_eq(lanes.far->chunk_len[i], i * 1000);
            cr_assert(!memcmp((char *)from.base + i * step, (char *)to.base + i * step, i * 1000));
        }
    }
}

Test(rc, lane_post__the_largest_chunk_in_pieces_before_its_receive)
{
    struct connection lanes = connect_lanes(connect_rc());
    struct piece from = registered_piece(&near, LANE_CHUNK_MAX);
    struct piece to = registered_piece(&far, LANE_CHUNK_MAX);
    fill_packet(from.base, 7, from.len);
    struct piece sources[LANE_PIECES];
    uint32_t count = near.link->lane_pieces;
    for (size_t i = 0; i < count; i++)
        sources[i] = part(from, i * 1001, i + 1 < count ? 1001 : from.len - i * 1001);
    post(lanes.near, sources, (int)count);
    pump_for(20 * MILLISECOND);
    cr_assert_eq(lanes.near->chunks + lanes.near->failures, 0);

    struct piece targets[] = {part(to, 0, 5), part(to, 5, 0), part(to, 5, to.len - 5)};
    post(lanes.far, targets, COUNT_OF(targets));
    pump_until(lanes.near->chunks && lanes.far->chunks);
    cr_assert_eq(lanes.far->chunk_len[0], LANE_CHUNK_MAX);
    cr_assert(memcmp(from.base, to.base, from.len) == 0);
}

Test(rc, lane_post__too_long_a_chunk_fails_the_lane_and_not_the_path)
{
#ifdef SIMULATED_NIC
    simnic_catch(SIMNIC_RULE_RECEIVE_SIZE);
#endif
    struct connection paths = connect_rc();
    struct connection lanes = connect_lanes(paths);
    struct piece target = part(far.link->bounce, 0, 100);
    struct piece source = part(near.link->bounce, 0, 200);
    post(lanes.far, &target, 1);
    post(lanes.near, &source, 1);
    pump_until(lanes.far->failures);
    cr_assert_eq(lanes.far->chunks, 0);
    assert_contains(lanes.far->reason, "RC queue pair");
    exchange(paths, 32);
}

Test(rc, lane_close__nothing_touches_the_buffer_or_calls_afterwards)
{
    options.peer_timeout = 200 * MILLISECOND;
    struct connection paths = connect_rc();
    struct connection lanes = connect_lanes(paths);
    struct piece target = part(far.link->bounce, 0, 1000);
    struct piece source = part(near.link->bounce, 0, 1000);
    memset(source.base, 0x11, source.len);
    post(lanes.far, &target, 1);
    post(lanes.far, &target, 1);
    post(lanes.near, &source, 1);
    far.paused = true; /* its completion stays in the CQ */
    pump_until(lanes.near->chunks == 1);
    owner_close(lanes.far);
    far.paused = false;

    memset(target.base, 0x22, target.len);
    post(lanes.near, &source, 1);
    pump_until(lanes.near->failures);
    cr_assert_eq(lanes.near->error, -EHOSTUNREACH, "%s", lanes.near->reason);
    cr_assert_null(memchr(target.base, 0x11, target.len));
    cr_assert_eq(lanes.far->chunks, 0);
}

Test(rc, send__to_a_closed_path_fails_once_and_later_sends_vanish)
{
    options.peer_timeout = 200 * MILLISECOND;
    struct connection connection = connect_rc();
    owner_close(connection.far);
    pump_for(10 * MILLISECOND);
    for (int i = 0; i < 4; i++)
        queue_packet(connection.near, 1000);
    pump_until(connection.near->failures);
    cr_assert_eq(connection.near->error, -EHOSTUNREACH, "%s", connection.near->reason);
    assert_contains(connection.near->reason, "does not acknowledge");
    for (int i = 0; i < 500; i++)
        queue_packet(connection.near, 1000);
    pump_for(10 * MILLISECOND);
    cr_assert_eq(far.received, 0);
}

Test(rc, send__stalled_peers_leave_buffers_for_the_others)
{
    struct connection healthy = connect_rc();
    static struct end stalled; /* never polled, so its ring fills */
    link_options.receive_ring = 1;
    assert_ok(end_open(&stalled, VERVE_TRANSPORT_RC));
    for (int peer = 0; peer < 12; peer++) {
        struct owner *owner = connect_paths(&near, &stalled).near;
        for (int idle = 0; idle < 3; idle++) {
            for (; can_send(owner); idle = 0)
                queue_packet(owner, LINK_MTU_MAX);
            pump_for(MILLISECOND);
        }
    }
    for (int i = 0; i < 50; i++)
        exchange(healthy, LINK_MTU_MAX);
    end_close(&stalled);
}

Test(rc, path_open__two_thousand_carry_traffic)
{
    static struct connection connections[2000];
    connections[0] = connect_rc();
    if (memlock_limit() < 256 * MIB)
        cr_skip_test("needs a higher memlock limit");
    for (size_t i = 1; i < COUNT_OF(connections); i++)
        connections[i] = connect_ends();
    for (uint32_t i = 0; i < COUNT_OF(connections); i++) {
        pump_until(i - far.received < 100);
        queue_packet(connections[i].near, i % 2 ? 32 : 1000);
    }
    pump_until(far.received == COUNT_OF(connections));
    for (int i = 0; i < 40; i++)
        queue_packet(connections[COUNT_OF(connections) - 1].far, 32);
    pump_until(near.received == 40);
    cr_assert_eq(near.out_of_order, 0);
}
