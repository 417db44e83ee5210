/* The fabric's lock, life cycle, clock and randomness. */
#include "simnic/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

struct sim_fabric sim;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static bool built;
static _Thread_local unsigned depth; /* of HOLD_FABRIC on this thread */
static uint64_t seed, random_state;

static const struct simnic_faults default_faults = {
    .spurious_events = 0.02,
    .routers = 1,
    .flush_delay = 100 * MICROSECOND,
    .max_ah = -1,
    .max_qp = -1,
    .max_connected = -1,
    .memlock = SIZE_MAX,
};

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    sim.forks++;
    sim_timers_after_fork();
    drop_lock();
}

static uint64_t choose_seed(void)
{
    const char *text = getenv("SIMNIC_SEED");
    if (!text || !*text)
        return 1;
    if (strcmp(text, "random") == 0) {
        uint64_t chosen = (uint64_t)sim_now();
        fprintf(stderr, "simnic: SIMNIC_SEED=%" PRIu64 "\n", chosen);
        return chosen;
    }
    char *end;
    uint64_t given = strtoull(text, &end, 10);
    if (*end)
        sim_misuse("SIMNIC_SEED is \"%s\"; give a number or \"random\"", text);
    return given;
}

static void start_process(void)
{
    seed = choose_seed();
    list_init(&sim.devices);
    list_init(&sim.ports);
    list_init(&sim.netdevs);
    list_init(&sim.qps);
    list_init(&sim.delayed_datagrams);
    pthread_atfork(take_lock, drop_lock, after_fork_in_child);
}

static void rebuild(const char *profile, bool with_devices)
{
    if (!profile)
        profile = getenv("SIMNIC_PROFILE");
    sim.model = *sim_find_model(profile && *profile ? profile : simnic_profiles[0]);
    sim_forget_violations();
    sim_check_leaks();
    sim_ud_discard(&sim.delayed_datagrams);
    sim_clear_topology();
    random_state = seed;
    sim.faults = default_faults;
    sim.counters = (struct simnic_counters){0};
    sim.allocations_to_failure = 0;
    sim.posts_to_failure = 0;
    sim.observer = NULL;
    built = true;
    if (with_devices)
        sim_build_default_fabric();
}

static void reset(const char *profile, bool with_devices)
{
    pthread_once(&once, start_process);
    take_lock();
    rebuild(profile, with_devices);
    drop_lock();
}

void simnic_reset(const char *profile)
{
    reset(profile, true);
}

void simnic_reset_empty(const char *profile)
{
    reset(profile, false);
}

uint64_t simnic_seed(void)
{
    pthread_once(&once, start_process);
    return seed;
}

__attribute__((weak)) bool simnic_is_beneath_provider(void)
{
    return false;
}

int sim_enter(void)
{
    if (depth++)
        return 0;
    pthread_once(&once, start_process);
    take_lock();
    if (!built)
        rebuild(NULL, true);
    return 0;
}

void sim_leave(const int *held)
{
    (void)held;
    if (depth == 1 && sim.before_unlock)
        sim.before_unlock();
    if (--depth == 0)
        drop_lock();
}

static struct timespec to_timespec(int64_t time)
{
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

int sim_wait(pthread_cond_t *condition, int64_t deadline)
{
    if (sim.before_unlock)
        sim.before_unlock();
    /* ThreadSanitizer does not know pthread_cond_clockwait everywhere, so use the wall clock. */
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    wall = to_timespec(wall.tv_sec * SECOND + wall.tv_nsec + (deadline - sim_now()));
    return pthread_cond_timedwait(condition, &lock, &wall);
}

void sim_sleep(int64_t duration)
{
    if (duration <= 0)
        return;
    struct timespec left = to_timespec(duration);
    drop_lock();
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    take_lock();
}

int64_t sim_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* SplitMix64. */
uint64_t sim_random(void)
{
    random_state += 0x9e3779b97f4a7c15;
    uint64_t value = random_state;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
}

bool sim_chance(double probability)
{
    return probability > 0 && (double)(sim_random() >> 11) * 0x1p-53 < probability;
}

void sim_randomise(void *bytes, size_t len)
{
    for (size_t at = 0; at < len; at += sizeof(uint64_t)) {
        uint64_t value = sim_random();
        memcpy((char *)bytes + at, &value, MIN(sizeof(value), len - at));
    }
}

void *sim_alloc(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        sim_misuse("out of memory");
    return memory;
}

uint32_t sim_table_add(struct sim_table *table, void *object)
{
    if (!table->free_count && table->used == table->size) {
        table->size = table->size ? 2 * table->size : 64;
        table->slots = reallocarray(table->slots, table->size, sizeof(*table->slots));
        table->free = reallocarray(table->free, table->size, sizeof(*table->free));
        if (!table->slots || !table->free)
            sim_misuse("out of memory");
    }
    uint32_t slot = table->free_count ? table->free[--table->free_count] : table->used++;
    table->slots[slot] = object;
    return slot;
}

void sim_table_remove(struct sim_table *table, uint32_t slot)
{
    table->slots[slot] = NULL;
    table->free[table->free_count++] = slot;
}

void *sim_table_get(const struct sim_table *table, uint32_t slot)
{
    return slot < table->used ? table->slots[slot] : NULL;
}
