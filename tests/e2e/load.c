#include "e2e/load.h"

#define STREAMS 6

static struct stream {
    struct verve_call call;
    struct iovec body, place, back; /* the request's, the server's copy of it, and the reply's */
    struct {
        uint32_t index, round;
    } name;
    uint32_t runs;
    bool is_lent, is_out;
} streams[STREAMS];

static bool stopping;

static void on_released(void *arg)
{
    ((struct stream *)arg)->is_lent = false;
}

static void on_body(verve_request *request, int status, void *arg)
{
    struct stream *stream = arg;
    cr_assert_eq(status, 0, "%s", verve_errmsg());
    stream->is_lent = true;
    assert_ok(verve_replyv(request, NULL, 0, &stream->place, 1, on_released, stream));
}

static void handle(verve_request *request, const void *data, size_t len, void *arg)
{
    const uint32_t *name = data;
    struct stream *stream = &streams[name[0]];
    (void)arg;
    cr_assert_eq(name[1], stream->runs++);
    if (stream->body.iov_len)
        assert_ok(verve_receive(request, &stream->place, 1, on_body, stream));
    else
        assert_ok(verve_reply(request, data, len));
}

static void on_done(struct verve_call *call)
{
    struct stream *stream = call->arg;
    cr_assert_eq(call->status, 0, "%s", verve_errmsg());
    cr_assert_eq(call->reply_body_len, stream->body.iov_len);
    cr_assert(is_filled(stream->back.iov_base, stream->back.iov_len, stream->name.round));
    stream->name.round++;
    stream->is_out = false;
}

static void keep_going(void)
{
    for (struct stream *stream = streams; stream < streams + STREAMS && !stopping; stream++) {
        if (stream->is_out || stream->is_lent)
            continue;
        stream->is_out = true;
        fill(stream->body.iov_base, stream->body.iov_len, stream->name.round);
        assert_ok(verve_submit(rig.session, &stream->call));
    }
}

static struct iovec slot(verve_endpoint *endpoint, size_t len)
{
    void *memory = len ? verve_alloc(endpoint, len) : NULL;
    cr_assert(memory || !len, "%s", verve_errmsg());
    return (struct iovec){memory, len};
}

void load_start(size_t largest)
{
    const size_t sizes[STREAMS] = {0, 0, 100, 9000, largest / 3, largest};
    assert_ok(verve_handle(rig.server, OWN, handle, NULL, 0));
    for (uint32_t i = 0; i < STREAMS; i++) {
        struct stream *stream = &streams[i];
        stream->name.index = i;
        stream->body = slot(rig.client, sizes[i]);
        stream->place = slot(rig.server, sizes[i]);
        stream->back = slot(rig.client, sizes[i]);
        stream->call = (struct verve_call){
            .method = OWN,
            .request = &stream->name,
            .request_len = sizeof(stream->name),
            .body = &stream->body,
            .body_count = sizes[i] > 0,
            .response_body = &stream->back,
            .response_body_count = sizes[i] > 0,
            .done = on_done,
            .arg = stream,
        };
    }
    rig.each_turn = keep_going;
    load_check();
}

void load_check(void)
{
    uint32_t before[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        before[i] = streams[i].name.round;
    for (int i = 0; i < STREAMS; i++)
        run_until(streams[i].name.round >= before[i] + 2);
}

void load_stop(void)
{
    stopping = true;
    for (int i = 0; i < STREAMS; i++) {
        run_until(!streams[i].is_out && !streams[i].is_lent);
        cr_assert_eq(streams[i].runs, streams[i].name.round);
    }
    cr_assert(!rig.connected.downs && !rig.accepted.downs);
}
