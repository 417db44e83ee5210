/* Registration, the memlock limit and fork, on verbs. */
#include "link/harness.h"
#include "link/memlock.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

TestSuite(nic, .init = harness_init, .fini = close_all);

static bool has_key(const char *base, size_t len)
{
    uint32_t key;
    return far.link->ops->find_key(far.link, base, len, &key);
}

Test(nic, nic_register__is_shared_counted_and_exact)
{
    only_on_verbs();
    open_both();
    char *memory = registered_sge(&near, 8192).base;
    cr_assert(has_key(memory + 100, 8092));
    cr_assert_not(has_key(memory + 100, 8093));
    cr_assert_not(has_key(memory - 1, 2));
    cr_assert_not(has_key(memory + 1, SIZE_MAX));
    cr_assert_not(has_key(far.link->packet, 8));

    assert_ok(nic_register(far.nic, memory, 8192));
    cr_assert_eq(nic_register(far.nic, memory, 0), -EINVAL);
    assert_ok(nic_unregister(near.nic, memory));
    cr_assert(has_key(memory, 8192));
    assert_ok(nic_unregister(near.nic, memory));
    cr_assert_not(has_key(memory, 1));
    cr_assert_eq(nic_unregister(near.nic, memory), -ENOENT);
}

/* Sends a packet from there, whose bytes the receiver checks. Returns the key. */
static uint32_t send_packet_at(struct owner *owner, char *memory)
{
    struct link *link = near.link;
    struct sge payload = {memory + 24, 200, 0};
    cr_assert(link->ops->find_key(link, payload.base, payload.len, &payload.key));
    owner->sent++;
    memcpy(link->packet, memory, 24);
    link->ops->send_from(link, owner->path, 24, &payload);
    pump_until(far.received == owner->sent && link->completed == link->posted);
    return payload.key;
}

static uint32_t send_from(struct owner *owner, char *memory)
{
    fill_packet(memory, owner->sent, 224);
    return send_packet_at(owner, memory);
}

Test(nic, nic_register__pins_the_pages_that_are_there_now)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    open_both();
    struct owner *owner = connect_ends().near;
    link_options.pages.mode = HUGEPAGES_OFF;
    size_t page = (size_t)getpagesize();
    char *memory = registered_sge(&near, 4 * page).base;
    const struct {
        size_t first, count;
    } ranges[] = {{0, 4}, {0, 2}, {0, 3}, {1, 1}};
    uint32_t key = send_from(owner, memory + page);
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        char *base = memory + ranges[i].first * page;
        size_t len = ranges[i].count * page;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
        cr_assert_eq(mmap(base, len, PROT_READ | PROT_WRITE, flags, -1, 0), base);
        assert_ok(nic_register(far.nic, base, len));
        uint32_t stale = key;
        key = send_from(owner, memory + page);
        cr_assert_neq(key, stale);
    }
    cr_assert_not(has_key(memory, 3 * page), "no one registration has all of these pages");
    assert_ok(nic_unregister(near.nic, memory));
    send_from(owner, memory + 2 * page);
}

Test(nic, nic_register__takes_a_read_only_file_for_sending)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    open_both();
    struct owner *owner = connect_ends().near;
    char packet[224];
    fill_packet(packet, owner->sent, sizeof(packet));
    int file = memfd_create("packet", MFD_CLOEXEC);
    cr_assert_eq(write(file, packet, sizeof(packet)), sizeof(packet));
    char *mapped = mmap(NULL, sizeof(packet), PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    assert_ok(nic_register(near.nic, mapped, sizeof(packet)));
    send_packet_at(owner, mapped);
    struct iovec place[] = {{packet, sizeof(packet)}, {mapped, 0}, {mapped + 100, 1}};
    assert_ok(nic_check_destination(far.nic, place, 2));
    cr_assert_eq(nic_check_destination(far.nic, place, 3), -EFAULT);
    assert_contains(verve_errmsg(), "serve only for sending");
    assert_ok(nic_unregister(near.nic, mapped));
    assert_ok(nic_check_destination(far.nic, place, 3));

    munmap(mapped, sizeof(packet));
    cr_assert_eq(nic_register(near.nic, (void *)4096, 1), -EFAULT);
    assert_contains(verve_errmsg(), "must be mapped and readable");
}

