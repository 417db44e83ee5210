/*
 * Timeouts, late flushes and late packets must wake a program whose threads are all asleep, so they
 * run on a thread, which the first timer starts. Ordinary delivery happens inside ibv_post_send.
 */
#include "simnic/internal.h"

#include <signal.h>

static struct list timers = {&timers, &timers}; /* soonest first */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool running;

static struct sim_timer *timer_at(struct list *node)
{
    return container_of(node, struct sim_timer, node);
}

static void *run_timers(void *unused)
{
    HOLD_FABRIC();
    while (running) {
        struct sim_timer *first = list_empty(&timers) ? NULL : timer_at(timers.next);
        if (first && first->deadline <= sim_now()) {
            list_remove(&first->node);
            first->expire(first);
        } else {
            sim_wait(&changed, first ? first->deadline : sim_now() + 3600 * SECOND);
        }
    }
    return unused;
}

static void start_thread(void)
{
    sigset_t all;
    sigset_t old;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    running = true;
    if (pthread_create(&thread, NULL, run_timers, NULL) != 0)
        sim_misuse("cannot start the timer thread");
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    pthread_setname_np(thread, "simnic");
    pthread_detach(thread);
}

void sim_timer_init(struct sim_timer *timer, void (*expire)(struct sim_timer *))
{
    list_init(&timer->node);
    timer->expire = expire;
}

/* Delays come in a few sizes, so a search from both ends at once is short. */
static struct list *first_later_than(int64_t deadline)
{
    struct list *front = timers.next;
    struct list *back = timers.prev;
    while (front != &timers && timer_at(front)->deadline <= deadline) {
        if (timer_at(back)->deadline <= deadline)
            return back->next;
        front = front->next;
        back = back->prev;
    }
    return front;
}

void sim_timer_start(struct sim_timer *timer, int64_t delay)
{
    list_remove(&timer->node);
    timer->deadline = sim_now() + delay;
    list_append(first_later_than(timer->deadline), &timer->node);
    if (!running)
        start_thread();
    else if (timers.next == &timer->node)
        pthread_cond_signal(&changed);
}

void sim_timer_stop(struct sim_timer *timer)
{
    list_remove(&timer->node);
}

void sim_timers_after_fork(void)
{
    while (!list_empty(&timers))
        list_remove(timers.next);
    pthread_cond_init(&changed, NULL);
    running = false;
}
