#include "sim/rail_figures.h"
#include "sim/streams.h"

#include <criterion/criterion.h>

static char memory[MIB];

Test(striping, four_rails__carry_nine_tenths_of_their_sum)
{
    for (int i = 0; i < 4; i++) {
        double speed = i / 2 ? 0.25 : 1;
        cr_expect_gt(striped_share(48 * MIB, 1, speed, i % 2), 0.9, "case %d", i);
        cr_expect_gt(striped_share(MIB, 8, speed, i % 2), 0.9, "case %d", i);
    }
}

Test(striping, a_page_list__fills_400_gbps)
{
    cr_expect_gt(page_list_share(BULK_QP_SGES), 0.97);
    cr_expect_gt(page_list_share(6), 0.97);
}

Test(striping, a_small_body__takes_the_nearest_rail)
{
    for (int near_sender = 0; near_sender < 2; near_sender++) {
        struct sim sim;
        sim_init(&sim, 1);
        sim.network.nics = 4;
        sim.network.reliable = true;
        struct sim_node *nodes[] = {sim_add_node(&sim), sim_add_node(&sim)};
        struct stream stream = {.pair = sim_connect(nodes[1], nodes[0], &sim_default_parameters),
                                .body = &(struct iovec){memory, 100 * KIB},
                                .body_count = 1};
        struct sim_nic *nics = nodes[near_sender]->nics;
        nics[0].distance = nics[1].distance = nics[3].distance = 1;
        stream_start(&stream);
        sim_run_for(&sim, 5 * MILLISECOND);
        nics[0].carried = nics[1].carried = nics[2].carried = nics[3].carried = 0;
        sim_run_for(&sim, MILLISECOND);
        cr_assert(nics[2].carried && !nics[0].carried && !nics[1].carried && !nics[3].carried);
        sim_finish(&sim);
    }
}
