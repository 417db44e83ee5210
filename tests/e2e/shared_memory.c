/* What is particular to sessions on one host. */
#include "e2e/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

static void need_shm(void)
{
    rig_init();
    if (link_under_test() != VERVE_TRANSPORT_SHM)
        cr_skip_test("VERVE_TRANSPORTS=shm runs this");
}

TestSuite(shared_memory, .init = need_shm, .fini = rig_fini, .timeout = 240);

struct ring {
    char *base;
    size_t len;
};

/* This process's rings, of which `writable` ones are those that it sends on. Returns how many. */
static size_t find_rings(struct ring *rings, size_t room, bool writable)
{
    char line[512];
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof(line), maps) && count < room) {
        void *start;
        void *end;
        char mode[8];
        if (strstr(line, "memfd:verve") && sscanf(line, "%p-%p %4s", &start, &end, mode) == 3 &&
            (mode[1] == 'w') == writable)
            rings[count++] = (struct ring){start, (size_t)((char *)end - (char *)start)};
    }
    fclose(maps);
    return count;
}

Test(shared_memory, a_peer_on_this_host__gets_it_unless_either_end_says_not)
{
    start_pair("transports=udp,sm", "transports=udp,shm");
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_SHM);
    verve_session *other = dial(rig.client, rig.address, "transports=udp");
    check_echo(other);
    cr_assert_eq(describe(other).transport, VERVE_TRANSPORT_UDP);
    check_echo_of(rig.session, MIB);
}

Test(shared_memory, auto_and_all__choose_it)
{
    start_pair("transports=auto", "transports=all");
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_SHM);
    close_endpoint(rig.client);
    start_client("transports=auto");
    check_echo(rig.session);
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_SHM);
}

static char logged[4096];

static void keep_fallbacks(enum verve_log_level level, const char *message, void *arg)
{
    (void)level, (void)arg;
    if (strstr(message, "cannot use shm"))
        snprintf(logged, sizeof(logged), "%s", message);
}

Test(shared_memory, when_it_cannot_be_set_up__the_next_transport_is_used)
{
    start_pair("transports=udp,shm", "transports=udp,shm");
    verve_set_logger(VERVE_LOG_DEBUG, keep_fallbacks, NULL);
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = 200;
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    verve_session *last = NULL;
    for (int i = 0; i < 50; i++)
        check_echo(last = dial(rig.client, rig.address, ""));
    cr_assert_eq(describe(last).transport, VERVE_TRANSPORT_UDP);
    assert_mentions(logged, "ulimit -n");
}

Test(shared_memory, a_thousand_sessions__take_bounded_memory_and_wake_from_idleness)
{
    static verve_session *sessions[1000];
    static struct ring rings[4000];
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur < 4096)
        cr_skip_test("needs ulimit -Hn of 4096");
    start_pair("", "");
    for (size_t i = 0; i < COUNT_OF(sessions); i++)
        sessions[i] = dial(rig.client, rig.address, "");
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(sessions); i++)
            check_echo_of(sessions[i], i % 100 ? 32 : MIB);
        run_for(10 * MILLISECOND);
    }
    size_t bytes = 0;
    for (size_t i = find_rings(rings, COUNT_OF(rings), true); i--;)
        bytes += rings[i].len;
    cr_assert(bytes > 2 * 30 * MIB && bytes < 2 * 50 * MIB, "%zu", bytes);
    close_endpoint(rig.client);
    run_until(!find_rings(rings, 1, true) && !find_rings(rings, 1, false));
}

Test(shared_memory, a_peers_ring__cannot_be_made_writable)
{
    struct ring rings[2];
    start_pair("", "");
    cr_assert_eq(find_rings(rings, 2, false), 2);
    cr_assert_neq(mprotect(rings[0].base, rings[0].len, PROT_READ | PROT_WRITE), 0);
}

static void ignore_result(struct verve_call *call)
{
    *(bool *)call->arg = true;
}

/* Each round spoils both rings of a new session, in the middle of its calls. */
Test(shared_memory, scribbling__ends_at_most_that_session)
{
    static char request[20000];
    struct ring ours[2];
    start_pair("", "");
    cr_assert_eq(find_rings(ours, 2, true), 2);
    for (int round = 0; round < 100; round++) {
        struct ring rings[4];
        bool done = false;
        verve_session *victim = dial(rig.client, rig.address, "");
        check_echo(victim);
        struct verve_call call = {.method = ECHO,
                                  .request = request,
                                  .request_len = (size_t)random() % sizeof(request),
                                  .done = ignore_result,
                                  .arg = &done};
        assert_ok(verve_submit(victim, &call) || verve_flush(rig.client));
        cr_assert_eq(find_rings(rings, 4, true), 4);
        for (int i = 0; i < 400; i++) {
            const struct ring *ring = &rings[i % 4];
            if (ring->base != ours[0].base && ring->base != ours[1].base)
                ring->base[(size_t)random() % (512u << round % 6)] = (char)random();
        }
        check_echo_of(rig.session, 10000);
        assert_ok(verve_disconnect(victim));
        run_until(done && find_rings(rings, 4, true) == 2);
    }
    cr_assert_gt(rig.connected.downs, 0);
}

Test(shared_memory, shm_dir__is_left_empty_and_cleared_of_a_killed_servers_socket)
{
    char folder[] = "/tmp/verve-shm-XXXXXX";
    char settings[64];
    struct sockaddr_un stale = {.sun_family = AF_UNIX};
    cr_assert_not_null(mkdtemp(folder));
    int empty = count_entries(folder);
    snprintf(stale.sun_path, sizeof(stale.sun_path), "%s/verve-0123456789abcdef", folder);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    cr_assert(!bind(fd, (struct sockaddr *)&stale, sizeof(stale)) && !close(fd) &&
              !utimes(stale.sun_path, (struct timeval[2]){0}));
    snprintf(settings, sizeof(settings), "shm_dir=%s", folder);
    start_pair(settings, settings);
    cr_assert_eq(count_entries(folder), empty);
    cr_assert_eq(rmdir(folder), 0);

    verve_endpoint *endpoint;
    cr_assert_eq(try_open(&endpoint, settings), -ENOENT);
    assert_mentions(verve_errmsg(), "shm_dir");
}
