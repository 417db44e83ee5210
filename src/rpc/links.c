/* An endpoint's NICs and links. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "shm/shm.h"
#include "udp/udp.h"
#include "verbs/dc/dc.h"
#include "verbs/mlx5/self_test.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

#include <errno.h>

static int open_dc_link(struct verve_endpoint *endpoint, const struct link_options *options)
{
    int error = direct_link_open(&endpoint->links[VERVE_TRANSPORT_DC], endpoint->nics[0], options,
                                 VERVE_TRANSPORT_DC, dc_link_open, NULL);
    if (!error)
        return 0;
    return fail(error, "cannot use dc: %s; ud serves any number of peers on every NIC",
                verve_errmsg());
}

/* `asked` is the `transports` that names it, with their kinds. */
static int open_verbs_link(struct verve_endpoint *endpoint, enum verve_transport transport,
                           unsigned asked, const struct link_options *options)
{
    struct link **link = &endpoint->links[transport];
    unsigned bit = TRANSPORT_BIT(transport);
    bool is_ud = transport == VERVE_TRANSPORT_UD;
    link_opener *verbs = is_ud ? ud_link_open : rc_link_open;
    if (transport == VERVE_TRANSPORT_DC)
        return open_dc_link(endpoint, options);
    if (asked & TRANSPORTS_ONLY_VERBS(bit))
        return verbs(link, endpoint->nics[0], options);
    const char *name = verve_transport_name(transport);
    bool insists = asked & TRANSPORTS_ONLY_DIRECT(bit);
    int error =
        direct_link_open(link, endpoint->nics[0], options, transport,
                         is_ud ? ud_direct_link_open : rc_direct_link_open, insists ? NULL : verbs);
    if (error && insists)
        return fail(error, "cannot use %s_x: %s; %s takes plain verbs where it must", name,
                    verve_errmsg(), name);
    return error;
}

/* An endpoint has one link for each transport. */
static int check_kind(const struct link *link, unsigned asked)
{
    unsigned bit = TRANSPORT_BIT(link->transport);
    if (!(asked & (link->direct ? TRANSPORTS_ONLY_VERBS(bit) : TRANSPORTS_ONLY_DIRECT(bit))))
        return 0;
    const char *name = verve_transport_name(link->transport);
    return fail(-EPROTONOSUPPORT,
                "the session asks for %s_%c, but its endpoint already uses %s_%c; ask for %s, or "
                "set transports on the endpoint",
                name, link->direct ? 'v' : 'x', name, link->direct ? 'x' : 'v', name);
}

static int open_link(struct verve_endpoint *endpoint, enum verve_transport transport,
                     unsigned asked)
{
    struct link **link = &endpoint->links[transport];
    bool sealed = seals_calls(&endpoint->settings.credential);
    struct link_options options = {
        .upcalls = sealed ? &engine_sealed_upcalls : &engine_upcalls,
        .arg = &endpoint->engine,
        .pages = endpoint->settings.pages,
        .receive_ring = endpoint->settings.receive_ring,
        .udp_port = (uint16_t)endpoint->settings.udp_port,
        .shm_dir = endpoint->settings.shm_dir,
        .paths = endpoint->settings.rc_max_sessions,
        .peer_timeout = endpoint->settings.peer_timeout,
    };
    if (*link)
        return check_kind(*link, asked);
    int error = transport == VERVE_TRANSPORT_UDP ? udp_link_open(link, &options)
                : transport == VERVE_TRANSPORT_SHM
                    ? shm_link_open(link, &options)
                    : open_verbs_link(endpoint, transport, asked, &options);
    if (!error && sealed)
        link_seal(*link, &endpoint->sealed_ops[transport]);
    if (error)
        *link = NULL;
    else
        counter_add(&endpoint->engine.scheduler.counters, VERVE_PINNED_BYTES,
                    (*link)->pinned_bytes);
    return error;
}

static int open_links(struct verve_endpoint *endpoint, unsigned usable, unsigned asked)
{
    int error = 0;
    for (int transport = VERVE_TRANSPORT_RC; transport < TRANSPORT_COUNT && !error; transport++)
        if (usable & TRANSPORT_BIT(transport))
            error = open_link(endpoint, transport, asked);
    return error;
}

static int open_nics(struct verve_endpoint *endpoint)
{
    int count = nics_open(&endpoint->settings, endpoint->nics);
    if (count < 0)
        return count;
    endpoint->nic_count = (uint32_t)count;
    struct nic_choice choice;
    nic_current(endpoint->nics[0], &choice);
    if (endpoint->settings.pages.numa_node < 0)
        endpoint->settings.pages.numa_node = choice.numa_node;
    return 0;
}

int links_open(struct verve_endpoint *endpoint)
{
    static atomic_flag said_udp = ATOMIC_FLAG_INIT;
    const struct settings *settings = &endpoint->settings;
    unsigned wanted = settings->session.transports;
    bool needs_survey = wanted == TRANSPORTS_AUTO || wanted & TRANSPORTS_ON_NIC;
    endpoint->transports =
        transports_allowed(wanted, &settings->nic, needs_survey && nic_any_present());
    endpoint->transports |= wanted == TRANSPORTS_AUTO ? TRANSPORTS_SHM : wanted & TRANSPORTS_SHM;

    int error = endpoint->transports & TRANSPORTS_ON_NIC ? open_nics(endpoint) : 0;
    if (!error)
        error = open_links(endpoint, endpoint->transports, wanted);
    if (!error)
        error = memory_open(endpoint);
    if (!error && !endpoint->nic_count && needs_survey && !atomic_flag_test_and_set(&said_udp))
        nic_log_fallback();
    return error;
}

int links_for_session(struct verve_endpoint *endpoint, unsigned transports)
{
    if (transports == TRANSPORTS_AUTO || transports == endpoint->settings.session.transports)
        return (int)endpoint->transports;
    unsigned usable =
        TRANSPORTS_OF_ANY_KIND(transports) & ~(endpoint->nic_count ? 0 : TRANSPORTS_ON_NIC);
    char asked[TRANSPORTS_TEXT_SIZE];
    if (!usable)
        return fail(-EPROTONOSUPPORT,
                    "the session asks for transports %s, but its endpoint was opened without a NIC",
                    transports_format(transports, asked));
    int error = open_links(endpoint, usable, transports);
    return error ? error : (int)usable;
}

void links_close(struct verve_endpoint *endpoint)
{
    for (int transport = 0; transport < TRANSPORT_COUNT; transport++)
        if (endpoint->links[transport])
            endpoint->links[transport]->ops->close(endpoint->links[transport]);
    memory_close(endpoint);
    for (uint32_t i = 0; i < endpoint->nic_count; i++)
        nic_close(endpoint->nics[i]);
}
