#include "flow.h"

#include <endian.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pattern.h"
#include "timing.h"

/* A prime, so that the samples visit every position in a batch. */
#define SAMPLE_EVERY 17

#define GAP_COUNT 4096

struct slot {
    struct verve_call call; /* first, so that a callback finds its slot */
    uint64_t sent_at;       /* ns; 0 if this call is not timed */
    uint64_t seed;
    struct iovec request, landing;
    struct slot *next_idle;
    bool in_flight;
};

/* The quantiles of an exponential distribution of mean 1: a draw costs no logarithm. */
static float gaps[GAP_COUNT];

static void compute_gaps(void)
{
    for (int i = 0; i < GAP_COUNT; i++)
        gaps[i] = (float)-log((i + 0.5) / GAP_COUNT);
}

static inline uint32_t random_below(struct flow *flow, uint32_t bound)
{
    flow->random = flow->random * UINT64_C(6364136223846793005) + 1;
    return (uint32_t)((flow->random >> 32) * bound >> 32);
}

static double next_gap(struct flow *flow)
{
    return flow->mean_gap * gaps[random_below(flow, GAP_COUNT)];
}

/* ---- Failures ---- */

__attribute__((cold, format(printf, 2, 3))) static void count_failure(struct flow *flow,
                                                                      const char *format, ...)
{
    va_list arguments;

    flow->remaining = 0;
    if (flow->errors++)
        return;
    va_start(arguments, format);
    vsnprintf(flow->problem, sizeof(flow->problem), format, arguments);
    va_end(arguments);
}

static const char *cause_of(const struct verve_call *call)
{
    if (call->status != -EREMOTEIO)
        return verve_errmsg();
    switch (call->code) {
    case FAILURE_CORRUPT:
        return "the request arrived with wrong bytes";
    case FAILURE_NO_REPLY_FORMAT:
        return "the session was lost during the run";
    default:
        return "the server could not reply; its own output says why";
    }
}

__attribute__((cold, noinline)) static void count_bad_call(struct flow *flow,
                                                           const struct verve_call *call)
{
    if (call->status == -ECANCELED && flow->abandoned)
        return;
    if (call->status)
        count_failure(flow, "a call of %zu bytes failed: %s", flow->workload.size, cause_of(call));
    else
        count_failure(flow, "a reply had %zu bytes, not %zu",
                      call->reply_len + call->reply_body_len, flow->workload.reply_size);
}

/* ---- The steps of a call ---- */

static inline bool succeeded(struct flow *flow, const struct verve_call *call)
{
    if (unlikely(call->status ||
                 call->reply_len + call->reply_body_len != flow->workload.reply_size)) {
        count_bad_call(flow, call);
        return false;
    }
    return true;
}

/* One thread writes, so this needs no locked instruction. */
static inline void count_call(struct flow *flow)
{
    uint64_t calls = atomic_load_explicit(&flow->calls, memory_order_relaxed);
    atomic_store_explicit(&flow->calls, calls + 1, memory_order_relaxed);
}

static inline void time_call(struct flow *flow, const struct slot *slot, uint64_t now)
{
    histogram_add(flow->latency, now - slot->sent_at);
    if (unlikely(now >= flow->deadline))
        flow->remaining = 0;
}

static void finish(struct flow *flow)
{
    if (!flow->abandoned)
        flow->ended = now_ns();
    flow->finished(flow);
}

/* The flow may be gone when this returns. */
static void retire(struct flow *flow, struct slot *slot)
{
    slot->in_flight = false;
    if (--flow->in_flight == 0 && flow->remaining == 0)
        finish(flow);
}

static inline bool submit(struct flow *flow, struct slot *slot)
{
    verve_session *session = flow->sessions[flow->next_session];

    if (flow->workload.at_random)
        flow->next_session = random_below(flow, flow->session_count);
    else if (++flow->next_session == flow->session_count)
        flow->next_session = 0;
    flow->remaining--;
    if (unlikely(verve_submit(session, &slot->call) != 0)) {
        count_failure(flow, "a call of %zu bytes was refused: %s", flow->workload.size,
                      verve_errmsg());
        return false;
    }
    return true;
}

static inline void resubmit(struct flow *flow, struct slot *slot)
{
    if (unlikely(flow->remaining == 0 || !submit(flow, slot)))
        retire(flow, slot);
}

static size_t offset_in(const struct buffer *buffer, const struct iovec *message)
{
    return (uintptr_t)message->iov_base - (uintptr_t)buffer->bytes;
}

