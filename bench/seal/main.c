/* What a credential costs. The VERVE_* variables give the credential and the transport. */
#include "base/compiler.h"
#include "crowd.h"
#include "crypto/aead.h"

#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define ROUNDS 200 /* of which the quickest counts */
#define FETCH  3

static _Alignas(CACHE_LINE) char source[MIB], place[MIB];

static double time_cipher(size_t len, int rounds)
{
    uint8_t key[AEAD_KEY_SIZE] = {0};
    uint8_t nonce[AEAD_NONCE_SIZE] = {0};
    uint8_t tag[AEAD_TAG_SIZE];
    struct aead *aead = aead_new(key);
    struct aead_message message = {key, 8, source, place, len};
    size_t count = MIB / len;
    double least = 1e18;
    check(!aead);
    for (int round = 0; round < rounds; round++) {
        double start = now_ns();
        for (size_t i = 0; i < count; i++)
            check(!aead_seal(aead, nonce, &message, tag));
        double each = (now_ns() - start) / (double)count;
        least = MIN(least, each);
    }
    aead_free(aead);
    return least;
}

static void print_cipher(void)
{
    for (size_t len = 64; len <= MIB; len *= len == 64 ? 64 : 16) {
        double ns = time_cipher(len, ROUNDS);
        printf("sealing %zu bytes: %.0f ns, %.1f GB/s\n", len, ns, (double)len / ns);
    }
}

static void on_received(verve_request *request, int status, void *arg)
{
    (void)arg;
    check(status || verve_reply(request, NULL, 0));
}

static void fetch(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    check(verve_receive(request, &(struct iovec){place, MIB}, 1, on_received, NULL));
}

static void note_done(struct verve_call *call)
{
    check(call->status);
    call->arg = NULL;
}

/* One thread polls both ends, and times each. */
static void print_bodies(void)
{
    verve_endpoint *ends[] = {open_patient("auto"), open_patient("auto")};
    verve_session *session = NULL;
    char address[64];
    serve(ends[1], address);
    check(verve_register(ends[0], source, MIB) || verve_register(ends[1], place, MIB) ||
          verve_handle(ends[1], FETCH, fetch, NULL, 0) ||
          verve_connect(ends[0], address, NULL, &session));
    double least[3] = {1e18, 1e18, 1e18};
    for (int round = 0; round < 10 * ROUNDS; round++) {
        struct iovec body = {source, MIB};
        struct verve_call call = {
            .method = FETCH, .body = &body, .body_count = 1, .done = note_done, .arg = &call};
        double spent[3] = {[2] = time_cipher(MIB, 1)}; /* in turn, as the CPU's speed drifts */
        memset(place, 0, CACHE_LINE);
        check(verve_submit(session, &call));
        for (int end = 0; call.arg; end = !end) {
            double start = now_ns();
            verve_poll(ends[end]);
            spent[end] += now_ns() - start;
        }
        for (int end = 0; end < 3; end++)
            least[end] = MIN(least[end], spent[end]);
    }
    check(memcmp(source, place, MIB) != 0);
    printf("a body of 1 MiB: sender %.1f us, receiver %.1f us; the cipher alone %.1f us\n",
           least[0] / 1e3, least[1] / 1e3, least[2] / 1e3);
}

static double cpu_ms(void)
{
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return 1e3 * (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e3;
}

static void print_peers(int peers)
{
    verve_endpoint *server = open_patient("auto");
    char address[64];
    int report[2];
    serve(server, address);
    check(pipe(report));
    double heap = (double)mallinfo2().uordblks;
    double cpu = cpu_ms();
    pid_t crowd = crowd_start(address, peers, 1, report[1]);
    close(report[1]);
    while (poll(&(struct pollfd){report[0], POLLIN, 0}, 1, 0) == 0)
        verve_wait(server, 100 * MILLISECOND);
    uint64_t counters[VERVE_COUNTER_COUNT];
    check(verve_counters(server, counters, VERVE_COUNTER_COUNT) ||
          counters[VERVE_SESSIONS] != (uint64_t)peers);
    printf("%d peers, each with one session and one call: %.0f bytes and %.2f ms of the server's "
           "CPU each\n",
           peers, ((double)mallinfo2().uordblks - heap) / peers, (cpu_ms() - cpu) / peers);
    child_end(crowd);
}

int main(int argc, char **argv)
{
    const char *what = argc == 2 ? argv[1] : "";
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    for (size_t i = 0; i < MIB; i++)
        source[i] = (char)(i % 251);
    if (!strcmp(what, "cipher")) {
        print_cipher();
    } else if (!strcmp(what, "bodies")) {
        print_bodies();
    } else if (!strcmp(what, "peers")) {
        print_peers(1000);
    } else {
        fputs("Usage: bench-seal cipher|bodies|peers\n", stderr);
        return 2;
    }
    return 0;
}
