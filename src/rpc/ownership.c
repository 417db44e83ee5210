/* Which thread an endpoint belongs to. */
#include "rpc/endpoint.h"

#include "base/error.h"

#include <errno.h>

bool disarm(struct verve_endpoint *endpoint)
{
    if (atomic_load_explicit(&endpoint->owner, memory_order_relaxed) != this_thread() + ARMED)
        return false;
    atomic_store_explicit(&endpoint->owner, this_thread(), memory_order_relaxed);
    atomic_store_explicit(&endpoint->poller, this_thread(), memory_order_relaxed);
    return true;
}

int refuse_thread(const struct verve_endpoint *endpoint)
{
    if (endpoint->forked)
        return fail(-EPERM, "an endpoint does not work in a forked child; open a new one there");
    if (is_owner(endpoint))
        return fail(-EDEADLK, "a handler or callback cannot run the loop or give it away; use "
                              "verve_submit, or mark the handler VERVE_HANDLER_SLOW");
    return fail(-EPERM, "this thread does not own the endpoint; hand it the work with verve_post, "
                        "or take it over with verve_detach and verve_attach");
}

int verve_detach(verve_endpoint *endpoint)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    endpoint->poller = 0;
    endpoint->owner = 0;
    return 0;
}

int verve_attach(verve_endpoint *endpoint)
{
    uintptr_t nobody = 0;
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!atomic_compare_exchange_strong(&endpoint->owner, &nobody, this_thread()))
        return fail(-EBUSY, "the endpoint has an owner, which must call verve_detach first");
    endpoint->poller = this_thread();
    return 0;
}
