/* --use_cuda's calls, over a stand-in for the driver and the simulated NIC. */
#include "bench/gpu.h"

#include <criterion/criterion.h>
#include <string.h>

#include "base/compiler.h"
#include "bench/flow.h"
#include "bench/protocol.h"
#include "bench/rig.h"
#include "common/app.h"
#include "simnic/simnic.h"

static void set_up(void)
{
    cr_assert_eq(gpu_open(0), APP_OK);
    rig_open_on("rc");
}

static void tear_down(void)
{
    rig_close();
    simnic_check_leaks();
}

TestSuite(gpu, .init = set_up, .fini = tear_down, .timeout = 120);

static struct flow flow;

static void ignore(struct flow *ended)
{
    (void)ended;
}

static void run(size_t size, size_t reply_size)
{
    static struct histogram latency;
    struct workload workload = {size, reply_size, .depth = 2, .verify = true, .bodies = true};

    flow = (struct flow){
        .sessions = &rig.session, .session_count = 1, .latency = &latency, .finished = ignore};
    cr_assert_eq(flow_create(&flow, rig.client, &workload), 0);
    flow_start(&flow, &(struct quota){.calls = 4});
    while (!flow.ended)
        rig_turn();
    flow_destroy(&flow);
}

static void expect_bodies_to_move(void)
{
    static const size_t sizes[][2] = {{0, 0}, {1, 1}, {5000, 0}, {0, 70000}, {MIB + 1, 32}};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        run(sizes[i][0], sizes[i][1]);
        cr_assert(flow.calls == 4 && !flow.errors, "%zu: %s", i, flow.problem);
    }
}

Test(gpu, bodies__move_through_a_dmabuf)
{
    expect_bodies_to_move();
}

static void reply_untouched(verve_request *request, const void *data, size_t len, void *arg)
{
    static char zeros[100];

    (void)data, (void)len, (void)arg;
    verve_replyv(request, NULL, 0, &(struct iovec){zeros, sizeof(zeros)}, 1, NULL, NULL);
}

Test(gpu, verify__reads_the_reply_back_from_the_gpu)
{
    cr_assert_eq(verve_handle(rig.service.endpoint, METHOD_BODIES, reply_untouched, NULL, 0), 0);
    run(100, 100);
    cr_assert(strstr(flow.problem, "of a reply of 100 bytes is wrong"), "%s", flow.problem);
}
