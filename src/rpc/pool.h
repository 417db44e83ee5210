/* Several servers behind one handle. pool.c keeps the members, and balance.c chooses among them. */
#ifndef VERVE_RPC_POOL_H
#define VERVE_RPC_POOL_H

#include "rpc/managed.h"

struct pool_member {
    struct server_pool *pool;
    struct verve_session *session;
    const struct pool_name *name; /* that gave its address; NULL once none does */
    bool is_up;
    uint32_t calls;       /* attempts in flight */
    int64_t pace;         /* ns that a call takes, for itself and each one ahead; 0: unknown */
    uint64_t last_chosen; /* in pool->choices */
    int64_t busy_until;
};

struct server_pool {
    struct verve_session *handle;
    struct pool_member **members;
    uint32_t member_count;
    struct list names;
    struct timer timer;  /* for resolving them again */
    char *name_error;    /* why one last failed to resolve; or NULL */
    struct list waiting; /* calls, while no member is up */

    uint64_t choices, random;
    int32_t budget;    /* for retries and hedges */
    int64_t slow_call; /* ns; about the 95th percentile */
};

extern const struct router balancer;

void balancer_init(struct server_pool *pool);

/* After a member has come up or failed to. */
void balancer_route_waiting(struct server_pool *pool);

/* Closes a member that has no name, unless it still has calls. */
void balancer_retire_if_idle(struct pool_member *member);

#endif
