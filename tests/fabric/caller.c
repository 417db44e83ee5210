/*
 * fabric-caller ADDRESS TOS...: one endpoint with a session for each TOS, to `verve-bench serve`.
 * For each size on its standard input it echoes that many bytes on every session, and prints "ok"
 * or why not.
 */
#include <verve.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SESSIONS_MAX 4
#define LONGEST      (1 << 20)
#define ECHO         1

static const char *echo(verve_session *session, size_t len)
{
    static unsigned char request[LONGEST];
    static unsigned calls;
    calls++;
    for (size_t i = 0; i < len; i++)
        request[i] = (unsigned char)(i % 251 + calls);
    struct verve_call call = {.method = ECHO, .request = request, .request_len = len};
    if (verve_invoke(session, &call))
        return verve_errmsg();
    return call.reply_len == len && !memcmp(call.reply, request, len) ? NULL : "the reply differs";
}

static int read_size(verve_endpoint *endpoint, size_t *len)
{
    char line[32];
    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0)
        verve_wait(endpoint, 10000000);
    if (!fgets(line, sizeof(line), stdin))
        return 0;
    *len = strtoul(line, NULL, 10);
    return *len <= LONGEST;
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    verve_session *sessions[SESSIONS_MAX];
    int count = argc - 2;
    verve_config *overrides = verve_config_new();
    int failed = count < 1 || count > SESSIONS_MAX || verve_open(&endpoint, NULL);
    for (int i = 0; i < count && !failed; i++)
        failed = verve_config_set(overrides, "tos", argv[i + 2]) ||
                 verve_connect(endpoint, argv[1], overrides, &sessions[i]);
    verve_config_free(overrides);
    if (failed) {
        fprintf(stderr, "fabric-caller: %s\n", verve_errmsg());
        return 1;
    }
    for (size_t len; read_size(endpoint, &len);) {
        const char *failure = NULL;
        for (int i = 0; i < count && !failure; i++)
            failure = echo(sessions[i], len);
        puts(failure ? failure : "ok");
        fflush(stdout);
    }
    return verve_close(endpoint);
}
