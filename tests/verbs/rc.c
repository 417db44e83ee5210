/* Bulk QPs, and what else only the RC link does. */
#include "verbs/rc/rc.h"

#include "link/harness.h"

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

static void open_rc(void)
{
    if (transport_under_test() == VERVE_TRANSPORT_RC ||
        transport_under_test() == VERVE_TRANSPORT_DC)
        open_both();
}

static struct connection connect_rc(void)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    return connect_ends();
}

static struct connection connect_rc_or_dc(void)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_DC);
    return connect_ends();
}

TestSuite(rc, .init = open_rc, .fini = close_all);

static void post(const struct owner *owner, const struct sge *sges, int count)
{
    owner->end->link->ops->bulk_qp_post(owner->end->link, owner->bulk_qp, sges, count);
}

static struct sge part(struct sge whole, size_t offset, size_t len)
{
    return (struct sge){(char *)whole.base + offset, (uint32_t)len, whole.key};
}

Test(rc, bulk_qp_post__the_nth_send_lands_in_the_nth_receive)
{
    struct connection bulk_qps = connect_bulk_qps(connect_rc_or_dc());
    struct sge from = near.link->bounce;
    struct sge to = far.link->bounce;
    cr_assert(from.len >= 8 * BULK_QP_BOUNCE_SIZE && from.len % (2 * BULK_QP_BOUNCE_SIZE) == 0);
    const size_t step = 16000;
    for (uint32_t round = 1; round <= 3; round++) {
        fill_packet(from.base, round, BULK_QP_DEPTH * step);
        for (size_t i = 0; i < BULK_QP_DEPTH; i++) {
            struct sge target = part(to, i * step, step);
            struct sge source = part(from, i * step, i * 500);
            post(bulk_qps.far, &target, 1);
            post(bulk_qps.near, &source, i ? 1 : 0);
        }
        pump_until(bulk_qps.near->chunks == round * BULK_QP_DEPTH &&
                   bulk_qps.far->chunks == round * BULK_QP_DEPTH);
        for (size_t i = 0; i < BULK_QP_DEPTH; i++) {
            cr_assert_eq(bulk_qps.near->chunk_len[i], i * 500);
            cr_assert_eq(bulk_qps.far->chunk_len[i], i * 500);
            cr_assert(!memcmp((char *)from.base + i * step, (char *)to.base + i * step, i * 500));
        }
    }
}

Test(rc, bulk_qp_post__the_largest_chunk_in_sges_before_its_receive)
{
    struct connection bulk_qps = connect_bulk_qps(connect_rc_or_dc());
    struct sge from = registered_sge(&near, BULK_QP_CHUNK_MAX);
    struct sge to = registered_sge(&far, BULK_QP_CHUNK_MAX);
    fill_packet(from.base, 7, from.len);
    struct sge sources[BULK_QP_SGES];
    uint32_t count = near.link->bulk_qp_sges;
    for (size_t i = 0; i < count; i++)
        sources[i] = part(from, i * 1001, i + 1 < count ? 1001 : from.len - i * 1001);
    post(bulk_qps.near, sources, (int)count);
    pump_for(20 * MILLISECOND);
    cr_assert_eq(bulk_qps.near->chunks + bulk_qps.near->failures, 0);

    struct sge targets[] = {part(to, 0, 5), part(to, 5, 0), part(to, 5, to.len - 5)};
    post(bulk_qps.far, targets, COUNT_OF(targets));
    pump_until(bulk_qps.near->chunks && bulk_qps.far->chunks);
    cr_assert_eq(bulk_qps.far->chunk_len[0], BULK_QP_CHUNK_MAX);
    cr_assert(memcmp(from.base, to.base, from.len) == 0);
}

Test(rc, bulk_qp_post__too_long_a_chunk_fails_the_bulk_qp_and_not_the_path)
{
#ifdef SIMULATED_NIC
    simnic_catch(SIMNIC_RULE_RECEIVE_SIZE);
#endif
    struct connection paths = connect_rc_or_dc();
    struct connection bulk_qps = connect_bulk_qps(paths);
    struct sge target = part(far.link->bounce, 0, 100);
    struct sge source = part(near.link->bounce, 0, 200);
    post(bulk_qps.far, &target, 1);
    post(bulk_qps.near, &source, 1);
    pump_until(bulk_qps.far->failures);
    cr_assert_eq(bulk_qps.far->chunks, 0);
    assert_contains(bulk_qps.far->reason, "RC queue pair");
    exchange(paths, 32);
}

Test(rc, bulk_qp_close__nothing_touches_the_buffer_or_calls_afterwards)
{
    options.peer_timeout = 200 * MILLISECOND;
    struct connection paths = connect_rc_or_dc();
    struct connection bulk_qps = connect_bulk_qps(paths);
    struct sge target = part(far.link->bounce, 0, 1000);
    struct sge source = part(near.link->bounce, 0, 1000);
    memset(source.base, 0x11, source.len);
    post(bulk_qps.far, &target, 1);
    post(bulk_qps.far, &target, 1);
    post(bulk_qps.near, &source, 1);
    far.paused = true; /* its completion stays in the CQ */
    pump_until(bulk_qps.near->chunks == 1);
    owner_close(bulk_qps.far);
    far.paused = false;
    cr_assert(bulk_qps.far->closing);
    pump_until(!bulk_qps.far->closing);

    memset(target.base, 0x22, target.len);
    post(bulk_qps.near, &source, 1);
    pump_until(bulk_qps.near->failures);
    cr_assert_eq(bulk_qps.near->error, -EHOSTUNREACH, "%s", bulk_qps.near->reason);
    cr_assert_null(memchr(target.base, 0x11, target.len));
    cr_assert_eq(bulk_qps.far->chunks, 0);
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
    struct owner *owners[100];
    size_t peers =
        memlock_limit() >= 64 * MIB && stalled.link->receive_ring == 1 ? COUNT_OF(owners) : 12;
    for (size_t peer = 0; peer < peers; peer++)
        owners[peer] = connect_paths(&near, &stalled).near;
    for (size_t peer = 0; peer < peers; peer++) {
        struct owner *owner = owners[peer];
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

Test(rc, send__idle_paths_give_up_their_buffers_when_others_need_them)
{
    struct connection idle = connect_rc();
    const struct rc_link *rc = rc_link_of(near.link);
    uint32_t all = rc->unheld_count;
    exchange(idle, 32);
    for (int i = 0; i < 3; i++)
        exchange(idle, 1000);
    pump_for(10 * MILLISECOND);
    if (!rc->srq)
        pump_until(rc->unheld_count == all);
    const struct rc_queue *hoarder = rc_queue_of_path(idle.near->path);
    cr_assert_eq(hoarder->held_count, rc->srq ? 3 : 0);

    struct owner *others[12];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = connect_ends().near;
    uint32_t sent = far.received;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        for (; can_send(others[i]); sent++)
            queue_packet(others[i], 1000);
    }
    pump_until(far.received == sent && !hoarder->held_count);
    exchange(idle, 1000);
}

Test(rc, path_open__two_thousand_carry_traffic)
{
    static struct connection connections[2000];
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    if (memlock_limit() < 256 * MIB)
        cr_skip_test("needs a higher memlock limit");
    close_all();
    link_options.paths = COUNT_OF(connections);
    assert_ok(end_open(&near, VERVE_TRANSPORT_RC));
    assert_ok(end_open(&far, VERVE_TRANSPORT_RC));
    for (size_t i = 0; i < COUNT_OF(connections); i++)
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
