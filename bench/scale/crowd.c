#include "crowd.h"

#include "base/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void check(int error)
{
    if (!error)
        return;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, verve_errmsg());
    _exit(1);
}

double now_ns(void)
{
    return (double)clock_from_kernel();
}

verve_endpoint *open_patient(const char *receive_ring)
{
    verve_endpoint *endpoint = NULL;
    verve_config *config = verve_config_new();
    check(!config || verve_config_set(config, "transports", "ud") ||
          verve_config_set(config, "peer_timeout", "1h") ||
          verve_config_set(config, "call_timeout", "none") ||
          verve_config_set(config, "receive_ring", receive_ring) ||
          verve_config_load(config, NULL, NULL) || verve_open(&endpoint, config));
    verve_config_free(config);
    return endpoint;
}

static void answer(verve_request *request, const void *data, size_t len, void *echoes)
{
    if (echoes)
        check(verve_reply(request, data, len));
}

void serve(verve_endpoint *endpoint, char address[64])
{
    struct verve_endpoint_info info = {0};
    check(verve_handle(endpoint, ECHO, answer, endpoint, 0) ||
          verve_handle(endpoint, HOLD, answer, NULL, 0) || verve_listen(endpoint, "127.0.0.1:0") ||
          verve_describe(endpoint, &info, sizeof(info)));
    memcpy(address, info.address, 64);
}

static pid_t child_start(void)
{
    fflush(stdout);
    pid_t child = fork();
    check(child < 0 || (!child && prctl(PR_SET_PDEATHSIG, SIGKILL)));
    return child;
}

static void count_done(struct verve_call *call)
{
    check(call->status);
    --*(int *)call->arg;
}

static void join(const char *address, struct verve_call *calls, int sessions)
{
    verve_endpoint *endpoint = open_patient("32");
    int left = sessions;
    for (int i = 0; i < sessions; i++) {
        verve_session *session = NULL;
        calls[i] = (struct verve_call){.method = ECHO, .done = count_done, .arg = &left};
        check(verve_connect(endpoint, address, NULL, &session) || verve_submit(session, &calls[i]));
    }
    while (left)
        verve_wait(endpoint, VERVE_FOREVER);
    while (verve_wait(endpoint, 3000000)) /* its last acknowledgements */
        continue;
}

pid_t crowd_start(const char *address, int endpoints, int sessions, int report)
{
    pid_t child = child_start();
    if (child)
        return child;
    struct verve_call *calls = calloc((size_t)sessions, sizeof(*calls));
    check(!calls);
    for (int i = 0; i < endpoints; i++)
        join(address, calls, sessions);
    check(write(report, "", 1) != 1);
    for (;;)
        pause();
}

pid_t server_start(char address[64])
{
    int ends[2];
    check(pipe(ends));
    pid_t child = child_start();
    if (!child) {
        verve_endpoint *endpoint = open_patient("auto");
        serve(endpoint, address);
        check(write(ends[1], address, 64) != 64);
        for (;;)
            verve_wait(endpoint, VERVE_FOREVER);
    }
    close(ends[1]);
    check(read(ends[0], address, 64) != 64);
    close(ends[0]);
    return child;
}

void child_end(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}
