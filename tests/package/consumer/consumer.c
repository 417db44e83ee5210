/* An application outside the tree, in the common subset of C and C++. It makes one call to itself
 * over loopback. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <verve.h>

enum {
    ECHO = 1
};

/* The library has a function of this name inside; the two must not meet. */
int thread_start(void);
int thread_start(void)
{
    abort();
}

static void check(int result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", what, verve_errmsg());
        exit(1);
    }
}

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    check(verve_reply(request, data, len), "reply");
}

static verve_endpoint *open_endpoint(void)
{
    verve_endpoint *endpoint = NULL;
    verve_config *config = verve_config_new();

    check(config ? verve_config_set(config, "transports", "udp") : -1, "configure");
    check(verve_open(&endpoint, config), "open");
    verve_config_free(config);
    return endpoint;
}

int main(void)
{
    verve_endpoint *endpoint = open_endpoint();
    struct verve_endpoint_info info;
    verve_session *session = NULL;
    struct verve_call call;

    check(verve_handle(endpoint, ECHO, echo, NULL, 0), "handle");
    check(verve_listen(endpoint, "127.0.0.1:0"), "listen");
    check(verve_describe(endpoint, &info, sizeof(info)), "describe");
    check(verve_connect(endpoint, info.address, NULL, &session), "connect");

    memset(&call, 0, sizeof(call));
    call.method = ECHO;
    call.request = "hello";
    call.request_len = strlen("hello");
    check(verve_invoke(session, &call), "invoke");
    printf("%.*s from %s, header %s\n", (int)call.reply_len, (const char *)call.reply,
           verve_version(), VERVE_VERSION);

    check(verve_close(endpoint), "close");
    return 0;
}
