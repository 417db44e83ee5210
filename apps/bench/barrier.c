#include "barrier.h"

#include <pthread.h>

#include "answer.h"
#include "protocol.h"

struct waiter {
    verve_request *request;
    json_t *share;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct waiter waiters[MAX_CLIENTS];
static int present, expected;

static void refuse_waiter(const struct waiter *waiter)
{
    answer_refusal(waiter->request, "it is stopping");
    json_decref(waiter->share);
}

/* A client that gave up or died must not count towards the next barrier. */
static void drop_departed(void)
{
    int kept = 0;

    for (int i = 0; i < present; i++) {
        if (verve_request_cancelled(waiters[i].request))
            refuse_waiter(&waiters[i]);
        else
            waiters[kept++] = waiters[i];
    }
    present = kept;
}

static void tell_everyone(void)
{
    json_t *shares = json_array();
    int lost = 0;

    for (int i = 0; i < present; i++)
        lost |= json_array_append_new(shares, waiters[i].share);
    json_t *reply = json_pack("{s:o}", "shares", shares);
    for (int i = 0; i < present; i++)
        answer(waiters[i].request, lost ? NULL : reply);
    json_decref(reply);
    present = 0;
}

void barrier_wait(verve_request *request, const void *data, size_t len, void *arg)
{
    json_int_t clients;
    json_t *share;
    json_t *document =
        answer_parse(request, data, len, "{s:I,s:o}", "clients", &clients, "share", &share);

    (void)arg;
    if (!document)
        return;
    pthread_mutex_lock(&lock);
    drop_departed();
    if (clients < 1 || clients > MAX_CLIENTS) {
        answer_refusal(request, "an incast takes 1 to %d clients", MAX_CLIENTS);
    } else if (present && clients != expected) {
        answer_refusal(request, "it is gathering an incast of %d clients, not %lld", expected,
                       clients);
    } else {
        expected = (int)clients;
        waiters[present++] = (struct waiter){request, json_incref(share)};
        if (present == expected)
            tell_everyone();
    }
    json_decref(document);
    pthread_mutex_unlock(&lock);
}

void barrier_abort(void)
{
    pthread_mutex_lock(&lock);
    while (present)
        refuse_waiter(&waiters[--present]);
    pthread_mutex_unlock(&lock);
}
