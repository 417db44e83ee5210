#include "answer.h"

#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "protocol.h"

json_t *answer_parse(verve_request *request, const void *data, size_t len, const char *format, ...)
{
    json_error_t error = {.text = "it is empty"};
    json_t *document = len ? json_loadb(data, len, 0, &error) : NULL;
    va_list fields;

    va_start(fields, format);
    int failed = !document || json_vunpack_ex(document, &error, 0, format, fields);
    va_end(fields);
    if (!failed)
        return document;
    json_decref(document);
    answer_refusal(request, "the request is malformed: %s", error.text);
    return NULL;
}

void answer_failed(verve_request *request)
{
    say("cannot reply: %s", verve_errmsg());
    verve_fail(request, FAILURE_NO_REPLY);
}

void answer_text(verve_request *request, const char *json)
{
    if (verve_reply(request, json, strlen(json)))
        answer_failed(request);
}

void answer(verve_request *request, const json_t *reply)
{
    char *text = json_dumps(reply, JSON_COMPACT);

    if (text)
        answer_text(request, text);
    else
        verve_fail(request, FAILURE_NO_REPLY);
    free(text);
}

void answer_refusal(verve_request *request, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_t *reply = json_pack("{s:o}", "error", json_vsprintf(format, arguments));
    va_end(arguments);
    answer(request, reply);
    json_decref(reply);
}
