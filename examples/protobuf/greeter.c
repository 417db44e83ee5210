/*
 * protobuf-greeter ADDRESS: serves greeter.proto.
 * protobuf-greeter ADDRESS[,ADDRESS...] NAME: calls whichever of those servers is up.
 */
#include "greeter.pb-c.h"

#include <stdio.h>
#include <stdlib.h>
#include <verve.h>

enum failure {
    BAD_REQUEST = 1,
    NO_ROOM
};

/* Packs it where the library will send it from. */
static void reply_with(verve_request *request, const ProtobufCMessage *message)
{
    void *slot = verve_reply_slot(request, protobuf_c_message_get_packed_size(message));
    if (slot)
        verve_reply(request, slot, protobuf_c_message_pack(message, slot));
    else
        verve_fail_with(request, NO_ROOM, verve_errmsg());
}

static void greet(verve_request *request, const void *data, size_t len, void *arg)
{
    Greeter__GreetRequest *asked = greeter__greet_request__unpack(NULL, len, data);
    Greeter__GreetReply reply = GREETER__GREET_REPLY__INIT;
    char text[80];
    (void)arg;
    if (asked && asked->name[0]) {
        snprintf(text, sizeof(text), "Hello, %.60s!", asked->name);
        reply.text = text;
        reply_with(request, &reply.base);
    } else {
        verve_fail_with(request, BAD_REQUEST, "a GreetRequest needs a name");
    }
    greeter__greet_request__free_unpacked(asked, NULL);
}

/* Returns the reply, which the caller frees; or NULL, having said why. */
static void *invoke(verve_session *session, uint16_t method, const ProtobufCMessage *message,
                    const ProtobufCMessageDescriptor *reply_type)
{
    struct verve_call call = {.method = method, .flags = VERVE_CALL_IDEMPOTENT};
    void *packed = malloc(protobuf_c_message_get_packed_size(message) + 1);
    void *reply = NULL;
    call.request = packed;
    call.request_len = packed ? protobuf_c_message_pack(message, packed) : 0;
    if (packed && !verve_invoke(session, &call))
        reply = protobuf_c_message_unpack(reply_type, NULL, call.reply_len, call.reply);
    if (!reply)
        fprintf(stderr, "%s\n", call.status ? verve_errmsg() : "no memory, or a malformed reply");
    free(packed);
    return reply;
}

static int ask(verve_session *servers, char *name)
{
    Greeter__GreetRequest request = GREETER__GREET_REQUEST__INIT;
    request.name = name;
    Greeter__GreetReply *reply = invoke(servers, GREETER__METHOD__METHOD_GREET, &request.base,
                                        &greeter__greet_reply__descriptor);
    if (!reply)
        return 1;
    puts(reply->text);
    greeter__greet_reply__free_unpacked(reply, NULL);
    return 0;
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    verve_session *servers = NULL;
    if (argc != 2 && argc != 3) {
        fputs("Usage: protobuf-greeter ADDRESS[,ADDRESS...] [NAME]\n", stderr);
        return 2;
    }
    if (verve_open(&endpoint, NULL) ||
        (argc == 3 ? verve_connect_pool(endpoint, argv[1], NULL, &servers)
                   : verve_handle(endpoint, GREETER__METHOD__METHOD_GREET, greet, NULL, 0) ||
                         verve_listen(endpoint, argv[1]))) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    while (!servers)
        verve_wait(endpoint, VERVE_FOREVER);
    int status = ask(servers, argv[2]);
    verve_close(endpoint);
    return status;
}
