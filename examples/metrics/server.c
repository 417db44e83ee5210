/*
 * metrics-server ADDRESS PORT: the hello server on a thread of its own, while the main one serves
 * its metrics over HTTP at 127.0.0.1:PORT. Each request that fails is logged.
 */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>
#include <verve.h>

static void greet(verve_request *request, const void *name, size_t len, void *arg)
{
    char text[80];
    (void)arg;
    if (len > 60) {
        verve_fail_with(request, 1, "a name has at most 60 bytes");
        return;
    }
    int used = snprintf(text, sizeof(text), "Hello, %.*s!", (int)len, (const char *)name);
    verve_reply(request, text, (size_t)used);
}

static void log_failure(const struct verve_observation *seen, void *arg)
{
    (void)arg;
    if (seen->status)
        fprintf(stderr, "method %u from %s: %s\n", seen->method, seen->peer,
                strerror(-seen->status));
}

/* Returns a negative number if it fails. */
static int listen_for_http(const char *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)strtol(port, NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 16)
               ? -1
               : listener;
}

/* Whatever it asks for. */
static void answer_scrape(int scraper, verve_endpoint *endpoint)
{
    const struct timeval patience = {.tv_sec = 2};
    char request[4096] = "";
    setsockopt(scraper, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(scraper, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    for (size_t len = 0; !strstr(request, "\r\n\r\n");) {
        ssize_t got = read(scraper, request + len, sizeof(request) - 1 - len);
        if (got <= 0)
            return;
        len += (size_t)got;
    }
    char *metrics = verve_metrics(&endpoint, 1, 0);
    dprintf(scraper, "HTTP/1.0 %s\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n%s",
            metrics ? "200 OK" : "500 Internal Server Error", metrics ? metrics : verve_errmsg());
    free(metrics);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: metrics-server ADDRESS PORT\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    int listener = listen_for_http(argv[2]);
    if (listener < 0) {
        perror("cannot listen for HTTP");
        return 1;
    }
    verve_endpoint *endpoint;
    if (verve_open(&endpoint, NULL) || verve_handle(endpoint, 1, greet, NULL, 0) ||
        verve_name_method(endpoint, 1, "greet") || verve_observe(endpoint, log_failure, NULL) ||
        verve_listen(endpoint, argv[1]) || verve_start(endpoint)) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    for (;;) {
        int scraper = accept(listener, NULL, NULL);
        if (scraper < 0)
            continue;
        answer_scrape(scraper, endpoint);
        close(scraper);
    }
}
