#include "bench/flow.h"

#include <criterion/criterion.h>
#include <string.h>
#include <time.h>

#include "bench/protocol.h"
#include "bench/rig.h"
#include "bench/timing.h"

#define SIZE     100
#define BAD_CALL 20

TestSuite(flow, .init = rig_open, .fini = rig_close, .timeout = 60);

static struct histogram latency;
static struct flow flow;
static int finishes, served;

static void count_finish(struct flow *ended)
{
    (void)ended;
    finishes++;
}

static void start(struct workload workload, struct quota quota)
{
    flow = (struct flow){
        .sessions = &rig.session,
        .session_count = 1,
        .latency = &latency,
        .finished = count_finish,
    };
    cr_assert_eq(flow_create(&flow, rig.client, &workload), 0);
    flow_start(&flow, &quota);
}

static void finish(void)
{
    while (!finishes) {
        if (flow.mean_gap > 0)
            flow_pace(&flow);
        rig_turn();
    }
    cr_assert_eq(finishes, 1);
    cr_assert_eq(flow.in_flight, 0);
    flow_destroy(&flow);
}

/* `arg` names what goes wrong at one call. */
static void faulty_echo(verve_request *request, const void *data, size_t len, void *arg)
{
    static unsigned char reply[SIZE];
    const char *fault = ++served == BAD_CALL ? arg : "";

    if (strcmp(fault, "stale") != 0)
        memcpy(reply, data, len);
    reply[SIZE - 1] ^= strcmp(fault, "flip") == 0;
    if (strcmp(fault, "stall") == 0)
        nanosleep(&(struct timespec){.tv_nsec = 400000000}, NULL);
    verve_reply(request, reply, len - (strcmp(fault, "short") == 0));
}

static void expect_failure(const char *fault, bool verify, const char *problem)
{
    verve_handle(rig.service.endpoint, verify ? METHOD_ECHO_VERIFIED : METHOD_ECHO, faulty_echo,
                 (void *)fault, 0);
    start((struct workload){SIZE, SIZE, 1, verify, .sampled = false},
          (struct quota){.calls = 1000});
    finish();
    cr_assert_eq(flow.errors, 1);
    cr_assert_eq(flow.calls, BAD_CALL - 1);
    cr_assert_str_eq(flow.problem, problem);
}

Test(flow, verify__finds_one_flipped_bit)
{
    expect_failure("flip", true, "byte 99 of a reply of 100 bytes is wrong");
}

Test(flow, verify__finds_the_reply_to_an_earlier_call)
{
    expect_failure("stale", true, "byte 0 of a reply of 100 bytes is wrong");
}

Test(flow, start__checks_the_length_even_without_verify)
{
    expect_failure("short", false, "a reply had 99 bytes, not 100");
}

Test(flow, start__makes_exactly_the_count_and_samples_some)
{
    start((struct workload){SIZE, SIZE, 8, false, .sampled = true}, (struct quota){.calls = 1708});
    finish();
    cr_assert_eq(flow.calls, 1708);
    cr_assert_eq(histogram_total(&latency), 8 + 100);
}

Test(flow, start__takes_sessions_in_turn_or_at_random)
{
    verve_session *sessions[] = {rig.session, rig.session, rig.session};
    for (int at_random = 0; at_random < 2; at_random++) {
        finishes = 0;
        flow = (struct flow){.sessions = sessions,
                             .session_count = 3,
                             .latency = &latency,
                             .finished = count_finish};
        cr_assert_eq(
            flow_create(&flow, rig.client, &(struct workload){8, 8, 1, .at_random = at_random}), 0);
        flow_start(&flow, &(struct quota){.calls = 300});
        int moves[3][3] = {0};
        while (!finishes) {
            uint32_t last = flow.next_session;
            rig_turn();
            moves[last][flow.next_session]++;
        }
        cr_assert(moves[0][1] && !!moves[0][2] == at_random);
        finish();
    }
}

Test(flow, start__with_fewer_calls_than_its_depth)
{
    start((struct workload){0, 0, 8, false, .sampled = false}, (struct quota){.calls = 3});
    finish();
    cr_assert_eq(flow.calls, 3);
    cr_assert_eq(histogram_total(&latency), 3);
}

/* Timed from its sending, only the one call would be slow. */
Test(flow, pace__charges_a_stall_to_every_call_that_fell_due_in_it)
{
    uint64_t slow = 0;

    verve_handle(rig.service.endpoint, METHOD_ECHO, faulty_echo, "stall", 0);
    start((struct workload){SIZE, SIZE, 1, false, .sampled = false},
          (struct quota){.seconds = 1.5, .rate = 500});
    finish();
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (ns_to_seconds(histogram_bucket_value(i)) > 0.1)
            slow += latency.counts[i];
    cr_assert_gt(slow + flow.unsent, 80);
    cr_assert_float_eq((double)(flow.calls + flow.unsent), 750, 200);
}

Test(flow, pace__counts_what_it_could_not_send)
{
    start((struct workload){SIZE, SIZE, 1, false, .sampled = false},
          (struct quota){.seconds = 0.05, .rate = 1e9});
    finish();
    cr_assert_float_eq((double)(flow.calls + flow.unsent), 5e7, 1e5);
}

Test(flow, abandon__counts_no_error)
{
    start((struct workload){SIZE, SIZE, 8, false, .sampled = false},
          (struct quota){.seconds = 1000});
    while (flow.calls < 100)
        rig_turn();
    flow_abandon(&flow);
    finish();
    cr_assert_eq(flow.errors, 0);
}
