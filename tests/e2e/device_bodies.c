/* Bodies in memory at which the CPU faults. */
#include "e2e/rig.h"

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef SIMULATED_NIC
#define SIZE (1200 * KIB)
#else
#define SIZE (300 * KIB) /* three fit an 8 MiB memlock limit beside the rings */
#endif

/* UD borrows bulk QPs only if RC is allowed too. */
#define BORROWING "transports=ud,rc expected_peers=1000"

SUITE(device_bodies);

/* The request's, the server's, and the reply's. */
static struct device_memory {
    char *address, *contents;
} memories[3];

static size_t copied;

#ifdef SIMULATED_NIC
static void make_device_memory(struct device_memory *memory, verve_endpoint *endpoint)
{
    struct simnic_device_memory *made = simnic_device_memory_new(SIZE);
    *memory = (struct device_memory){made->address, made->contents};
    /* One is a dma-buf, where the provider takes those. */
    if (memory != memories ||
        verve_register_device(endpoint, made->address, SIZE, made->dmabuf_fd, 0, NULL))
        assert_ok(verve_register_device(endpoint, made->address, SIZE, -1, 0, NULL));
}
#else
/* A NIC keeps the pages that it has pinned. */
static void make_device_memory(struct device_memory *memory, verve_endpoint *endpoint)
{
    int fd = memfd_create("device", 0);
    cr_assert(fd >= 0 && !ftruncate(fd, SIZE));
    memory->address = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    memory->contents = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    assert_ok(verve_register_device(endpoint, memory->address, SIZE, -1, 0, NULL));
    assert_ok(mprotect(memory->address, SIZE, PROT_NONE));
}
#endif

static char *reachable(const void *address)
{
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        if ((uintptr_t)address - (uintptr_t)memories[i].address < SIZE)
            return memories[i].contents + ((const char *)address - memories[i].address);
    return (char *)address;
}

static int copy(void *to, const void *from, size_t len, void *arg)
{
    memcpy(reachable(to), reachable(from), len);
    copied += len;
    return arg ? -1 : 0;
}

static struct iovec place;
static int refusal;

static void on_body(verve_request *request, int status, void *arg)
{
    (void)arg;
    assert_ok(status ? verve_fail(request, 2)
                     : verve_replyv(request, NULL, 0, &place, 1, NULL, NULL));
}

static void echo_body(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    place.iov_len = verve_request_body_len(request);
    refusal = verve_receive(request, &place, 1, on_body, NULL);
    if (refusal)
        assert_ok(verve_fail(request, 1));
}

static void start(const char *settings)
{
    start_pair(settings, settings);
    assert_ok(verve_handle(rig.server, OWN, echo_body, NULL, 0));
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        make_device_memory(&memories[i], i == 1 ? rig.server : rig.client);
}

/* `on_device` has a bit for each of `memories`. The request's body is in `pieces`. */
static void check_body(size_t len, unsigned on_device, int pieces)
{
    static char host[3][SIZE];
    static unsigned seed;
    struct iovec body[100];
    char *at[3];
    for (int i = 0; i < 3; i++)
        at[i] = on_device >> i & 1 ? memories[i].address : host[i];
    for (size_t i = 0, count = (size_t)pieces; i < count; i++)
        body[i] = (struct iovec){at[0] + len * i / count, len * (i + 1) / count - len * i / count};
    place.iov_base = at[1];
    fill(reachable(at[0]), len, ++seed);
    struct tracked call = {.call = {.method = OWN,
                                    .body = body,
                                    .body_count = pieces,
                                    .response_body = &(struct iovec){at[2], len},
                                    .response_body_count = 1}};
    submit(rig.session, &call);
    await_status(&call, 0);
    cr_assert(is_filled(reachable(at[2]), len, seed), "%zu bytes, kind %u", len, on_device);
}

static void check_every_kind(void)
{
    const size_t sizes[] = {1, 33, 5000, 70000, SIZE};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (unsigned on_device = 1; on_device < 8; on_device += sizes[i] == SIZE ? 3 : 1)
            check_body(sizes[i], on_device, 1);
    check_body(150, 7, 100);
    check_body(SIZE, 5, 100);
}

static bool has_queue_pairs(void)
{
    return is_on_verbs() && !getenv("E2E_KEY_FILE");
}

Test(device_bodies, any_size__moves_with_no_copier)
{
    if (!has_queue_pairs())
        cr_skip_test("this link takes the CPU");
    start(link_under_test() == VERVE_TRANSPORT_UD ? BORROWING : "");
    cr_assert_eq(describe(rig.session).transport, link_under_test());
    check_every_kind();
}

static void start_without_queue_pairs(void)
{
    if (has_queue_pairs() && link_under_test() != VERVE_TRANSPORT_UD)
        cr_skip_test("this link reaches device memory");
    start("");
}

Test(device_bodies, without_queue_pairs__the_copier_moves_them)
{
    start_without_queue_pairs();
    assert_ok(verve_set_copier(rig.client, copy, NULL));
    assert_ok(verve_set_copier(rig.server, copy, NULL));
    check_every_kind();
    cr_assert_gt(copied, SIZE);

    struct tracked call = {
        .call = {.method = OWN, .body = &(struct iovec){memories->address, 8}, .body_count = 1}};
    assert_ok(verve_set_copier(rig.client, copy, &call));
    submit(rig.session, &call);
    await_status(&call, -EIO);
    assert_mentions(call.reason, "copier");
}

Test(device_bodies, without_a_copier_either__they_are_refused_at_once)
{
    start_without_queue_pairs();
    struct iovec body = {memories->address, 8};
    struct tracked call = {.call = {.method = OWN, .body = &body, .body_count = 1}};
    submit(dial(rig.client, rig.address, ""), &call);
    await_status(&call, -EOPNOTSUPP);
    cr_assert_not(call.call.may_have_run);
    assert_mentions(call.reason, "verve_set_copier");
    cr_assert_eq(verve_submit(rig.session, &call.call), -EOPNOTSUPP);

    body.iov_base = "on a host";
    place.iov_base = memories[1].address;
    submit(rig.session, &call);
    await_status(&call, -EREMOTEIO);
    cr_assert_eq(refusal, -EOPNOTSUPP);
}

Test(device_bodies, memory_beyond_the_endpoints_own_ranges__is_refused)
{
    start("");
    struct iovec strays[] = {{memories[1].address, 8}, {memories->address + SIZE - 4, 8}};
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        struct iovec body[] = {{memories[2].address, 8}, {memories->address, 8}, strays[i]};
        struct verve_call call = {.method = OWN, .body = body, .body_count = 3};
        cr_assert_eq(verve_invoke(rig.session, &call), -EFAULT);
        assert_mentions(verve_errmsg(), "entry 2");
    }
    check_echo(rig.session);
}

Test(device_bodies, a_body_of_both_kinds__is_refused)
{
    start("");
    struct iovec body[] = {{"on a host", 8}, {memories->address, 8}};
    struct verve_call call = {.method = OWN, .body = body, .body_count = 2};
    cr_assert_eq(verve_invoke(rig.session, &call), -EFAULT);
    assert_mentions(verve_errmsg(), "entry 1");
}
