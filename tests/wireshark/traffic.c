/* wireshark-traffic serve|call ADDRESS: one of each kind of exchange, for a capture. */
#include "verve.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum method {
    ECHO = 1,
    FAIL,
    UNKNOWN
};

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    verve_reply(request, data, len);
}

static void fail(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    verve_fail_with(request, 7, "no such key");
}

static int invoke(verve_session *session, enum method method, size_t len, const char *trace)
{
    static const char data[40000] = "hello";
    struct verve_call call = {.method = method, .request = data, .request_len = len};
    return trace && verve_set_trace(&call, trace) ? -EINVAL : verve_invoke(session, &call);
}

static int make_calls(verve_endpoint *endpoint, const char *address)
{
    verve_session *session;
    return verve_connect(endpoint, address, NULL, &session) || invoke(session, ECHO, 5, NULL) ||
           invoke(session, ECHO, 40000, NULL) ||
           invoke(session, ECHO, 3, "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01") ||
           invoke(session, FAIL, 0, NULL) != -EREMOTEIO ||
           invoke(session, UNKNOWN, 0, NULL) != -ENOSYS;
}

/* Returns only if it fails. */
static int serve(verve_endpoint *endpoint, const char *address)
{
    if (!verve_handle(endpoint, ECHO, echo, NULL, 0) &&
        !verve_handle(endpoint, FAIL, fail, NULL, 0) && !verve_listen(endpoint, address))
        while (verve_wait(endpoint, VERVE_FOREVER) >= 0)
            continue;
    return 1;
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint = NULL;
    int failed = argc != 3 || verve_open(&endpoint, NULL) ||
                 (strcmp(argv[1], "serve") != 0 ? make_calls : serve)(endpoint, argv[2]);
    if (failed)
        fprintf(stderr, "%s\n", verve_errmsg());
    verve_close(endpoint);
    return failed;
}
