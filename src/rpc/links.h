/* An endpoint's links: one for each transport on each of its NICs. */
#ifndef VERVE_RPC_LINKS_H
#define VERVE_RPC_LINKS_H

#include "rpc/endpoint.h"

/* One NIC's. The first also has UDP and shared memory, and exists even without a NIC. */
struct nic_links {
    struct verve_endpoint *endpoint;
    struct nic *nic;
    struct link *links[TRANSPORT_COUNT]; /* NULL: not open */
    struct sealed_ops sealed_ops[TRANSPORT_COUNT];
    int64_t unused_since[TRANSPORT_COUNT]; /* while it is polled without users; else 0 */
    bool was_usable;                       /* as the sessions last heard */
    atomic_uint nic_state;                 /* as the event thread last saw it */

    /* Blocking work closes those that have died, and opens those that are missing. */
    struct blocking_work work;
    bool is_working;
    bool is_bare; /* no link is left on its device */
    int64_t retry_at;
    unsigned asked[TRANSPORT_COUNT]; /* for those to open; else 0 */
    struct link *dead[TRANSPORT_COUNT], *fresh[TRANSPORT_COUNT];
};

int links_open(struct verve_endpoint *endpoint);
void links_close(struct verve_endpoint *endpoint);

/* The TRANSPORT_BITs that a session with this `transports` can use; opens links as needed. */
int links_for_session(struct verve_endpoint *endpoint, unsigned transports);

/* `asked` is the `transports` that names it, with their kinds. May block. Any thread. */
int link_open(struct nic_links *row, enum verve_transport transport, unsigned asked,
              struct link **link);

/* Sets row->links[transport], which is NULL or replaced by NULL. */
void link_install(struct nic_links *row, enum verve_transport transport, struct link *link);

/* NULL, with the error's message set, if the NIC or its link cannot be used now. */
struct link *link_find(const struct nic_links *row, enum verve_transport transport);

/* Has the endpoint's upkeep timer run by then. */
void links_review_by(struct verve_endpoint *endpoint, int64_t at);

/* For struct link_hooks. */
void links_on_change(struct scheduler *scheduler);

static inline enum link_state link_state(struct link *link)
{
    return link->ops->state ? link->ops->state(link) : LINK_QUIET;
}

static inline bool is_on_nic(enum verve_transport transport)
{
    return TRANSPORT_BIT(transport) & TRANSPORTS_ON_NIC;
}

#define for_each_nic(row, endpoint)                                                                \
    for (struct nic_links * (row) = (endpoint)->rows;                                              \
         (row) < (endpoint)->rows + MAX((endpoint)->nic_count, 1); (row)++)

#endif
