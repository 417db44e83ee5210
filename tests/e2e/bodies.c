#include "e2e/rig.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Small enough that both ends' buffers fit an 8 MiB memlock limit beside the rings. */
#define BODY (256 * KIB)

SUITE(bodies);

static struct {
    int count, status;
} arrivals;
static int releases;

static void note_arrival(verve_request *request, int status, void *arg)
{
    (void)request, (void)arg;
    arrivals.count++;
    arrivals.status = status;
}

static void note_release(void *arg)
{
    (void)arg;
    releases++;
}

static struct iovec slot_of(verve_endpoint *endpoint, size_t len)
{
    void *slot = verve_alloc(endpoint, len);
    cr_assert_not_null(slot, "%s", verve_errmsg());
    return (struct iovec){memset(slot, 0, len), len};
}

static verve_request *held_call(verve_session *session, struct tracked *call)
{
    int before = rig.held_count;
    call->call.method = HOLD;
    submit(session, call);
    run_until(rig.held_count > before);
    return rig.held[before];
}

/* The body goes to the server's `place`, and is lent back from there into `back`. */
static void there_and_back(const struct iovec *body, const struct iovec *place,
                           const struct iovec *back, int count)
{
    struct tracked call = {.call = {.body = body,
                                    .body_count = count,
                                    .response_body = back,
                                    .response_body_count = count}};
    arrivals.count = releases = 0;
    verve_request *request = held_call(rig.session, &call);
    assert_ok(verve_receive(request, place, count, note_arrival, NULL));
    cr_assert_eq(verve_reply(request, NULL, 0), -EBUSY);
    run_until(arrivals.count);
    cr_assert_eq(arrivals.status, 0);
    size_t len = verve_request_body_len(request);
    assert_ok(verve_replyv(request, "header", 7, place, count, note_release, NULL));
    await_status(&call, 0);
    cr_assert_str_eq(call.reply, "header");
    cr_assert_eq(call.call.reply_body_len, len);
    run_until(releases == 1);
}

Test(bodies, ordinary_memory__small_and_large)
{
    static char memory[3][3 * MIB];
    const size_t sizes[] = {1, 4000, 16 * KIB, 16 * KIB + 1, 3 * MIB};
    start_pair("", "");
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        fill(memory[0], sizes[i], (unsigned)i);
        there_and_back(&(struct iovec){memory[0], sizes[i]}, &(struct iovec){memory[1], sizes[i]},
                       &(struct iovec){memory[2], sizes[i]}, 1);
        cr_assert(is_filled(memory[2], sizes[i], (unsigned)i));
    }
}

static void cut(struct iovec whole, struct iovec *pieces, int count, size_t step)
{
    for (int i = 0; i < count; i++)
        pieces[i] = (struct iovec){(char *)whole.iov_base + (size_t)i * step, step};
    pieces[count - 1].iov_len = whole.iov_len - (size_t)(count - 1) * step;
}

Test(bodies, many_pieces__cut_differently_at_each_end)
{
    struct iovec pieces[3][60];
    start_pair("", "");
    struct iovec body = slot_of(rig.client, BODY);
    struct iovec back = slot_of(rig.client, BODY);
    fill(body.iov_base, BODY, 5);
    cut(body, pieces[0], 60, 4096);
    cut(slot_of(rig.server, BODY), pieces[1], 60, 1001);
    cut(back, pieces[2], 60, 0);
    there_and_back(pieces[0], pieces[1], pieces[2], 60);
    cr_assert(is_filled(back.iov_base, BODY, 5));
}

static uint64_t bytes_copied(void)
{
    return counter(rig.client, VERVE_BYTES_COPIED) + counter(rig.server, VERVE_BYTES_COPIED);
}

/* Datagrams land in the ring, so there the receiver copies, and the sender only a short tail. */
static void check_copies(void)
{
    if (describe(rig.session).sealed)
        return;
    if (link_under_test() == VERVE_TRANSPORT_RC || link_under_test() == VERVE_TRANSPORT_DC)
        cr_assert_eq(bytes_copied(), 0);
    else
        cr_assert_lt(bytes_copied(), 2 * BODY + 4 * KIB);
}

