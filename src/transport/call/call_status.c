/* What a failed call's status is, and the sentence for it. */
#include "transport/call/call.h"

#include "base/error.h"
#include "base/log.h"
#include "transport/packet/recovery.h"

#include <errno.h>

int outcome_status(uint32_t outcome)
{
    static const int statuses[OUTCOME_COUNT] = {
        [OUTCOME_FAILED] = -EREMOTEIO,         [OUTCOME_CANCELLED] = -ECANCELED,
        [OUTCOME_REPLY_TOO_LARGE] = -EMSGSIZE, [OUTCOME_REPLY_NO_MEMORY] = -ENOMEM,
        [OUTCOME_NO_METHOD] = -ENOSYS,         [OUTCOME_TOO_LARGE] = -EMSGSIZE,
        [OUTCOME_DRAINING] = -ESHUTDOWN,       [OUTCOME_NO_MEMORY] = -ENOMEM,
        [OUTCOME_EVICTED] = -ENOBUFS,          [OUTCOME_BUSY] = -EBUSY,
        [OUTCOME_EXPIRED] = -ETIMEDOUT,
    };
    return outcome < OUTCOME_COUNT ? statuses[outcome] : -EPROTO;
}

int call_check_idle(struct verve_call *call)
{
    if (call_is_idle(call))
        return 0;
    return fail(-EBUSY, "this verve_call is still in flight, or was not zeroed before use");
}

static void explain_whereabouts(const struct call_state *state)
{
    static const char *const places[] = {
        [WHERE_SENT] = "sent and unanswered",
        [WHERE_BLOCKED] = "not yet wholly sent",
        [WHERE_ANSWERED] = "while its reply was arriving",
        [WHERE_AT_SERVER + PLACE_HANDLER] = "in the handler",
        [WHERE_AT_SERVER + PLACE_LOOP_QUEUE] = "waiting for its turn at the server",
        [WHERE_AT_SERVER + PLACE_WORKER_QUEUE] = "waiting for a worker",
    };
    if (state->progress.whereabouts == WHERE_UNSENT)
        error_set("never sent, behind %u in flight and %u%s queued",
                  state->connection->table.slot_limit, state->frame.number,
                  state->frame.number < AHEAD_MAX ? "" : " or more");
    else
        error_set("%s", places[state->progress.whereabouts]);
}

/* The text is the peer's, and may reach a terminal or a log. */
static void explain_failure(const struct verve_call *call)
{
    char text[ERROR_TEXT_SIZE / 2 + 1] = "";
    const unsigned char *reply = call->reply;
    for (size_t i = 0; i < MIN(call->reply_len, sizeof(text) - 1); i++)
        text[i] = (char)(reply[i] < ' ' || reply[i] == 0x7f ? ' ' : reply[i]);
    error_set("the handler failed it with code %u%s%s", call->code, text[0] ? ": " : "", text);
}

static void explain_timeout(const struct connection *connection, struct verve_call *call)
{
    double ms = (double)MAX(call_timeout(connection, call), 0) / MILLISECOND;
    if (call_timeout(connection, call) < VERVE_FOREVER) {
        error_set("it timed out before it was submitted, and was never sent");
    } else if (path_is_up(&connection->path)) {
        explain_whereabouts(call_state(call));
        error_set("it timed out after %g ms, %s%s", ms, verve_errmsg(),
                  recovery_stalled_since(&connection->path) ? "; the peer is acknowledging nothing"
                                                            : "");
    } else if (connection->path.error) {
        path_explain(&connection->path);
        error_set("it timed out after %g ms without a connection: %s", ms, verve_errmsg());
    } else {
        error_set("it timed out after %g ms, while the session was still connecting", ms);
    }
}

static void explain_status(const struct connection *connection, struct verve_call *call)
{
    switch (call->status) {
    case -EREMOTEIO:
        explain_failure(call);
        break;
    case -ENOSYS:
        error_set("the server has no handler for that method");
        break;
    case -EMSGSIZE:
        if (call->may_have_run)
            error_set("the reply is above the session's max_message of %u bytes",
                      connection->max_message);
        else
            error_set("the request is above the session's max_message of %u bytes, or the "
                      "server's max_reassembly",
                      connection->max_message);
        break;
    case -EOVERFLOW:
        error_set("a reply of %zu bytes with a body of %zu does not fit in the call's buffers",
                  call->reply_len, call->reply_body_len);
        break;
    case -ETIMEDOUT:
        explain_timeout(connection, call);
        break;
    case -ECANCELED:
        error_set("it was cancelled");
        break;
    case -ESHUTDOWN:
        error_set("the server is draining and takes no new requests");
        break;
    case -EBUSY:
        if (call_state(call)->progress.whereabouts > WHERE_AT_SERVER + PLACE_HANDLER)
            explain_whereabouts(call_state(call));
        else
            error_set("refused");
        error_set("the server is overloaded, and could not have run it in time: it was %s",
                  verve_errmsg());
        break;
    case -ENOMEM:
        error_set("the client or the server ran out of memory for it");
        break;
    case -EOPNOTSUPP:
        bulk_explain_unreachable(&connection->bulk);
        break;
    case -ENOBUFS:
        error_set("the request stalled halfway while others waited for the server's "
                  "max_reassembly; keep polling while a call is in flight");
        break;
    default:
        error_set("the server gave an answer that this version does not know");
    }
}

void call_explain(struct verve_call *call)
{
    const struct connection *connection = call_state(call)->connection;
    if (call_state(call)->progress.connection_failed)
        path_explain(&connection->path);
    else
        explain_status(connection, call);
    error_set("method %u at %s: %s", call->method, connection->path.name, verve_errmsg());
    log_debug("%s", verve_errmsg());
}
