#include "query.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stop.h"

struct query_call {
    struct verve_call call; /* first, so that the callback finds the whole */
    bool pending;
};

static void note_failure(struct query *query, int error, const char *prefix, const char *cause)
{
    if (query->error)
        return;
    query->error = error;
    snprintf(query->problem, sizeof(query->problem), "%s%s", prefix, cause);
}

static void take_reply(struct query *query, const struct verve_call *call)
{
    json_t *reply = call->reply_len ? json_loadb(call->reply, call->reply_len, 0, NULL) : NULL;
    const char *refusal = json_string_value(json_object_get(reply, "error"));

    if (!json_is_object(reply))
        note_failure(query, -EPROTO, "", "it is not a verve-bench server");
    else if (refusal)
        note_failure(query, -EREMOTEIO, "the server says: ", refusal);
    else if (json_array_append(query->replies, reply))
        note_failure(query, -ENOMEM, "", "out of memory");
    json_decref(reply);
}

static void on_reply(struct verve_call *call)
{
    struct query *query = call->arg;

    ((struct query_call *)call)->pending = false;
    query->pending--;
    if (call->status == 0)
        take_reply(query, call);
    else if (call->status == -ENOSYS)
        note_failure(query, -EPROTO, "", "it is not a verve-bench server");
    else
        note_failure(query, call->status, "", verve_errmsg());
}

void query_start(struct query *query, verve_session **sessions, uint32_t count, json_t *question)
{
    query->question = json_dumps(question, JSON_COMPACT);
    query->calls = calloc(count, sizeof(*query->calls));
    query->replies = json_array();
    json_decref(question);
    if (!query->question || !query->calls || !query->replies) {
        note_failure(query, -ENOMEM, "", "out of memory");
        return;
    }
    for (; query->count < count && !query->error; query->count++) {
        struct query_call *sent = &query->calls[query->count];
        sent->call = (struct verve_call){
            .method = query->method,
            .flags = query->wait_for_ready ? 0 : VERVE_CALL_FAIL_FAST,
            .request = query->question,
            .request_len = strlen(query->question),
            .timeout_ns = query->timeout > 0 ? (int64_t)(query->timeout * 1e9) : VERVE_FOREVER,
            .done = on_reply,
            .arg = query,
        };
        int error = verve_submit(sessions[query->count], &sent->call);
        if (error)
            note_failure(query, error, "", verve_errmsg());
        sent->pending = !error;
        query->pending += !error;
    }
}

json_t *query_finish(struct query *query, verve_endpoint *endpoint)
{
    bool cancelled = false;

    while (query->pending) {
        if (stop_requested() && !query->ignores_stop)
            note_failure(query, -EINTR, "", "interrupted");
        for (uint32_t i = 0; query->error && !cancelled && i < query->count; i++)
            if (query->calls[i].pending)
                verve_cancel(&query->calls[i].call);
        cancelled = query->error;
        verve_wait(endpoint, STOP_CHECK_NS);
    }
    free(query->question);
    free(query->calls);
    if (!query->error)
        return query->replies;
    json_decref(query->replies);
    return NULL;
}