Test(bodies, slots__are_not_copied)
{
    start_pair("", "");
    struct iovec body = slot_of(rig.client, BODY);
    struct iovec place = slot_of(rig.server, BODY);
    struct iovec back = slot_of(rig.client, BODY);
    fill(body.iov_base, BODY, 9);
    there_and_back(&body, &place, &back, 1);
    cr_assert(is_filled(back.iov_base, BODY, 9));
    check_copies();
    assert_ok(verve_free(rig.client, body.iov_base));
    cr_assert_eq(verve_free(rig.client, place.iov_base), -EINVAL);
}

Test(bodies, large_data__is_not_copied_either)
{
    struct rlimit memlock;
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    if (is_on_verbs() && memlock.rlim_cur < 64 * MIB && geteuid())
        cr_skip_test("under this memlock limit the library pins nothing for requests");
    start_pair("", "");
    struct iovec request = slot_of(rig.client, BODY);
    struct iovec response = slot_of(rig.client, BODY);
    fill(request.iov_base, BODY, 3);
    struct tracked call = {.call = {.method = ECHO,
                                    .request = request.iov_base,
                                    .request_len = BODY,
                                    .response = response.iov_base,
                                    .response_size = BODY}};
    submit(rig.session, &call);
    await_status(&call, 0);
    cr_assert(is_filled(response.iov_base, BODY, 3));
    check_copies();
}

Test(bodies, registered_memory__serves_every_endpoint_of_the_device)
{
    start_pair("", "");
    char *memory = mmap(NULL, 3 * BODY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ok(verve_register(rig.client, memory, 3 * BODY));
    fill(memory, BODY, 2);
    there_and_back(&(struct iovec){memory, BODY}, &(struct iovec){memory + BODY, BODY},
                   &(struct iovec){memory + 2 * BODY, BODY}, 1);
    cr_assert(is_filled(memory + 2 * BODY, BODY, 2));
    check_copies();
    assert_ok(verve_unregister(rig.server, memory));
    munmap(memory, 3 * BODY);
}

Test(bodies, reply__without_fetching_the_body)
{
    static char memory[MIB];
    start_pair("", "");
    struct tracked call = {.call = {.body = &(struct iovec){memory, MIB}, .body_count = 1}};
    verve_request *request = held_call(rig.session, &call);
    cr_assert_eq(verve_request_body_len(request), MIB);
    cr_assert_eq(verve_receive(request, &(struct iovec){memory, MIB - 1}, 1, note_arrival, NULL),
                 -EOVERFLOW);
    assert_ok(verve_fail(request, 1));
    await_status(&call, -EREMOTEIO);
    cr_assert_lt(counter(rig.client, VERVE_BYTES_SENT), 4 * KIB);
}

Test(bodies, reply__a_body_with_no_room_is_still_released)
{
    struct tracked call = {0};
    start_pair("", "");
    struct iovec body = slot_of(rig.server, BODY);
    assert_ok(verve_replyv(held_call(rig.session, &call), NULL, 0, &body, 1, note_release, NULL));
    await_status(&call, -EOVERFLOW);
    cr_assert_eq(call.call.reply_body_len, BODY);
    run_until(releases == 1);
}

Test(bodies, one_buffer__in_flight_to_many_peers)
{
    static struct tracked calls[6];
    static char landed[6][BODY];
    struct iovec places[6];
    start_pair("", "");
    struct iovec body = slot_of(rig.server, BODY);
    fill(body.iov_base, BODY, 4);
    for (int i = 0; i < 6; i++) {
        places[i] = (struct iovec){landed[i], BODY};
        calls[i].call = (struct verve_call){.response_body = &places[i], .response_body_count = 1};
        held_call(dial(rig.client, rig.address, ""), &calls[i]);
    }
    for (int i = 0; i < 6; i++)
        assert_ok(verve_replyv(rig.held[i], NULL, 0, &body, 1, note_release, NULL));
    for (int i = 0; i < 6; i++) {
        await_status(&calls[i], 0);
        cr_assert(is_filled(landed[i], BODY, 4));
    }
    run_until(releases == 6);
}

Test(bodies, small_calls__overtake_a_large_one)
{
    static char request[16 * MIB];
    start_pair("", "");
    struct tracked large = {
        .call = {.method = HOLD, .request = request, .request_len = sizeof(request)}};
    submit(rig.session, &large);
    run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > 128 * KIB);
    check_echo(rig.session);
    cr_assert_eq(rig.held_count, 0);
    run_until(rig.held_count);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&large, 0);
}