Test(nic, nic_register__a_pool_that_every_endpoint_registers_is_pinned_once)
{
    only_on_verbs();
    limit_memlock(8 * MIB);
    assert_ok(end_open(&far, transport_under_test()));
    static char pool[4 * MIB];
    for (int i = 0; i < 8; i++)
        assert_ok(nic_register(far.nic, pool, sizeof(pool)));
    for (int i = 0; i < 8; i++) {
        cr_assert(has_key(pool, sizeof(pool)));
        assert_ok(nic_unregister(far.nic, pool));
    }
    cr_assert_not(has_key(pool, 1));
}

Test(nic, memlock__two_endpoints_fit_8_mib_with_one_to_spare)
{
    only_on(VERVE_TRANSPORT_RC, VERVE_TRANSPORT_RC);
    limit_memlock(8 * MIB);
    link_options.receive_ring = 0;
    static struct end ud[2];
    for (int i = 0; i < 2; i++) {
        assert_ok(end_open(&ud[i], VERVE_TRANSPORT_UD));
        assert_ok(end_open(i ? &far : &near, VERVE_TRANSPORT_RC));
    }
    cr_assert_eq(ud[0].link->receive_ring, 256);
    cr_assert_eq(near.link->bounce.len, 8 * BULK_QP_BOUNCE_SIZE);
    for (int i = 0; i < 4; i++) {
        struct connection paths = connect_ends();
        connect_paths(&ud[0], &ud[1]);
        connect_bulk_qps(paths);
        connect_bulk_qps((struct connection){paths.far, paths.near});
        exchange(paths, 1000);
    }
    registered_sge(&near, MIB);

    static char more[4 * MIB];
    cr_assert_eq(nic_register(near.nic, more, sizeof(more)), -ENOMEM);
    assert_contains(verve_errmsg(), "needs 4096 KiB");
    assert_contains(verve_errmsg(), "limit is 8192 KiB");
    assert_contains(verve_errmsg(), "ulimit -l ");
    end_close(&ud[0]);
    end_close(&ud[1]);
}

Test(nic, memlock__too_low_to_open_a_link)
{
    only_on_verbs();
    limit_memlock(64 * KIB);
    cr_assert_eq(end_open(&near, transport_under_test()), -ENOMEM);
    assert_contains(verve_errmsg(), "limit is 64 KiB");
    assert_contains(verve_errmsg(), "ulimit -l 8192");
}

Test(nic, memlock__plenty_gives_large_rings)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_UD);
    if (memlock_limit() < 256 * MIB)
        cr_skip_test("needs a higher memlock limit");
    link_options.receive_ring = 0;
    assert_ok(end_open(&near, VERVE_TRANSPORT_UD));
    cr_assert_eq(near.link->receive_ring, 2048);
}

Test(nic, nic_open__a_forked_child_gets_its_own)
{
    only_on_verbs();
#ifdef __SANITIZE_THREAD__
    cr_skip_test("ThreadSanitizer cannot start a thread after a fork");
#endif
    open_both();
    struct connection connection = connect_ends();
    exchange(connection, 32);
    pid_t child = fork();
    if (child == 0) {
        near.link->ops->close(near.link); /* must leave the parent's queues alone */
        struct end own;
        int error = end_open(&own, transport_under_test());
        end_close(&own);
        _exit(error ? 1 : 0);
    }
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    exchange(connection, FULL);
}

Test(nic, send__after_a_change_of_user_names_that_cause)
{
    only_on_verbs();
#ifdef SIMULATED_NIC
    cr_skip_test("only a kernel checks credentials");
#endif
    if (!getenv("LAB_DEVICE") || geteuid() != 0)
        cr_skip_test("needs root on Soft-RoCE");
    open_both();
    struct connection connection = connect_ends();
    exchange(connection, 32);
    cr_assert_eq(seteuid(65534), 0);
    queue_packet(connection.near, 32);
    pump_until(connection.near->failures);
    cr_assert_eq(seteuid(0), 0);
    assert_contains(connection.near->reason, "drop privileges before verve_open");
}
