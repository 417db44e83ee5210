/*
 * epoll-service ADDRESS: the hello server inside a program's own event loop. SIGUSR1 prints its
 * metrics. SIGINT or SIGTERM makes it finish the requests that it has, and stop.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <verve.h>

#define DRAIN_NS 5000000000

/* A slow handler: it runs on a worker thread, so it may wait, here for a pretend database. */
static void greet(verve_request *request, const void *name, size_t len, void *arg)
{
    char text[80];
    (void)arg;
    usleep(1000);
    int used =
        snprintf(text, sizeof(text), "Hello, %.*s!", len < 60 ? (int)len : 60, (const char *)name);
    verve_reply(request, text, (size_t)used);
}

static int watch(int epoll, int fd)
{
    return epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

/* Returns whether to go on. */
static int on_signal(int signals, verve_endpoint *endpoint)
{
    struct signalfd_siginfo signal;
    if (read(signals, &signal, sizeof(signal)) != sizeof(signal) || signal.ssi_signo != SIGUSR1)
        return 0;
    char *metrics = verve_metrics(&endpoint, 1, 0);
    fputs(metrics ? metrics : verve_errmsg(), stdout);
    fflush(stdout);
    free(metrics);
    return 1;
}

static int run(verve_endpoint *endpoint, int signals)
{
    int epoll = epoll_create1(0);
    if (watch(epoll, signals) || watch(epoll, verve_fd(endpoint))) {
        perror("epoll");
        return 1;
    }
    for (int running = 1; running;) {
        /* -EAGAIN: there was work, so only look at the other descriptors. */
        int timeout_ms = verve_poll(endpoint) > 0 || verve_arm(endpoint) == -EAGAIN ? 0 : -1;
        struct epoll_event events[2];
        int count = epoll_wait(epoll, events, 2, timeout_ms);
        for (int i = 0; i < count; i++)
            if (events[i].data.fd == signals)
                running = on_signal(signals, endpoint);
    }
    return verve_drain(endpoint, DRAIN_NS) != 0;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: epoll-service ADDRESS\n", stderr);
        return 2;
    }
    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGUSR1);
    sigprocmask(SIG_BLOCK, &handled, NULL);

    verve_endpoint *endpoint;
    if (verve_open(&endpoint, NULL) || verve_handle(endpoint, 1, greet, NULL, VERVE_HANDLER_SLOW) ||
        verve_listen(endpoint, argv[1])) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    int status = run(endpoint, signalfd(-1, &handled, 0));
    verve_close(endpoint);
    return status;
}
