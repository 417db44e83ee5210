/* Runs in the lab, and changes the guest's interfaces. */
#include "verbs/device/select.h"

#include "verbs/device/device.h"
#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void run(const char *command)
{
    /* NOLINTNEXTLINE(cert-env33-c): the commands are constants. */
    cr_assert_eq(system(command), 0, "%s", command);
}

/* The kernel updates GID tables and port states in the background. */
static void await_reselect(const struct nic_request *request, struct nic_choice *choice, int error,
                           int gid_index)
{
    for (int tries = 0; tries < 200; tries++) {
        if (nic_reselect(request, choice) == error && choice->gid_index == gid_index)
            return;
        usleep(50000);
    }
    cr_assert_fail("wanted %d and GID %d, got GID %d: %s", error, gid_index, choice->gid_index,
                   verve_errmsg());
}

static void keep_message(enum verve_log_level level, const char *message, void *text)
{
    snprintf(text, 512, "%d %s", level, message);
}

#define wait_until(condition)                                                                      \
    for (int tries = 0; !(condition); tries++, usleep(20000))                                      \
    cr_assert_lt(tries, 3000, "never: %s: %s", #condition, verve_errmsg())

static void count_change(void *count)
{
    (*(atomic_int *)count)++;
}

Test(select, nic_reopen__follows_a_real_device_that_goes_and_returns)
{
    if (!getenv("LAB_DEVICE"))
        cr_skip_test("this runs in scripts/lab only");
    run("ip link add spare type veth peer name spare-end && ip link set spare-end up && "
        "ip address add 10.9.4.1/22 dev spare && ip link set spare up && "
        "rdma link add z0 type rxe netdev spare");
    verve_config *config = verve_config_new();
    cr_assert_eq(verve_config_set(config, "rails", "lab0, z0"), 0);
    struct nic *nics[RAILS_MAX];
    cr_assert_eq(nics_open(config_settings(config), nics), 2, "%s", verve_errmsg());
    verve_config_free(config);
    static char memory[8192];
    static atomic_int changes;
    cr_assert_eq(nics_register(nics, 2, &HOST_MEMORY(memory, sizeof(memory))), 0);
    nic_watch(nics[1], count_change, &changes);
    struct in6_addr near = {.s6_addr = {[10] = 0xff, 0xff, 10, 9, 7, 9}}, far = near;
    far.s6_addr[14]++;
    wait_until(nic_is_usable(nics[1]) && nic_shares_subnet(nics[1], &near));
    cr_assert_not(nic_shares_subnet(nics[1], &far));

    run("ip link set spare down");
    wait_until(!nic_is_usable(nics[1]) && changes);
    run("ip link set spare up");
    wait_until(nic_is_usable(nics[1]));

    /* Soft-RoCE's removal raises no event, and waits until every context is closed. */
    run("(rdma link delete z0 && rdma link add z0 type rxe netdev spare) &");
    wait_until(nic_is_dead(nics[1]));
    wait_until(nic_reopen(nics[1]) == 0 && nic_is_usable(nics[1]));
    uint32_t key;
    cr_assert(regions_find(&nics[1]->device->regions, memory, sizeof(memory), &key));
    cr_assert(nic_is_usable(nics[0]));
    nic_close(nics[0]);
    nic_close(nics[1]);
    run("rdma link delete z0 && ip link delete spare");
}

/* As in a container that was not given the device. The next case removes it for good. */
Test(select, nic_log_fallback__names_a_device_that_only_the_kernel_has)
{
    if (!getenv("LAB_DEVICE"))
        cr_skip_test("this runs in scripts/lab only");
    cr_assert_eq(unshare(CLONE_NEWNS), 0);
    run("mount --make-rprivate / && mount -t tmpfs none /dev/infiniband");
    cr_assert_not(nic_any_present());
    char text[512] = "";
    verve_set_logger(VERVE_LOG_INFO, keep_message, text);
    nic_log_fallback();
    cr_assert(
        strstr(text, "1 sessions use UDP, because libibverbs does not list the kernel's rxe0"),
        "%s", text);
    struct nic_choice choice;
    cr_assert_eq(nic_select(&(struct nic_request){.gid_index = -1}, &choice), -ENODEV);
    cr_assert(strstr(verve_errmsg(), "the kernel's rxe0"), "%s", verve_errmsg());
}

Test(select, nic_reselect__follows_the_gid_and_stays_on_its_port)
{
    if (!getenv("LAB_DEVICE"))
        cr_skip_test("this runs in scripts/lab only");
    struct nic_request request = {.by = NIC_BY_PORT_INDEX, .gid_index = -1, .pkey = -1};
    struct nic_choice choice;
    cr_assert(nic_any_present());
    cr_assert_eq(nic_select(&request, &choice), 0, "%s", verve_errmsg());
    cr_expect(choice.gid_index == 1 && choice.mtu == 4096 && choice.ethernet && !choice.roce_v1);
    cr_expect_str_eq(choice.netdev, "lab0");

    /* A new device takes over port_index 0. */
    run("ip link add first type veth peer name first-end && ip link set first-end up && "
        "ip link set first up && rdma link add a0 type rxe netdev first");
    run("ip address flush dev lab0 to 192.0.2.1");
    await_reselect(&request, &choice, 0, 2);
    run("ip address add 2001:db8:1::1/64 dev lab0 nodad && ip address add 192.0.2.1/24 dev lab0");
    await_reselect(&request, &choice, 0, 3);
    cr_expect_str_eq(choice.device, "rxe0");

    run("ip link set lab0 mtu 1500");
    await_reselect(&request, &choice, 0, 3);
    cr_expect_eq(choice.mtu, 1024);
    run("ip link set lab0 down");
    await_reselect(&request, &choice, -ENETDOWN, 3);
    run("rdma link delete rxe0");
    await_reselect(&request, &choice, -ENODEV, 3);
}
