/* Where Verve corrects libmlx5, on plain verbs. */
#include "link/harness.h"
#include "simnic/simnic.h"
#include "verbs/device/quirks.h"
#include "verbs/rc/rc.h"

static void open_verbs(void)
{
    setenv("LINK_TRANSPORT", "rc", 1);
    open_both();
}

TestSuite(provider, .init = open_verbs, .fini = close_all, .timeout = 240);

/* A chunk this short would arrive in its completion, and libmlx5 would copy it with the CPU. */
Test(provider, a_receiving_bulk_qp__never_touches_its_buffer)
{
    struct connection bulk_qps = connect_bulk_qps(connect_ends());
    struct simnic_device_memory *gpu = simnic_device_memory_new(4096);
    struct memory_range range = {gpu->address, gpu->len, gpu, -1, 0, ""};
    assert_ok(nics_register(&far.nic, 1, &range));
    struct sge to = {gpu->address, 32, 0};
    cr_assert(far.link->ops->find_key(far.link, to.base, to.len, &to.key));
    struct sge from = {near.link->bounce.base, to.len, near.link->bounce.key};
    fill_packet(from.base, 5, from.len);

    far.link->ops->bulk_qp_post(far.link, bulk_qps.far->bulk_qp, &to, 1);
    near.link->ops->bulk_qp_post(near.link, bulk_qps.near->bulk_qp, &from, 1);
    pump_until(bulk_qps.far->chunks && bulk_qps.near->chunks);
    cr_assert_arr_eq(gpu->contents, from.base, from.len);
    assert_ok(nics_unregister(&far.nic, 1, gpu->address, gpu));
    simnic_device_memory_free(gpu);
}

/* Of the links between the entries that the NIC has, how many lead elsewhere than next door. */
static unsigned percent_of_jumps(void)
{
    const struct rc_link *rc = rc_link_of(far.link);
    struct mlx5dv_srq ring = {0};
    cr_assert_eq(mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {rc->srq, &ring}}, MLX5DV_OBJ_SRQ), 0);
    const struct direct_srq_entry *entries = ring.buf;
    unsigned jumps = 0;
    const unsigned count = rc->base.ring_used / 2;
    for (uint32_t age = REFILL_LIMIT; age < REFILL_LIMIT + count; age++) {
        uint32_t at = (ring.head + rc->srq_to_sort - age) % rc->srq_to_sort;
        jumps += be16toh(entries[at].link.next_wqe_index) != at + 1;
    }
    return 100 * jumps / count;
}

/* The model takes an SRQ's entries out of turn. */
Test(provider, an_old_srq__is_posted_in_the_order_of_its_ring)
{
    if (!rdma_core_is_old())
        cr_skip_test("this libmlx5 sorts its own list");
    struct connection connection = connect_ends();
    for (int i = 0; i < 3000; i++)
        queue_packet(connection.near, 40);
    pump_until(far.received == 3000);
    cr_assert_lt(percent_of_jumps(), 30, "%u%%", percent_of_jumps());
}
