#include "survey.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stop.h"

struct inquiry {
    struct verve_call call; /* first, so that the callback finds its inquiry */
    bool pending;
};

static void note_failure(struct survey *survey, int error, const char *prefix, const char *cause)
{
    if (survey->error)
        return;
    survey->error = error;
    snprintf(survey->problem, sizeof(survey->problem), "%s%s", prefix, cause);
}

static void take_reply(struct survey *survey, const struct verve_call *call)
{
    json_t *reply = call->reply_len ? json_loadb(call->reply, call->reply_len, 0, NULL) : NULL;
    const char *refusal = json_string_value(json_object_get(reply, "error"));

    if (!json_is_object(reply))
        note_failure(survey, -EPROTO, "", "it is not a verve-bench server");
    else if (refusal)
        note_failure(survey, -EREMOTEIO, "the server says: ", refusal);
    else if (json_array_append(survey->replies, reply))
        note_failure(survey, -ENOMEM, "", "out of memory");
    json_decref(reply);
}

static void on_reply(struct verve_call *call)
{
    struct survey *survey = call->arg;

    ((struct inquiry *)call)->pending = false;
    survey->pending--;
    if (call->status == 0)
        take_reply(survey, call);
    else if (call->status == -ENOSYS)
        note_failure(survey, -EPROTO, "", "it is not a verve-bench server");
    else
        note_failure(survey, call->status, "", verve_errmsg());
}

void survey_start(struct survey *survey, verve_session **sessions, uint32_t count, json_t *question)
{
    survey->question = json_dumps(question, JSON_COMPACT);
    survey->inquiries = calloc(count, sizeof(*survey->inquiries));
    survey->replies = json_array();
    json_decref(question);
    if (!survey->question || !survey->inquiries || !survey->replies) {
        note_failure(survey, -ENOMEM, "", "out of memory");
        return;
    }
    for (; survey->count < count && !survey->error; survey->count++) {
        struct inquiry *inquiry = &survey->inquiries[survey->count];
        inquiry->call = (struct verve_call){
            .method = survey->method,
            .flags = survey->patient ? 0 : VERVE_CALL_FAIL_FAST,
            .request = survey->question,
            .request_len = strlen(survey->question),
            .timeout_ns = survey->timeout > 0 ? (int64_t)(survey->timeout * 1e9) : VERVE_FOREVER,
            .done = on_reply,
            .arg = survey,
        };
        int error = verve_submit(sessions[survey->count], &inquiry->call);
        if (error)
            note_failure(survey, error, "", verve_errmsg());
        inquiry->pending = !error;
        survey->pending += !error;
    }
}

json_t *survey_finish(struct survey *survey, verve_endpoint *endpoint)
{
    bool cancelled = false;

    while (survey->pending) {
        if (stop_requested() && !survey->past_a_stop)
            note_failure(survey, -EINTR, "", "interrupted");
        for (uint32_t i = 0; survey->error && !cancelled && i < survey->count; i++)
            if (survey->inquiries[i].pending)
                verve_cancel(&survey->inquiries[i].call);
        cancelled = survey->error;
        verve_wait(endpoint, STOP_CHECK_NS);
    }
    free(survey->question);
    free(survey->inquiries);
    if (!survey->error)
        return survey->replies;
    json_decref(survey->replies);
    return NULL;
}
