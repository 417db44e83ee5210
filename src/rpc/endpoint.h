#ifndef VERVE_RPC_ENDPOINT_H
#define VERVE_RPC_ENDPOINT_H

#include "control/control.h"
#include "transport/engine/engine.h"
#include "transport/engine/sealed_link.h"

#include <semaphore.h>

#define TRANSPORT_COUNT (VERVE_TRANSPORT_DC + 1)

/* From verve_arm to the next poll. It fails the fast paths' test of their thread, at no cost. */
#define ARMED 1

/* Since verve_observe. It fails the test in verve_submit and verve_reply, but not in verve_poll. */
#define OBSERVED 2

/* As an owner: no thread, and not for the taking either. */
#define LENT 4

struct verve_endpoint {
    struct engine engine;
    _Atomic uintptr_t owner;  /* its thread, plus flags; 0 while detached, and in a forked child */
    _Atomic uintptr_t poller; /* the same, but 0 inside the loop too */
    int (*poll)(struct verve_endpoint *endpoint);
    struct task_queue task_queue;
    struct link *in_use[TRANSPORT_COUNT]; /* those that are polled, for the inlined loops */
    int polled;        /* for the deferred work: what the links gave in this poll, */
    int64_t polled_at; /* and a time no later than its start */

    struct settings settings;
    struct nic *nics[RAILS_MAX];     /* its rails; NULL from nic_count on */
    uint32_t nic_count;              /* 0 without verbs */
    struct nic_links *rows;          /* one for each, and at least one */
    unsigned asked[TRANSPORT_COUNT]; /* the `transports` that first named each; or 0 */
    unsigned transports;             /* TRANSPORT_BITs that the configuration allows here */
    uint32_t rc_sessions;            /* those on RC, or that may come to be */
    uint32_t accepted_sessions;      /* with those that only an unanswered request keeps */
    void *peers;                     /* a tsearch tree of struct peer */
    struct peer *largest_peer;       /* by sessions, as far as is known; or NULL */
    pthread_mutex_t slots_lock;
    struct heap *slots;        /* behind verve_alloc */
    struct list device_ranges; /* from verve_register_device; under slots_lock */

    struct control *control;
    char address[ADDRESS_TEXT_SIZE]; /* that it listens at */
    verve_watcher *watcher;
    void *watcher_arg;
    verve_placer *placer;
    void *placer_arg;

    struct thread_pool *workers; /* NULL until there is a slow handler */
    uint32_t away;               /* blocking work and slow handlers that are yet to return */
    void *invoke_reply;          /* of the last verve_invoke that had no response buffer */

    struct list managed; /* calls */
    struct pool spare_managed;
    _Atomic uint64_t families; /* requests that have been given children */
    struct observer *observer; /* NULL until something is observed or named */
    struct task cancel_task;   /* looks for calls that other threads have cancelled */
    atomic_bool cancel_is_posted, upkeep_is_posted;

    atomic_bool started;    /* since verve_start, so that other threads may borrow it */
    atomic_bool has_thread; /* whoever clears this joins `thread` */
    atomic_bool closing;
    bool stopping;
    bool forked; /* this is a child's copy */
    pthread_t thread;
    struct task stop_task;

    int epoll_fd, timer_fd; /* -1 until verve_fd or verve_arm */
    bool has_new_links;     /* that may not be in the epoll set */
    int64_t timer_at;       /* what timer_fd is set to */

    struct list link; /* among the process's endpoints */

    /* Other threads walk the sessions for their counters. Only the owner changes the list. */
    pthread_mutex_t sessions_lock;
    struct list sessions;
    struct counters past_sessions;

    struct timer upkeep_timer;
    struct task upkeep_task;
};

static inline struct verve_endpoint *endpoint_of(const struct connection *connection)
{
    return container_of(engine_of(connection), struct verve_endpoint, engine);
}

static inline uintptr_t this_thread(void)
{
    return (uintptr_t)__builtin_thread_pointer();
}

static inline bool is_owner(const struct verve_endpoint *endpoint)
{
    return (atomic_load_explicit(&endpoint->owner, memory_order_relaxed) &
            ~(uintptr_t)(ARMED | OBSERVED)) == this_thread();
}