Test(bodies, cancel__a_stopped_server_cannot_write_late)
{
    static char memory[8 * MIB];
    start_pair("", "");
    struct iovec places[32];
    struct iovec place = slot_of(rig.client, BODY);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        places[i] = place;
    struct tracked call = {.call = {.response_body = places, .response_body_count = 32}};
    fill(memory, sizeof(memory), 1);
    assert_ok(verve_replyv(held_call(rig.session, &call), NULL, 0,
                           &(struct iovec){memory, sizeof(memory)}, 1, note_release, NULL));
    run_until(counter(rig.client, VERVE_BYTES_RECEIVED) > 64 * KIB);
    set_paused(rig.server, true);
    assert_ok(verve_cancel(&call.call));
    await_status(&call, -ECANCELED);

    fill(place.iov_base, BODY, 2);
    set_paused(rig.server, false);
    run_until(releases == 1);
    check_echo_of(rig.session, MIB);
    cr_assert(is_filled(place.iov_base, BODY, 2));
}

Test(bodies, cancel__the_other_transfers_go_on)
{
    static char memory[2][4 * MIB];
    static char landed[2][4 * MIB];
    struct iovec bodies[2] = {{memory[0], 4 * MIB}, {memory[1], 4 * MIB}};
    struct tracked calls[2] = {{.call = {.body = &bodies[0], .body_count = 1}},
                               {.call = {.body = &bodies[1], .body_count = 1}}};
    start_pair("", "");
    fill(memory[1], 4 * MIB, 6);
    held_call(rig.session, &calls[0]);
    held_call(rig.session, &calls[1]);
    for (int i = 0; i < 2; i++)
        assert_ok(
            verve_receive(rig.held[i], &(struct iovec){landed[i], 4 * MIB}, 1, note_arrival, NULL));
    run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > 128 * KIB);

    /* The client stops just after it has said so, with chunks still granted. */
    assert_ok(verve_cancel(&calls[0].call));
    assert_ok(verve_flush(rig.client));
    set_paused(rig.client, true);
    run_for(150 * MILLISECOND);
    set_paused(rig.client, false);
    run_until(arrivals.count == 2);
    cr_assert(is_filled(landed[1], 4 * MIB, 6));
    for (int i = 0; i < 2; i++)
        assert_ok(verve_reply(rig.held[i], NULL, 0));
    await_status(&calls[0], -ECANCELED);
    await_status(&calls[1], 0);
}

Test(bodies, read_only_memory__is_refused_as_a_destination)
{
    if (link_under_test() != VERVE_TRANSPORT_RC && link_under_test() != VERVE_TRANSPORT_UD)
        cr_skip_test("only a NIC registers memory");
    start_pair("", "");
    struct iovec pages = {mmap(NULL, BODY, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), BODY};
    assert_ok(verve_register(rig.client, pages.iov_base, BODY));
    struct verve_call refused = {.method = ECHO, .response_body = &pages, .response_body_count = 1};
    cr_assert_eq(verve_invoke(rig.session, &refused), -EFAULT);

    struct tracked call = {.call = {.body = &pages, .body_count = 1}};
    verve_request *request = held_call(rig.session, &call);
    cr_assert_eq(verve_receive(request, &pages, 1, note_arrival, NULL), -EFAULT);
    assert_mentions(verve_errmsg(), "serve only for sending");
    struct iovec place = slot_of(rig.server, BODY);
    memset(place.iov_base, 1, BODY);
    assert_ok(verve_receive(request, &place, 1, note_arrival, NULL));
    run_until(arrivals.count);
    cr_assert_eq(memcmp(place.iov_base, pages.iov_base, BODY), 0);
    assert_ok(verve_reply(request, NULL, 0));
    await_status(&call, 0);
}

