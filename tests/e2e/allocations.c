/* Fails each allocation of a whole life cycle in turn. The linker's --wrap sends them here. */
#include "e2e/rig.h"

#include <stdlib.h>

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

SUITE(allocations);

static atomic_long until_failure;

static bool fails(void)
{
    if (until_failure <= 0 || --until_failure)
        return false;
    errno = ENOMEM;
    return true;
}

#ifndef SIMULATED_NIC /* which would abort if one of its own failed */
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails() ? NULL : __real_##name arguments;                                           \
    }
WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, (void *memory, size_t size), (memory, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strdup, (const char *text), (text))
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

/* Returns whether the last order was still waiting. */
static bool order_failure(long nth)
{
#ifdef SIMULATED_NIC
    (void)fails;
    return simnic_fail_allocation((unsigned)nth);
#else
    return atomic_exchange(&until_failure, nth) > 0;
#endif
}

static char memory[3][100 * KIB];
static int lent;

static void take_back(void *arg)
{
    (void)arg;
    lent--;
}

static void send_body_back(verve_request *request, int status, void *arg)
{
    (void)arg;
    struct iovec halves[2] = {{memory[1], 50 * KIB}, {memory[1] + 50 * KIB, 50 * KIB}};
    if (status)
        verve_fail(request, 1);
    else
        lent += !verve_replyv(request, memory[1], 9000, halves, 2, take_back, NULL);
}

static void answer(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    struct iovec halves[2] = {{memory[1], 50 * KIB}, {memory[1] + 50 * KIB, 50 * KIB}};
    if (!verve_request_body_len(request))
        verve_reply(request, data, len);
    else if (verve_receive(request, halves, 2, send_body_back, NULL))
        verve_fail(request, 1);
}

static int call_once(verve_session *session, uint16_t method, size_t len, int bodies)
{
    struct verve_call call = {
        .method = method,
        .request = memory[0],
        .request_len = len,
        .body = &(struct iovec){memory[0], sizeof(memory[0])},
        .body_count = bodies,
        .response_body = &(struct iovec){memory[2], sizeof(memory[2])},
        .response_body_count = bodies,
        .timeout_ns = PATIENCE,
    };
    int status = verve_invoke(session, &call);
    cr_assert_neq(status, -ETIMEDOUT, "%s", verve_errmsg());
    if (!status)
        cr_assert(is_filled(call.reply, call.reply_len, 1));
    return status;
}

/* Returns whether every step succeeded. */
static bool live(const verve_config *config)
{
    verve_endpoint *endpoint;
    verve_session *session;
    struct verve_endpoint_info info;
    if (verve_open(&endpoint, config))
        return false;
    bool whole =
        !verve_handle(endpoint, 1, answer, NULL, 0) &&
        !verve_handle(endpoint, 2, answer, NULL, VERVE_HANDLER_SLOW) &&
        !verve_listen(endpoint, "127.0.0.1:0") && !verve_describe(endpoint, &info, sizeof(info)) &&
        !verve_connect(endpoint, info.address, NULL, &session) && verve_alloc(endpoint, 1000);
    for (uint16_t method = 1; method <= 2 && whole; method++)
        whole = !call_once(session, method, 8, 0) && !call_once(session, method, 90 * KIB, 0) &&
                !call_once(session, method, 8, 1);
    char *metrics = verve_metrics(&endpoint, 1, VERVE_METRICS_SESSIONS);
    free(metrics);
    assert_ok(verve_close(endpoint));
    cr_assert_eq(lent, 0);
    return whole && metrics;
}

Test(allocations, each_fails_in_turn)
{
    verve_config *config = config_of("");
    fill(memory[0], sizeof(memory[0]), 1);
    cr_assert(live(config), "%s", verve_errmsg());
    int descriptors = count_entries("/proc/self/fd");
    int spoilt = 0;
    for (long nth = 1;; nth++) {
        order_failure(nth);
        bool whole = live(config);
        if (order_failure(0)) {
            cr_assert(whole, "%s", verve_errmsg());
            break;
        }
        spoilt += !whole;
        cr_assert_eq(count_entries("/proc/self/fd"), descriptors);
    }
    cr_assert_gt(spoilt, 5);
    verve_config_free(config);
}
