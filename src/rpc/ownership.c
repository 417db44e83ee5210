/* Which thread an endpoint belongs to. */
#include "rpc/endpoint.h"

#include "base/error.h"

#include <errno.h>

void set_owner(struct verve_endpoint *endpoint, uintptr_t thread)
{
    process_note_owner();
    endpoint->owner = thread && endpoint->engine.calls.server.observe ? thread | OBSERVED : thread;
}

void give_up_ownership(struct verve_endpoint *endpoint, uintptr_t nobody)
{
    forget_owned();
    endpoint->poller = 0;
    endpoint->owner = nobody;
}

bool disarm(struct verve_endpoint *endpoint)
{
    if (atomic_load_explicit(&endpoint->poller, memory_order_relaxed) != this_thread() + ARMED)
        return false;
    set_owner(endpoint, this_thread());
    atomic_store_explicit(&endpoint->poller, this_thread(), memory_order_relaxed);
    return true;
}

int refuse_wait(void)
{
    return fail(-EDEADLK, "a handler or callback cannot run a loop, wait for one or give it away; "
                          "use verve_submit or verve_post, or mark the handler VERVE_HANDLER_SLOW");
}

int refuse_thread(const struct verve_endpoint *endpoint)
{
    if (endpoint->forked)
        return fail(-EPERM, "an endpoint does not work in a forked child; open a new one there");
    if (is_owner(endpoint) || (endpoint->started && process_is_in_a_loop()))
        return refuse_wait();
    if (endpoint->started)
        return fail(-EPERM, "since verve_start the endpoint's loop has a thread of its own; take "
                            "it back with verve_attach");
    return fail(-EPERM, "this thread does not own the endpoint; hand it the work with verve_post, "
                        "or take it over with verve_detach and verve_attach");
}

int verve_detach(verve_endpoint *endpoint)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    give_up_ownership(endpoint, 0);
    return 0;
}

static void semaphore_wait(sem_t *semaphore)
{
    while (sem_wait(semaphore))
        continue;
}

/* The loop stands still in this task for as long as the loan lasts. */
static void lend(struct task *task)
{
    struct loan *loan = container_of(task, struct loan, task);
    struct verve_endpoint *endpoint = loan->endpoint;
    sem_t returned;
    sem_init(&returned, 0, 0);
    loan->returned = &returned;
    forget_owned();
    set_owner(endpoint, loan->borrower);
    sem_post(&loan->granted);
    semaphore_wait(&returned);
    set_owner(endpoint, this_thread());
    sem_destroy(&returned);
}

void loan_begin(struct loan *loan, struct verve_endpoint *endpoint)
{
    if (is_owner(endpoint) || !endpoint->started || endpoint->forked || process_is_in_a_loop())
        return;
    *loan = (struct loan){.task.run = lend, .endpoint = endpoint, .borrower = this_thread()};
    sem_init(&loan->granted, 0, 0);
    task_queue_post(&endpoint->task_queue, &loan->task);
    semaphore_wait(&loan->granted);
    sem_destroy(&loan->granted);
}

void loan_end(struct loan *loan)
{
    if (!loan->endpoint)
        return;
    give_up_ownership(loan->endpoint, LENT);
    sem_post(loan->returned);
}
