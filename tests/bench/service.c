#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#include "bench/pattern.h"
#include "bench/protocol.h"
#include "bench/rig.h"

TestSuite(service, .init = rig_open, .fini = rig_close, .timeout = 60);

struct exchange {
    struct verve_call call;
    char reply[4096];
    bool done;
};

static void mark_done(struct verve_call *call)
{
    ((struct exchange *)call)->done = true;
}

static void send_bytes(struct exchange *exchange, enum method method, const void *data, size_t len)
{
    *exchange = (struct exchange){.call = {
                                      .method = method,
                                      .request = data,
                                      .request_len = len,
                                      .response = exchange->reply,
                                      .response_size = sizeof(exchange->reply) - 1,
                                      .done = mark_done,
                                  }};
    cr_assert_eq(verve_submit(rig.session, &exchange->call), 0);
}

static const char *await(struct exchange *exchange)
{
    while (!exchange->done)
        rig_turn();
    return exchange->reply;
}

static void expect_reply(enum method method, const char *question, const char *part)
{
    struct exchange exchange;

    send_bytes(&exchange, method, question, strlen(question));
    cr_assert_not_null(strstr(await(&exchange), part), "%s: %s", question, exchange.reply);
}

Test(service, verified__fails_a_request_with_one_wrong_byte)
{
    static const enum method methods[] = {METHOD_ECHO_VERIFIED, METHOD_SIZED_VERIFIED};
    struct exchange exchange;
    unsigned char request[3000];

    for (int i = 0; i < 4; i++) {
        pattern_fill(request, sizeof(request), 5);
        request[2999] ^= i % 2;
        send_bytes(&exchange, methods[i / 2], request, sizeof(request));
        await(&exchange);
        cr_assert_eq(exchange.call.status, i % 2 ? -EREMOTEIO : 0);
        cr_assert(i % 2 == 0 || exchange.call.code == FAILURE_CORRUPT);
    }
}

Test(service, control__refuses_bad_requests_with_the_reason)
{
    expect_reply(METHOD_HELLO, "", "malformed");
    expect_reply(METHOD_HELLO, "{\"version\":99}", "run the same version");
    expect_reply(METHOD_REPLY_FORMAT, "{\"reply_size\":\"big\"}", "malformed");
    expect_reply(METHOD_REPLY_FORMAT, "{\"reply_size\":-1,\"verify\":false}", "max_message");
    expect_reply(METHOD_REPLY_FORMAT, "{\"reply_size\":99999999999,\"verify\":false}",
                 "max_message");
    expect_reply(METHOD_BARRIER, "{\"clients\":5000,\"share\":0}", "1 to 1024 clients");
    expect_reply(METHOD_CALL_BACK,
                 "{\"port\":1,\"sessions\":0,\"size\":0,\"reply_size\":0,\"verify\":false,"
                 "\"depth\":1,\"calls\":1,\"seconds\":0}",
                 "out of range");
}

Test(service, barrier__gives_every_share_to_all_and_forgets_one_who_left)
{
    static const char *const questions[] = {"{\"clients\":2,\"share\":\"gone\"}",
                                            "{\"clients\":2,\"share\":1}"};
    struct exchange exchange;

    send_bytes(&exchange, METHOD_BARRIER, questions[0], strlen(questions[0]));
    expect_reply(METHOD_COUNTERS, "{}", "retransmits");
    expect_reply(METHOD_BARRIER, "{\"clients\":3,\"share\":0}", "incast of 2 clients, not 3");
    verve_cancel(&exchange.call);
    await(&exchange);
    expect_reply(METHOD_COUNTERS, "{}", "retransmits");

    send_bytes(&exchange, METHOD_BARRIER, questions[1], strlen(questions[1]));
    expect_reply(METHOD_BARRIER, "{\"clients\":2,\"share\":2}", "{\"shares\":[1,2]}");
    cr_assert_str_eq(await(&exchange), "{\"shares\":[1,2]}");
}