static inline bool is_awake_owner(const struct verve_endpoint *endpoint)
{
    return likely(atomic_load_explicit(&endpoint->owner, memory_order_relaxed) == this_thread());
}

/* ownership.c. Returns whether this is the owner, and had armed the endpoint. */
bool disarm(struct verve_endpoint *endpoint);

static inline bool is_awake_poller(const struct verve_endpoint *endpoint)
{
    return likely(atomic_load_explicit(&endpoint->poller, memory_order_relaxed) == this_thread());
}

/* Whether this is the owner, outside the loop. */
static inline bool may_poll(struct verve_endpoint *endpoint)
{
    return is_awake_poller(endpoint) || disarm(endpoint);
}

/* ownership.c. The error for a thread that failed either test, or for any use in a forked child. */
COLD int refuse_thread(const struct verve_endpoint *endpoint);

/* ownership.c */
COLD int refuse_wait(void);
void set_owner(struct verve_endpoint *endpoint, uintptr_t thread);
void give_up_ownership(struct verve_endpoint *endpoint, uintptr_t nobody); /* 0 or LENT */

struct loan {
    struct verve_endpoint *endpoint; /* NULL: none was needed */
    struct task task;
    uintptr_t borrower;
    sem_t granted, *returned;
};

void loan_begin(struct loan *loan, struct verve_endpoint *endpoint);
void loan_end(struct loan *loan);

/* After verve_start, makes this thread the owner, inside the loop, until the block ends. */
#define BORROW(endpoint)                                                                           \
    __attribute__((cleanup(loan_end))) struct loan loan = {0};                                     \
    loan_begin(&loan, endpoint)

/* loop_thread.c. If verve_start's thread runs, ends it, takes over and returns true. */
bool loop_thread_stop(struct verve_endpoint *endpoint);

/* For a timeout that the application gives. */
static inline int64_t deadline_after(int64_t now, int64_t timeout)
{
    return timeout < VERVE_FOREVER ? now : time_after(now, timeout);
}

/* Copies an info struct to a caller that was built with a larger or smaller one. */
static inline void copy_info(void *to, size_t size, const void *from, size_t known_size)
{
    memset(to, 0, size);
    memcpy(to, from, MIN(size, known_size));
}

/* process.c: what all endpoints share. */
int process_add_endpoint(struct verve_endpoint *endpoint);
void process_remove_endpoint(struct verve_endpoint *endpoint);
int blocking_work_start(struct verve_endpoint *endpoint, struct blocking_work *work);

/* While it is held, no endpoint and no session is freed. */
void process_lock(void);
void process_unlock(void);
void process_retire_connection(const struct connection *connection); /* before it is freed */

/* A thread's cache of connections whose endpoints it owns, which spares its cancels that lock. It
 * forgets them all whenever it gives an endpoint up. */
void remember_owned(const struct connection *connection);
bool is_remembered_as_owned(const struct connection *connection);
void forget_owned(void);

/* Whether this thread is in a handler or callback of any endpoint. If it waited for another loop,
 * that one might be waiting for it. */
bool process_is_in_a_loop(void);
void process_note_owner(void);

/* listen.c */
void stop_listening(struct verve_endpoint *endpoint);

/* memory.c. Between opening the NICs and closing them. */
int memory_open(struct verve_endpoint *endpoint);
int memory_find_unregistered(struct bulk_context *context, const struct iovec *iov, int count);
void memory_close(struct verve_endpoint *endpoint);

/* poll.c. Sets `poll` and `in_use`, at the start and whenever the links to poll have changed. */
void poll_choose(struct verve_endpoint *endpoint);

/* loop.c. For the owner, outside the loop. */
int loop_wait(struct verve_endpoint *endpoint, int64_t deadline);

/* is_owner, for a function that leaves the loop work: it wakes a loop that sleeps on verve_fd. */
bool loop_take_work(struct verve_endpoint *endpoint);
void loop_unwatch(struct verve_endpoint *endpoint, const struct link *link);
void loop_close(struct verve_endpoint *endpoint);

#endif
