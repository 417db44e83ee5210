/* Registration, the memlock limit and fork, on verbs. */
#include "link/harness.h"
#include "link/memlock.h"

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
    cr_assert_eq(nic_register(far.nic, memory, 8193), -EEXIST);
    cr_assert_eq(nic_register(far.nic, memory, 0), -EINVAL);
    assert_ok(nic_unregister(near.nic, memory));
    cr_assert(has_key(memory, 8192));
    assert_ok(nic_unregister(near.nic, memory));
    cr_assert_not(has_key(memory, 1));
    cr_assert_eq(nic_unregister(near.nic, memory), -ENOENT);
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
