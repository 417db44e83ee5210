/* Several NICs, their comings and goings, and what is registered on them, on the simulated NIC. */
#include "link/harness.h"
#include "simnic/simnic.h"
#include "verbs/device/device.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define wait_until(condition)                                                                      \
    for (int64_t give_up = now() + PATIENCE; !(condition); usleep(200))                            \
    cr_assert_lt(now(), give_up, "never: %s", #condition)

static struct simnic_port *ports[4];
static struct nic *nics[RAILS_MAX];
static int count;
static char memory[1 << 16];
static bool memlock_is_unlimited;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
int __real_getrlimit(int resource, struct rlimit *limit);
int __wrap_getrlimit(int resource, struct rlimit *limit);

int __wrap_getrlimit(int resource, struct rlimit *limit)
{
    if (resource != RLIMIT_MEMLOCK || !memlock_is_unlimited)
        return __real_getrlimit(resource, limit);
    limit->rlim_cur = limit->rlim_max = RLIM_INFINITY;
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void build(const char *profile)
{
    simnic_reset_empty(profile);
    simnic_add_rails(ports, COUNT_OF(ports), "a", 1);
}

static void start(void)
{
    harness_init();
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    build("mlx5-roce");
}

static void close_rails(void)
{
    for (; count > 0; count--)
        nic_close(nics[count - 1]);
}

static void finish(void)
{
    close_rails();
    close_all();
    simnic_check_leaks();
}

TestSuite(rails, .init = start, .fini = finish, .timeout = 120);

/* Returns the ports that are opened, or the error. */
static const char *open_with(const char *rails, const char *key, const char *value)
{
    static char opened[256];
    close_rails();
    verve_config *config = verve_config_new();
    assert_ok(verve_config_set(config, "rails", rails));
    if (key)
        assert_ok(verve_config_set(config, key, value));
    count = nics_open(config_settings(config), nics);
    verve_config_free(config);
    for (int i = 0, len = 0; i < count; i++) {
        struct nic_choice choice;
        nic_current(nics[i], &choice);
        len += sprintf(opened + len, "%s%s:%u@%u%s", i ? " " : "", choice.device, choice.port,
                       choice.gid_index, nic_is_usable(nics[i]) ? "" : "-");
    }
    return count > 0 ? opened : verve_errmsg();
}

static const char *open_rails(const char *rails)
{
    return open_with(rails, NULL, NULL);
}

static bool has_key(struct nic *nic, const void *base, size_t len)
{
    uint32_t key;
    return regions_find(&nic->device->regions, base, len, &key);
}

static uint64_t live(enum simnic_object kind)
{
    return simnic_counters().live[kind];
}

Test(rails, nics_open__takes_each_kind_of_entry_in_order)
{
    cr_assert_str_eq(open_rails("A3:1@2, sim1, 10.2.0.0/16, 1"), "a3:1@2 a0:1@3 a2:1@3 a1:1@3");
    cr_assert_str_eq(open_with("a1, a0@3", "gid_index", "2"), "a1:1@2 a0:1@3");
    cr_assert_str_eq(open_with("none", "device", "a2"), "a2:1@3");
    assert_contains(open_rails("a0, sim1"), "rails sim1 and a0 are both a0:1");
    assert_contains(open_rails("a0, b7"), "rail b7: no RDMA device or interface has that name");
    assert_contains(open_rails("a0, a1@77"), "rail a1@77: a1:1 has no GID at index 77");
    assert_contains(open_with("a0, a1", "subnet", "10.0.0.0/16"), "rail a1: ");
    cr_assert_eq(live(SIMNIC_CONTEXT), 0);
}

Test(rails, nics_open__all_leaves_out_what_cannot_talk_to_the_first)
{
    struct simnic_model infiniband = simnic_model("mlx5-ib"), iwarp = simnic_model("irdma");
    iwarp.iwarp = true;
    simnic_add_host("0iwarp", &iwarp, "10.7.0.1/24");
    simnic_add_host("b", &infiniband, "10.8.0.1/24");
    simnic_add_host("c", NULL, "fd00::1/64");
    simnic_set_gid(ports[1], 2, NULL);
    simnic_set_gid(ports[1], 3, NULL);
    simnic_set_port_state(ports[2], IBV_PORT_DOWN);
    cr_assert_str_eq(open_rails("all"), "a0:1@3 a3:1@3");
    cr_assert_str_eq(open_with("all", "subnet", "10.8.0.0/16"), "b:1@0");
    assert_contains(open_with("all", "subnet", "11.0.0.0/8"), "that fits subnet = 11.0.0.0/8");
    struct simnic_port *more[RAILS_MAX];
    simnic_add_rails(more, COUNT_OF(more), "d", 2);
    assert_contains(open_rails("all"), "more than 16 ports");
}

Test(rails, nics_open__opens_all_or_none)
{
    for (unsigned nth = 1;; nth++) {
        simnic_fail_allocation(nth);
        open_rails("a0, a1, a2");
        bool was_spared = simnic_fail_allocation(0);
        cr_assert(count == 3 || (count < 0 && !was_spared));
        close_rails();
        simnic_check_leaks();
        if (was_spared)
            break;
    }
}

Test(rails, nics_open__starts_with_a_cable_out)
{
    simnic_set_port_state(ports[0], IBV_PORT_DOWN);
    for (int i = 0; i < 4; i++)
        simnic_set_gid(ports[0], i, NULL);
    assert_contains(open_rails("a0"), "no rail is active");
    cr_assert_str_eq(open_with("a0, a1", "subnet", "10.0.0.0/8"), "a0:1@0- a1:1@3");
    cr_assert_not(nic_is_dead(nics[0]));
    assert_ok(nic_reopen(nics[0]));
    link_options.arg = &near;
    near = (struct end){.nic = nics[0]};
    nics[0] = NULL;
    assert_ok(ud_link_open(&near.link, near.nic, &link_options));
    cr_assert_eq(owner_open_path(owner_new(&near)), -ENETDOWN);
    simnic_set_port_state(ports[0], IBV_PORT_ACTIVE);
    simnic_set_gid(ports[0], 5, &(struct simnic_gid){.address = "10.0.0.1/24"});
    pump_until(nic_is_usable(near.nic));
    cr_assert_eq(near.nic->current->choice.gid_index, 5);
    assert_ok(nic_open(&far.nic, &nics[1]->request));
    link_options.arg = &far;
    assert_ok(ud_link_open(&far.link, far.nic, &link_options));
    exchange(connect_ends(), FULL);
}

static atomic_int calls;
static _Atomic uint64_t surveys_when_down;

static void note_change(void *nic)
{
    uint64_t none = 0;
    if (!nic_is_usable(nic))
        atomic_compare_exchange_strong(&surveys_when_down, &none,
                                       simnic_counters().made[SIMNIC_DEVICE_LIST]);
    calls++;
}

Test(rails, nic_watch__hears_of_a_port_going_down_before_any_survey)
{
    simnic_add_host("a0", NULL, "10.9.0.1/24");
    open_rails("a0:1, a0:2");
    nic_watch(nics[0], note_change, nics[0]);
    uint64_t surveys = simnic_counters().made[SIMNIC_DEVICE_LIST];
    simnic_set_port_state(ports[0], IBV_PORT_DOWN);
    wait_until(surveys_when_down);
    cr_assert_eq(surveys_when_down, surveys);
    cr_assert(nic_is_usable(nics[1]));

    int before = calls;
    simnic_set_port_state(ports[0], IBV_PORT_ACTIVE);
    wait_until(nic_is_usable(nics[0]) && calls > before);

    nic_close(nics[0]);
    nics[0] = NULL;
    before = calls;
    simnic_kill_device(ports[0]);
    wait_until(nic_is_dead(nics[1]));
    cr_assert_eq(calls, before);
}

static bool shares(const char *address)
{
    struct in6_addr gid;
    cr_assert_eq(inet_pton(AF_INET6, address, &gid), 1);
    return nic_shares_subnet(nics[0], &gid);
}

Test(rails, nic_shares_subnet__goes_by_the_real_prefix)
{
    struct simnic_model infiniband = simnic_model("mlx5-ib");
    simnic_add_host("four", NULL, "10.20.4.1/22");
    simnic_add_host("six", NULL, "fd00:0:0:10::1/60");
    simnic_add_host("ib", &infiniband, "10.21.0.1/24");
    open_rails("four");
    cr_assert(shares("::ffff:10.20.7.255") && !shares("::ffff:10.20.8.1") && !shares("::1"));
    open_rails("six");
    cr_assert(shares("fd00:0:0:1f::9") && !shares("fd00:0:0:20::1"));
    open_rails("ib");
    cr_assert(shares("fe80::1234") && !shares("fec0::1234"));
}

Test(rails, nics_register__pins_once_on_each_device_or_on_none)
{
    simnic_add_host("a0", NULL, "10.9.0.1/24");
    open_rails("a0:1, a1, a0:2");
    assert_ok(nics_register(nics, 3, &HOST_MEMORY(memory, 100)));
    cr_assert_eq(live(SIMNIC_MR), 2);
    simnic_fail_allocation(2);
    cr_assert_eq(nics_register(nics, 3, &HOST_MEMORY(memory, 200)), -ENOMEM);
    for (int i = 0; i < count; i++)
        cr_assert(has_key(nics[i], memory, 100) && !has_key(nics[i], memory, 200));
    assert_ok(nics_unregister(nics, 3, memory, NULL));
    cr_assert_eq(live(SIMNIC_MR), 0);
}

Test(rails, nic_reopen__brings_back_every_registration)
{
    struct simnic_device_memory *gpu = simnic_device_memory_new(2 * sizeof(memory));
    struct memory_range by_dmabuf = {gpu->address, 100, gpu, dup(gpu->dmabuf_fd),
                                     .dmabuf_offset = 0};
    struct memory_range by_pointer = {(char *)gpu->address + sizeof(memory), 9, gpu,
                                      .dmabuf_fd = -1};
    char *lost = mmap(NULL, 100, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *read_only = mmap(NULL, 100, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    open_rails("a0");
    struct nic *other;
    assert_ok(nic_open(&other, &nics[0]->request));
    nic_watch(nics[0], note_change, nics[0]);
    assert_ok(nic_register(other, memory, 100));
    assert_ok(nic_register(other, memory, 100));
    assert_ok(nic_register(other, memory + 200, 100));
    assert_ok(nic_register(other, lost, 100));
    assert_ok(nics_register(&other, 1, &by_dmabuf));
    assert_ok(nics_register(&other, 1, &by_pointer));
    close(by_dmabuf.dmabuf_fd);

    simnic_kill_device(ports[0]);
    assert_ok(nic_register(other, memory + 400, 100)); /* perhaps before the event is read */
    wait_until(nic_is_dead(nics[0]) && nic_is_dead(other) && surveys_when_down);
    cr_assert(nic_reopen(nics[0]) && nic_reopen(other));
    cr_assert_eq(live(SIMNIC_CONTEXT), 0);
    cr_assert(nic_is_dead(nics[0]) && !nic_is_usable(nics[0]));
    assert_ok(nic_register(nics[0], read_only, 100));
    assert_ok(nic_unregister(nics[0], memory + 200));
    cr_assert_eq(mprotect(lost, 100, PROT_NONE), 0);

    int before = calls;
    simnic_revive_device(ports[0]);
    simnic_move_gid(ports[0], 3, 9);
    uint64_t made = simnic_counters().made[SIMNIC_MR];
    assert_ok(nic_reopen(nics[0]));
    assert_ok(nic_reopen(other));
    cr_assert(nic_is_usable(nics[0]) && !nic_is_dead(other) && live(SIMNIC_CONTEXT) >= 1);
    cr_assert_eq(nics[0]->current->choice.gid_index, 9);
    cr_assert_eq(simnic_counters().made[SIMNIC_MR] - made, 5);
    cr_assert(has_key(other, memory, 100) && has_key(other, memory + 400, 100));
    cr_assert(has_key(other, by_dmabuf.base, 100) && has_key(other, by_pointer.base, 9));
    cr_assert(!has_key(other, memory + 200, 1) && !has_key(other, lost, 1));
    cr_assert_eq(nic_check_destination(other, &(struct iovec){read_only, 1}, 1), -EFAULT);
    assert_ok(nic_unregister(other, lost));
    wait_until(calls > before);
    nic_close(other);
    close_rails();
    simnic_device_memory_free(gpu);
}

Test(rails, simnic__a_black_hole_or_a_missing_route_stops_only_that_way)
{
    request = (struct nic_request){NIC_BY_DEVICE, "a0", .gid_index = -1, .pkey = -1};
    assert_ok(end_open(&near, VERVE_TRANSPORT_UD));
    strcpy(request.device, "a1");
    assert_ok(end_open(&far, VERVE_TRANSPORT_UD));
    struct connection connection = connect_ends();
    simnic_set_black_hole(ports[2], true);
    exchange(connection, 32);
    simnic_set_black_hole(ports[1], true);
    queue_packet(connection.near, 32);
    queue_packet(connection.far, 32);
    pump_until(simnic_counters().drops[SIMNIC_DROP_INJECTED] == 2);
    cr_assert(nic_is_usable(far.nic));
    set_fault(subnets_apart, true);
    queue_packet(connection.near, 32);
    pump_until(simnic_counters().drops[SIMNIC_DROP_ROUTER] == 1);
}

Test(rails, nic_reopen__carries_traffic_again)
{
    request = (struct nic_request){NIC_BY_DEVICE, "a0", .gid_index = -1, .pkey = -1};
    assert_ok(nic_open(&nics[count++], &request));
    simnic_kill_device(ports[0]);
    wait_until(nic_is_dead(nics[0]));
    simnic_revive_device(ports[0]);
    assert_ok(nic_reopen(nics[0]));
    assert_ok(end_open(&far, VERVE_TRANSPORT_RC));
    near = (struct end){.nic = nics[--count]};
    link_options.arg = &near;
    assert_ok(rc_link_open(&near.link, near.nic, &link_options));
    exchange(connect_ends(), FULL);
}

static void *keep_registering(void *stop)
{
    size_t wrong = 0;
    while (!*(atomic_bool *)stop) {
        char *page = mmap(NULL, 100, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        struct nic_choice choice;
        wrong += nics_register(nics, 2, &HOST_MEMORY(page, 100)) != 0;
        nic_current(nics[0], &choice);
        wrong += nic_distance(nics[0], page) == DISTANCE_SAME_SWITCH;
        usleep(20);
        wrong += nics_unregister(nics, 2, page, NULL) != 0;
        munmap(page, 100);
        usleep(20);
    }
    return wrong ? stop : NULL;
}

Test(rails, nic_reopen__lets_other_threads_register_meanwhile)
{
    open_rails("a0, a1");
    assert_ok(nic_register(nics[0], memory, 100));
    atomic_bool stop = false;
    pthread_t threads[2];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, keep_registering, &stop), 0);
    for (int round = 0; round < 40; round++) {
        simnic_kill_device(ports[0]);
        wait_until(nic_is_dead(nics[0]));
        cr_assert_neq(nic_reopen(nics[0]), 0);
        simnic_revive_device(ports[0]);
        assert_ok(nic_reopen(nics[0]));
        cr_assert(has_key(nics[0], memory, 100));
    }
    stop = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *failed;
        pthread_join(threads[i], &failed);
        cr_assert_null(failed);
    }
    cr_assert_eq(live(SIMNIC_MR), 1);
}

Test(rails, nic_distance__of_host_memory_goes_by_its_node)
{
    if (distance_to_page(1000, memory) != DISTANCE_FAR)
        cr_skip_test("the kernel does not tell where a page is");
    struct simnic_model remote = simnic_model(NULL), unknown = remote;
    remote.numa_node = 1000;
    unknown.numa_node = -1;
    simnic_add_host("remote", &remote, "10.8.0.1/24");
    simnic_add_host("unknown", &unknown, "10.9.0.1/24");
    open_rails("remote, unknown");
    cr_assert_eq(nic_distance(nics[0], memory), DISTANCE_SAME_NODE);
    assert_ok(nics_register(nics, 2, &HOST_MEMORY(memory, 100)));
    cr_assert_eq(nic_distance(nics[0], memory + 99), DISTANCE_FAR);
    cr_assert_eq(nic_distance(nics[1], memory), DISTANCE_SAME_NODE);
}

static enum simnic_verdict note_priority(const struct simnic_packet *packet, void *priority)
{
    *(int *)priority = packet->priority;
    return SIMNIC_PASS;
}

static void keep_warning(enum verve_log_level level, const char *message, void *text)
{
    if (level == VERVE_LOG_WARNING)
        snprintf(text, 512, "%s", message);
}

Test(rails, path_open__warns_exactly_when_irdma_queues_at_another_priority)
{
    static const uint8_t classes[] = {2, 10, 74, 106, 154, 210};
    static char warning[512];
    static int priority;
    verve_set_logger(VERVE_LOG_WARNING, keep_warning, warning);
    request = (struct nic_request){NIC_BY_DEVICE, "a0", .gid_index = -1, .pkey = -1};
    build("irdma");
    simnic_observe(note_priority, &priority);
    for (size_t i = 0; i < 2 * COUNT_OF(classes); i++) {
        enum verve_transport transport = i % 2 ? VERVE_TRANSPORT_UD : VERVE_TRANSPORT_RC;
        options.tos = classes[i / 2];
        *warning = '\0';
        assert_ok(end_open(&near, transport));
        assert_ok(end_open(&far, transport));
        exchange(connect_ends(), 32);
        char words[32];
        snprintf(words, sizeof(words), "%d on %s", priority, i % 2 ? "UD" : "RC");
        cr_assert_eq(strstr(warning, words) != NULL, priority != options.tos >> 5, "%zu", i);
        close_all();
    }
}

Test(rails, nic_open__gives_each_endpoint_a_context_where_polls_would_share_a_lock)
{
    if (!rdma_core_is_old())
        cr_skip_test("this rdma-core's bnxt_re has no such lock");
    memlock_is_unlimited = true;
    request = (struct nic_request){NIC_BY_DEVICE, "a0", .gid_index = -1, .pkey = -1};
    for (int broadcom = 0; broadcom <= 1; broadcom++) {
        build(broadcom ? "bnxt_re" : "mlx5-roce");
        assert_ok(end_open(&near, VERVE_TRANSPORT_UD));
        assert_ok(nic_register(near.nic, memory, 100));
        assert_ok(end_open(&far, VERVE_TRANSPORT_UD));
        assert_ok(nic_register(far.nic, memory + 100, 100));
        exchange(connect_ends(), FULL);
        cr_assert_eq(live(SIMNIC_CONTEXT), 1 + broadcom);
        cr_assert(has_key(far.nic, memory, 100) && has_key(near.nic, memory + 100, 100));
        end_close(&near);
        cr_assert(has_key(far.nic, memory, 100));
        close_all();
    }
}
