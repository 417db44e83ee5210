/* Registering device memory, on the simulated NIC. */
#include "e2e/rig.h"
#include "memory/device_memory.h"
#include "simnic/simnic.h"

#define LEN (64 * KIB)

SUITE(device_registration);

static void needs_dmabuf(void)
{
    if (simnic_is_beneath_provider() && !strstr(simnic_model(NULL).profile, "mlx5"))
        cr_skip_test("this provider takes no dma-buf");
}

static uint64_t registrations(void)
{
    return simnic_counters().live[SIMNIC_MR];
}

Test(device_registration, lasts_until_its_endpoint_unregisters_it_or_closes)
{
    needs_dmabuf();
    struct simnic_device_memory *gpu = simnic_device_memory_new(2 * LEN);
    char *base = gpu->address;
    verve_endpoint *stays = open_endpoint(""), *bare = open_endpoint("transports=udp");
    uint64_t before = registrations();
    verve_endpoint *goes = open_endpoint("");
    cr_assert_not(device_memory_any());
    assert_ok(verve_register_device(goes, base + LEN, LEN, gpu->dmabuf_fd, LEN, "0000:3B:00.0"));
    assert_ok(verve_register_device(stays, base + LEN, 100, -1, 0, NULL));
    assert_ok(verve_register_device(bare, base, 100, -1, 0, NULL));
    cr_assert(device_memory_holds(base + LEN - 1, 2) && !device_memory_holds(base + 100, 100));
    cr_assert_eq(verve_unregister(stays, base), -ENOENT);

    close_endpoint(goes);
    cr_assert_eq(registrations(), before + 1);
    cr_assert(device_memory_holds(base + LEN, 1) && !device_memory_holds(base + LEN + 100, LEN));
    assert_ok(verve_unregister(stays, base + LEN));
    cr_assert_eq(registrations(), before);
    cr_assert(device_memory_any());
    close_endpoint(bare);
    cr_assert_not(device_memory_any());
    simnic_device_memory_free(gpu);
}

Test(device_registration, refusals_name_the_cause)
{
    needs_dmabuf();
    struct simnic_device_memory *gpu = simnic_device_memory_new(LEN);
    verve_endpoint *endpoint = open_endpoint("");
    void *base = gpu->address;
    int fd = gpu->dmabuf_fd;
    cr_assert_eq(verve_register(endpoint, base, LEN), -EFAULT);
    assert_mentions(verve_errmsg(), "use verve_register_device");
    cr_assert_eq(verve_register_device(endpoint, base, 0, fd, 0, NULL), -EINVAL);
    cr_assert_eq(verve_register_device(endpoint, base, LEN, 1 << 20, 0, NULL), -EBADF);
    cr_assert_eq(verve_register_device(endpoint, base, LEN, fd, 1, NULL), -EINVAL);
    assert_mentions(verve_errmsg(), "alike in a page");
    cr_assert_eq(verve_register_device(endpoint, base, 2 * LEN, fd, 0, NULL), -EINVAL);
    assert_mentions(verve_errmsg(), "that long");
    cr_assert_eq(verve_register_device(endpoint, base, LEN, fd, 0, "gpu0"), -EINVAL);
    assert_mentions(verve_errmsg(), "not a PCI address");
    set_fault(no_dmabuf, true);
    set_fault(no_peer_memory, true);
    cr_assert_eq(verve_register_device(endpoint, base, LEN, fd, 0, NULL), -EOPNOTSUPP);
    assert_mentions(verve_errmsg(), "try peer memory");
    cr_assert_eq(verve_register_device(endpoint, base, LEN, -1, 0, NULL), -EFAULT);
    assert_mentions(verve_errmsg(), "nvidia-peermem");
    cr_assert_not(device_memory_any());
    simnic_device_memory_free(gpu);
}