/* The landing is spoilt with the request's seed, which a reply as a body never has. */
static void fill_request(struct flow *flow, struct slot *slot)
{
    struct buffer *requests = &flow->requests, *responses = &flow->responses;
    bool filled = buffer_fill(requests, offset_in(requests, &slot->request), slot->request.iov_len,
                              ++flow->serial);

    slot->seed = pattern_seed_kept(flow->serial, flow->workload.size);
    if (responses->on_gpu)
        filled &= buffer_fill(responses, offset_in(responses, &slot->landing),
                              slot->landing.iov_len, slot->seed);
    else if (slot->landing.iov_base)
        memset(slot->landing.iov_base, 0, slot->landing.iov_len);
    if (!filled)
        count_failure(flow, "cannot copy a request to the GPU");
}

static bool reply_is_right(struct flow *flow, const struct slot *slot)
{
    const struct verve_call *call = &slot->call;
    const struct buffer *responses = &flow->responses;
    uint64_t seed = call->method == METHOD_ECHO_VERIFIED ? slot->seed : ~slot->seed;
    size_t len = flow->workload.reply_size;
    size_t wrong = flow->workload.bodies
                       ? buffer_check(responses, offset_in(responses, &slot->landing),
                                      call->reply_body_len, &seed, &(uint64_t){0})
                       : pattern_check(call->reply, call->reply_len, seed);

    if (wrong == len)
        return true;
    count_failure(flow, "byte %zu of a reply of %zu bytes is wrong", wrong, len);
    return false;
}

/* ---- One callback for each kind of run, so that none tests for another's features ---- */

/* One reading of the clock ends this call and starts the next. */
static void on_timed(struct verve_call *call)
{
    uint64_t now = now_ns();
    struct slot *slot = (struct slot *)call;
    struct flow *flow = call->arg;

    if (succeeded(flow, call)) {
        count_call(flow);
        time_call(flow, slot, now);
    }
    slot->sent_at = now;
    resubmit(flow, slot);
}

static void on_sampled(struct verve_call *call)
{
    struct slot *slot = (struct slot *)call;
    struct flow *flow = call->arg;

    if (succeeded(flow, call)) {
        count_call(flow);
        if (unlikely(slot->sent_at)) {
            time_call(flow, slot, now_ns());
            slot->sent_at = 0;
        }
    }
    if (unlikely(--flow->until_sample == 0)) {
        flow->until_sample = SAMPLE_EVERY;
        slot->sent_at = now_ns();
    }
    resubmit(flow, slot);
}

/* The client's filling and checking stay outside the round trip. */
static void on_verified(struct verve_call *call)
{
    uint64_t now = now_ns();
    struct slot *slot = (struct slot *)call;
    struct flow *flow = call->arg;

    if (succeeded(flow, call) && reply_is_right(flow, slot)) {
        count_call(flow);
        time_call(flow, slot, now);
    }
    if (flow->remaining)
        fill_request(flow, slot);
    slot->sent_at = now_ns();
    resubmit(flow, slot);
}

static void on_paced(struct verve_call *call)
{
    uint64_t now = now_ns();
    struct slot *slot = (struct slot *)call;
    struct flow *flow = call->arg;

    if (succeeded(flow, call) && (!flow->workload.verify || reply_is_right(flow, slot))) {
        count_call(flow);
        histogram_add(flow->latency, now - slot->sent_at);
    }
    slot->next_idle = flow->idle;
    flow->idle = slot;
    retire(flow, slot);
}

/* ---- Starting and stopping ---- */

/* `due` is when the call was meant to go; 0 means now. */
static void launch(struct flow *flow, uint64_t due)
{
    struct slot *slot = flow->idle;

    flow->idle = slot->next_idle;
    if (flow->workload.verify)
        fill_request(flow, slot);
    slot->sent_at = due ? due : now_ns();
    slot->in_flight = flow->remaining && submit(flow, slot);
    flow->in_flight += slot->in_flight;
}

static verve_done *callback_for(const struct workload *workload, const struct quota *quota)
{
    if (quota->rate > 0)
        return on_paced;
    if (workload->verify)
        return on_verified;
    return workload->sampled ? on_sampled : on_timed;
}

void flow_start(struct flow *flow, const struct quota *quota)
{
    flow->idle = NULL;
    for (uint32_t i = flow->workload.depth; i-- > 0;) {
        flow->slots[i].call.done = callback_for(&flow->workload, quota);
        flow->slots[i].next_idle = flow->idle;
        flow->idle = &flow->slots[i];
    }
    atomic_store_explicit(&flow->calls, 0, memory_order_relaxed);
    flow->errors = flow->unsent = flow->ended = 0;
    flow->abandoned = false;
    flow->until_sample = SAMPLE_EVERY;
    flow->mean_gap = quota->rate > 0 ? 1e9 / quota->rate : 0;
    flow->next_due = 0;

    bool timed = quota->seconds > 0;
    flow->remaining = timed ? UINT64_MAX : quota->calls;
    flow->started = now_ns();
    flow->deadline = timed ? flow->started + ns_from_seconds(quota->seconds) : UINT64_MAX;
    if (flow->mean_gap > 0)
        return;
    while (flow->idle && flow->remaining)
        launch(flow, 0);
    if (flow->in_flight == 0)
        finish(flow);
}

