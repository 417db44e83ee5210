#include "sim/streams.h"

static void on_body(verve_request *request, int status, void *arg)
{
    (void)status, (void)arg;
    sim_reply(request, NULL, 0, NULL);
}

static void handle(verve_request *request, const void *data, size_t len, void *arg)
{
    struct stream *stream = *(struct stream *const *)data;
    (void)len;
    SIM_REQUIRE(arg, stream->runs++ == stream->calls);
    if (!stream->body_count)
        on_body(request, 0, NULL);
    else
        SIM_REQUIRE(
            arg, !request_claim_body(request, WHOLE_BODY, stream->body, stream->body_count) &&
                     !request_fetch_body(request, stream->body, stream->body_count, on_body, NULL));
}

static void call_again(struct stream *stream)
{
    struct sim *sim = stream->pair->client_node->sim;
    stream->began = sim->now;
    SIM_REQUIRE(sim, !call_submit(stream->pair->client, &stream->call));
}

static void on_done(struct verve_call *call)
{
    struct stream *stream = call->arg;
    struct sim *sim = stream->pair->client_node->sim;
    if (sim->ending)
        return;
    SIM_REQUIRE(sim, !call->status);
    stream->calls++;
    stream->longest = MAX(stream->longest, sim->now - stream->began);
    if (!stream->stopping)
        call_again(stream);
}

void stream_start(struct stream *stream)
{
    struct sim_node *server = stream->pair->server_node;
    SIM_REQUIRE(server->sim,
                !methods_set(&server->engine.calls.server, 0, handle, server->sim, false));
    stream->call = (struct verve_call){.request = &stream->call.arg,
                                       .request_len = sizeof(stream->call.arg),
                                       .body = stream->body,
                                       .body_count = stream->body_count,
                                       .done = on_done,
                                       .arg = stream};
    call_again(stream);
    sim_wake(stream->pair->client_node);
}
