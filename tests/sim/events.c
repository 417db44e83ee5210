/* Virtual time and chance. */
#include "sim/sim.h"

#include <inttypes.h>

void sim_init(struct sim *sim, uint64_t seed)
{
    *sim = (struct sim){
        .network = {.mtu = 4096,
                    .nics = 1,
                    .sges = BULK_QP_SGES,
                    .gbps = 100,
                    .round_trip = 5 * MICROSECOND,
                    .registered = true},
        .now = SECOND,
        .seed = seed,
        .random = seed,
        .max_reassembly = GIB,
        .borrowed_bulk_qps = 64,
    };
    list_init(&sim->nodes);
    list_init(&sim->pairs);
}

void *sim_allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));
    if (!memory)
        abort();
    return memory;
}

void sim_abort(const struct sim *sim, const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: seed %" PRIu64 ", %" PRId64 " ns in: not true: %s\n", file, line,
            sim->seed, sim->now - (int64_t)SECOND, condition);
    abort();
}

uint64_t sim_below(struct sim *sim, uint64_t bound)
{
    sim->random = sim->random * 6364136223846793005u + 1442695040888963407u;
    uint64_t mixed = (sim->random ^ sim->random >> 29) * 0xbf58476d1ce4e5b9;
    return (uint64_t)((unsigned __int128)mixed * bound >> 64);
}

bool sim_chance(struct sim *sim, double chance)
{
    return chance > 0 && (double)sim_below(sim, 1 << 30) < chance * (1 << 30);
}

static bool comes_before(const struct sim_event *a, const struct sim_event *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void sim_after(struct sim *sim, int64_t delay, void (*happen)(void *arg), void *arg)
{
    if (sim->event_count == sim->event_room) {
        sim->event_room = 2 * sim->event_room + 64;
        struct sim_event *events = realloc(sim->events, sim->event_room * sizeof(*events));
        SIM_REQUIRE(sim, events);
        sim->events = events;
    }
    struct sim_event event = {sim->now + delay, sim->next_order++, happen, arg};
    size_t at = sim->event_count++;
    for (; at && comes_before(&event, &sim->events[(at - 1) / 2]); at = (at - 1) / 2)
        sim->events[at] = sim->events[(at - 1) / 2];
    sim->events[at] = event;
}

static struct sim_event take_first(struct sim *sim)
{
    struct sim_event *events = sim->events;
    struct sim_event first = events[0];
    struct sim_event last = events[--sim->event_count];
    size_t at = 0;
    for (size_t child = 1; child < sim->event_count; at = child, child = 2 * child + 1) {
        child += child + 1 < sim->event_count && comes_before(&events[child + 1], &events[child]);
        if (!comes_before(&events[child], &last))
            break;
        events[at] = events[child];
    }
    events[at] = last;
    return first;
}

bool sim_settle(struct sim *sim, int64_t limit)
{
    int64_t end = sim->now + limit;
    while (sim->event_count && sim->events[0].at <= end) {
        struct sim_event event = take_first(sim);
        sim->now = event.at;
        event.happen(event.arg);
    }
    return !sim->event_count;
}

void sim_run_for(struct sim *sim, int64_t span)
{
    int64_t end = sim->now + span;
    sim_settle(sim, span);
    sim->now = end;
}