/* A call that finds every slot in flight keeps its due time, so its wait counts as latency. */
uint64_t flow_pace(struct flow *flow)
{
    if (flow->remaining == 0)
        return UINT64_MAX;

    uint64_t now = now_ns();
    uint64_t until = now < flow->deadline ? now : flow->deadline;
    double elapsed = (double)(until - flow->started);
    while (flow->next_due <= elapsed && flow->idle && flow->remaining) {
        launch(flow, flow->started + (uint64_t)flow->next_due);
        flow->next_due += next_gap(flow);
    }
    if (now >= flow->deadline) {
        flow->unsent = (uint64_t)fmax(0, ceil((elapsed - flow->next_due) / flow->mean_gap));
        flow->remaining = 0;
    }
    if (flow->remaining == 0) {
        if (flow->in_flight == 0)
            finish(flow);
        return 0;
    }
    double left = (double)(flow->deadline - now);
    return (uint64_t)(flow->idle ? fmin(flow->next_due - elapsed, left) : left);
}

void flow_abandon(struct flow *flow)
{
    if (flow->ended)
        return;
    flow->abandoned = true;
    flow->ended = now_ns();
    flow->remaining = 0;
    for (uint32_t i = 0; i < flow->workload.depth; i++)
        if (flow->slots[i].in_flight)
            verve_cancel(&flow->slots[i].call);
    if (flow->in_flight == 0)
        finish(flow);
}

/* ---- Memory ---- */

static uint16_t method_for(const struct workload *workload)
{
    if (workload->bodies)
        return METHOD_BODIES;
    if (workload->size == workload->reply_size)
        return workload->verify ? METHOD_ECHO_VERIFIED : METHOD_ECHO;
    return workload->verify ? METHOD_SIZED_VERIFIED : METHOD_SIZED;
}

static size_t stride_of(size_t len)
{
    return (len + 63) & ~(size_t)63;
}

/* Calls share one request unless each needs its own pattern. */
static void prepare_slot(struct flow *flow, size_t index)
{
    const struct workload *workload = &flow->workload;
    struct slot *slot = &flow->slots[index];

    slot->request = (struct iovec){flow->requests.bytes, workload->size};
    if (workload->verify && workload->size)
        slot->request.iov_base = flow->requests.bytes + index * stride_of(workload->size);
    slot->call = (struct verve_call){
        .method = method_for(workload),
        .flags = VERVE_CALL_FAIL_FAST,
        .request = slot->request.iov_base,
        .request_len = workload->size,
        .arg = flow,
    };
    if (workload->bodies) {
        slot->call.request = &flow->header;
        slot->call.request_len = sizeof(flow->header);
        slot->call.body = &slot->request;
        slot->call.body_count = workload->size > 0;
    }
    if (!flow->responses.bytes)
        return;
    slot->landing.iov_base = flow->responses.bytes + index * stride_of(workload->reply_size);
    slot->landing.iov_len = workload->reply_size;
    if (slot->call.method == METHOD_SIZED || workload->bodies) {
        slot->call.response_body = &slot->landing;
        slot->call.response_body_count = 1;
    } else {
        slot->call.response = slot->landing.iov_base;
        slot->call.response_size = slot->landing.iov_len;
    }
}

int flow_create(struct flow *flow, verve_endpoint *endpoint, const struct workload *workload)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    size_t requests = stride_of(workload->size) * (workload->verify ? workload->depth : 1);
    bool lands = workload->reply_size > SMALL_REPLY || workload->bodies;
    size_t responses = lands ? stride_of(workload->reply_size) * workload->depth : 0;
    int (*create)(struct buffer *, verve_endpoint *, size_t) =
        workload->bodies ? buffer_create_body : buffer_create;

    pthread_once(&once, compute_gaps);
    flow->workload = *workload;
    flow->header =
        (struct bodies_header){htole32((uint32_t)workload->reply_size), htole32(workload->verify)};
    flow->serial = flow->random = now_ns();
    flow->slots = calloc(workload->depth, sizeof(*flow->slots));
    if (!flow->slots || create(&flow->requests, endpoint, requests) ||
        create(&flow->responses, endpoint, responses)) {
        count_failure(flow, "no memory for %zu MiB of buffers; lower -t or the sizes",
                      (requests + responses) >> 20);
        return -ENOMEM;
    }
    for (size_t i = 0; i < workload->depth; i++)
        prepare_slot(flow, i);
    return 0;
}

void flow_destroy(struct flow *flow)
{
    buffer_destroy(&flow->requests);
    buffer_destroy(&flow->responses);
    free(flow->slots);
    flow->slots = NULL;
}
