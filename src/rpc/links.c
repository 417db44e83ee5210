#include "rpc/links.h"

#include "base/error.h"
#include "shm/shm.h"
#include "udp/udp.h"
#include "verbs/dc/dc.h"
#include "verbs/mlx5/self_test.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

#include <errno.h>

static int open_dc_link(struct link **link, struct nic *nic, const struct link_options *options)
{
    int error = direct_link_open(link, nic, options, VERVE_TRANSPORT_DC, dc_link_open, NULL);
    if (!error)
        return 0;
    return fail(error, "cannot use dc: %s; ud serves any number of peers on every NIC",
                verve_errmsg());
}

static int open_verbs_link(struct link **link, struct nic *nic, enum verve_transport transport,
                           unsigned asked, const struct link_options *options)
{
    unsigned bit = TRANSPORT_BIT(transport);
    bool is_ud = transport == VERVE_TRANSPORT_UD;
    link_opener *verbs = is_ud ? ud_link_open : rc_link_open;
    if (transport == VERVE_TRANSPORT_DC)
        return open_dc_link(link, nic, options);
    if (asked & TRANSPORTS_ONLY_VERBS(bit))
        return verbs(link, nic, options);
    const char *name = verve_transport_name(transport);
    bool insists = asked & TRANSPORTS_ONLY_DIRECT(bit);
    int error =
        direct_link_open(link, nic, options, transport,
                         is_ud ? ud_direct_link_open : rc_direct_link_open, insists ? NULL : verbs);
    if (error && insists)
        return fail(error, "cannot use %s_x: %s; %s takes plain verbs where it must", name,
                    verve_errmsg(), name);
    return error;
}

/* A NIC has one link for each transport. */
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

int link_open(struct nic_links *row, enum verve_transport transport, unsigned asked,
              struct link **link)
{
    struct verve_endpoint *endpoint = row->endpoint;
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
    int error = transport == VERVE_TRANSPORT_UDP ? udp_link_open(link, &options)
                : transport == VERVE_TRANSPORT_SHM
                    ? shm_link_open(link, &options)
                    : open_verbs_link(link, row->nic, transport, asked, &options);
    if (!error && sealed)
        link_seal(*link, &row->sealed_ops[transport]);
    if (error)
        *link = NULL;
    return error;
}

void link_install(struct nic_links *row, enum verve_transport transport, struct link *link)
{
    const struct link *before = row->links[transport];
    counter_add(&row->endpoint->engine.scheduler.counters, VERVE_PINNED_BYTES,
                (link ? link->pinned_bytes : 0) - (before ? before->pinned_bytes : 0));
    row->links[transport] = link;
}

struct link *link_find(const struct nic_links *row, enum verve_transport transport)
{
    struct link *link = row->links[transport];
    if (!is_on_nic(transport) || (link && nic_is_usable(row->nic) && link_state(link) != LINK_DEAD))
        return link;
    struct nic_choice choice;
    nic_current(row->nic, &choice);
    if (nic_is_dead(row->nic))
        return fail(NULL, "RDMA device %s has failed or was removed (see dmesg), and is not back",
                    choice.device);
    if (!nic_is_usable(row->nic))
        return fail(NULL, "%s port %u is down, or has no address; see verve-info", choice.device,
                    choice.port);
    return fail(NULL, "the endpoint's queues on %s have failed (see dmesg), and are being replaced",
                choice.device);
}

/* A NIC that cannot be used now gets its links when it can. */
static int open_on_nic(struct nic_links *row, enum verve_transport transport, unsigned asked)
{
    struct link *link;
    if (row->links[transport])
        return check_kind(row->links[transport], asked);
    if (is_on_nic(transport) ? row->is_working || !nic_is_usable(row->nic)
                             : row != row->endpoint->rows)
        return 0;
    int error = link_open(row, transport, asked, &link);
    if (!error)
        link_install(row, transport, link);
    return error;
}

static int open_links(struct verve_endpoint *endpoint, unsigned usable, unsigned asked)
{
    for (int transport = VERVE_TRANSPORT_RC; transport < TRANSPORT_COUNT; transport++) {
        if (!(usable & TRANSPORT_BIT(transport)))
            continue;
        for_each_nic (row, endpoint) {
            int error = open_on_nic(row, transport, asked);
            if (error)
                return error;
        }
        if (!endpoint->asked[transport])
            endpoint->asked[transport] = asked | TRANSPORT_BIT(transport);
    }
    return 0;
}

static int make_rows(struct verve_endpoint *endpoint)
{
    endpoint->rows = calloc(MAX(endpoint->nic_count, 1), sizeof(*endpoint->rows));
    if (!endpoint->rows)
        return fail(-ENOMEM, "out of memory for an endpoint");
    for_each_nic (row, endpoint) {
        row->endpoint = endpoint;
        row->nic = endpoint->nics[row - endpoint->rows];
    }
    return 0;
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
        error = make_rows(endpoint);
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

void links_review_by(struct verve_endpoint *endpoint, int64_t at)
{
    struct timer *timer = &endpoint->upkeep_timer;
    if (at == NEVER || (list_linked(&timer->link) && at >= timer->at))
        return;
    list_remove(&timer->link);
    scheduler_start_timer(&endpoint->engine.scheduler, timer, at);
}

void links_on_change(struct scheduler *scheduler)
{
    struct verve_endpoint *endpoint =
        container_of(scheduler, struct verve_endpoint, engine.scheduler);
    endpoint->has_new_links = true;
    scheduler->work++; /* a new link is not armed, so no sleep must follow */
    poll_choose(endpoint);
    links_review_by(endpoint, 0);
}

static void close_row(struct nic_links *row)
{
    for (int i = 0; i < TRANSPORT_COUNT; i++) {
        if (row->links[i])
            row->links[i]->ops->close(row->links[i]);
        if (row->dead[i])
            row->dead[i]->ops->close(row->dead[i]);
    }
}

void links_close(struct verve_endpoint *endpoint)
{
    if (endpoint->rows)
        for_each_nic (row, endpoint)
            close_row(row);
    free(endpoint->rows);
    memory_close(endpoint);
    for (uint32_t i = 0; i < endpoint->nic_count; i++)
        nic_close(endpoint->nics[i]);
}