Test(bodies, ranges__arrive_in_any_order_and_need_only_their_own_room)
{
    static const size_t ranges[][2] = {
        {100000, 70000}, {7, 100}, {0, 0}, {BODY - 5000, 70000}, {1, 69999}};
    start_pair("", "");
    struct iovec body = slot_of(rig.client, BODY);
    struct iovec room = slot_of(rig.server, 70000);
    fill(body.iov_base, BODY, 5);
    struct tracked call = {.call = {.body = &body, .body_count = 1}};
    verve_request *request = held_call(rig.session, &call);
    cr_assert_eq(verve_receive_range(request, BODY + 1, &room, 1, note_arrival, NULL), -EINVAL);
    for (int i = 0; i < (int)COUNT_OF(ranges); i++) {
        struct iovec place = {room.iov_base, ranges[i][1]};
        assert_ok(verve_receive_range(request, ranges[i][0], &place, 1, note_arrival, NULL));
        cr_assert_eq(verve_receive_range(request, 0, &place, 1, note_arrival, NULL), -EBUSY);
        run_until(arrivals.count > i);
        cr_assert_eq(memcmp(place.iov_base, (char *)body.iov_base + ranges[i][0],
                            MIN(place.iov_len, BODY - ranges[i][0])),
                     0);
    }
    assert_ok(verve_reply(request, NULL, 0));
    await_status(&call, 0);
}

static void place_by_header(struct verve_call *call, void *place)
{
    cr_assert(call->reply_len == 2 && call->reply_body_len == BODY);
    call->response_body = place;
    call->response_body_count = *(const char *)call->reply == 'y';
    if (*(const char *)call->reply == 'c')
        assert_ok(verve_cancel(call));
}

Test(bodies, a_reply_of_unknown_size__lands_where_the_placer_says)
{
    static const struct {
        const char *header;
        int status;
    } cases[] = {{"y", 0}, {"n", -EOVERFLOW}, {"c", -ECANCELED}};
    start_pair("", "");
    struct iovec body = slot_of(rig.server, BODY);
    struct iovec place = slot_of(rig.client, BODY);
    fill(body.iov_base, BODY, 6);
    assert_ok(verve_place_replies(rig.client, place_by_header, &place));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tracked call = {0};
        assert_ok(
            verve_replyv(held_call(rig.session, &call), cases[i].header, 2, &body, 1, NULL, NULL));
        await_status(&call, cases[i].status);
    }
    cr_assert(is_filled(place.iov_base, BODY, 6));
}

static void place_at_arg(struct verve_call *call, void *arg)
{
    (void)arg;
    call->response_body = call->arg;
    call->response_body_count = 1;
}

static void reply_with_body(verve_request *request, const void *data, size_t len, void *body)
{
    verve_replyv(request, data, len, body, 1, NULL, NULL);
}

Test(bodies, the_placer__sees_the_callers_own_call_through_a_pool_and_an_invoke)
{
    verve_session *pool;
    start_pair("", "");
    struct iovec body = slot_of(rig.server, BODY);
    struct iovec place = slot_of(rig.client, BODY);
    struct verve_call call = {.method = OWN, .arg = &place};
    fill(body.iov_base, BODY, 7);
    assert_ok(verve_handle(rig.server, OWN, reply_with_body, &body, 0));
    assert_ok(verve_place_replies(rig.client, place_at_arg, NULL));
    assert_ok(verve_connect_pool(rig.client, rig.address, NULL, &pool));
    assert_ok(verve_start(rig.server));
    assert_ok(verve_invoke(pool, &call));
    assert_ok(verve_attach(rig.server));
    cr_assert(call.arg == &place && is_filled(place.iov_base, BODY, 7));
}
