/* A pool whose name comes to stand for other servers. The linker sends the resolver's calls here.
 */
#include "e2e/rig.h"

#include <netdb.h>
#include <stdio.h>

SUITE(pool_names);

static _Atomic(const char *) resolves_to; /* NULL: nothing */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
typedef int resolver(const char *host, const char *service, const struct addrinfo *hints,
                     struct addrinfo **found);
resolver __real_getaddrinfo, __wrap_getaddrinfo;

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    if (strcmp(host, "pool.test") == 0 && !(hints->ai_flags & AI_NUMERICHOST))
        host = resolves_to;
    return host ? __real_getaddrinfo(host, service, hints, found) : EAI_NONAME;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

Test(pool_names, a_name__is_resolved_again)
{
    static char hosts[2][64];
    char address[128];
    verve_session *pool;
    struct tracked call = {.call = {.method = HOLD, .flags = VERVE_CALL_FAIL_FAST}};
    start_server("");
    const char *port = strrchr(rig.address, ':');
    snprintf(hosts[0], sizeof(hosts[0]), "%.*s", (int)(port - rig.address), rig.address);
    snprintf(hosts[1], sizeof(hosts[1]), "127.254%s", strchr(hosts[0] + strlen("127."), '.'));
    snprintf(address, sizeof(address), "pool.test%s", port);
    rig.client = open_endpoint("");
    assert_ok(verve_connect_pool(rig.client, address, NULL, &pool));
    submit(pool, &call);
    await_status(&call, -ENOTCONN);
    assert_mentions(call.reason, "cannot resolve the name 'pool.test'");

    resolves_to = hosts[0];
    start_call(pool, &call, HOLD);
    run_until(rig.held_count);

    /* The old server keeps the call that it has, and is let go after that. */
    verve_endpoint *successor = open_endpoint("");
    snprintf(address, sizeof(address), "%s%s", hosts[1], port);
    serve(successor, address);
    resolves_to = hosts[1];
    assert_ok(verve_drain(rig.server, 0) != -ETIMEDOUT);
    run_until(counter(successor, VERVE_SESSIONS));
    check_echo(pool);
    cr_assert_eq(counter(successor, VERVE_REQUESTS), 1);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&call, 0);
    run_until(!counter(rig.server, VERVE_SESSIONS));
}
