/* An endpoint's NIC, links and registered memory. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "shm/shm.h"
#include "udp/udp.h"
#include "verbs/dc/dc.h"
#include "verbs/mlx5/self_test.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

#include <errno.h>
#include <unistd.h>

/* Of a limited memlock, bytes left to rings and the application before the library takes any. */
#define MEMLOCK_RESERVE (16 * MIB)

static int open_dc_link(struct verve_endpoint *endpoint, const struct link_options *options)
{
    int error = direct_link_open(&endpoint->links[VERVE_TRANSPORT_DC], endpoint->nic, options,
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
        return verbs(link, endpoint->nic, options);
    const char *name = verve_transport_name(transport);
    bool insists = asked & TRANSPORTS_ONLY_DIRECT(bit);
    int error =
        direct_link_open(link, endpoint->nic, options, transport,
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

static int open_nic(struct verve_endpoint *endpoint)
{
    int error = nic_open(&endpoint->nic, &endpoint->settings.nic);
    if (error) {
        endpoint->nic = NULL;
        return error;
    }
    struct nic_choice choice;
    nic_current(endpoint->nic, &choice);
    if (endpoint->settings.pages.numa_node < 0)
        endpoint->settings.pages.numa_node = choice.numa_node;
    return 0;
}

static int pin(void *nic, void *memory, size_t len)
{
    return nic_register(nic, memory, len);
}

static void unpin(void *nic, void *memory)
{
    nic_unregister(nic, memory);
}

static size_t own_heap_limit(const struct verve_endpoint *endpoint)
{
    size_t limit = endpoint->nic ? memlock_limit() : SIZE_MAX;
    size_t share = limit > MEMLOCK_RESERVE ? (limit - MEMLOCK_RESERVE) / 4 : 0;
    return MIN(share, endpoint->settings.pinned_pool);
}

static int make_heaps(struct verve_endpoint *endpoint)
{
    struct heap_pinner pinner = {pin, unpin, endpoint->nic};
    const struct heap_pinner *pins = endpoint->nic ? &pinner : NULL;
    struct buffer_store *store = &endpoint->engine.bulk.buffers;
    struct page_policy pages = endpoint->settings.pages;
    if (!endpoint->nic && pages.mode == HUGEPAGES_AUTO)
        pages.mode = HUGEPAGES_OFF; /* they spare only a NIC any work */
    store->heap_limit = own_heap_limit(endpoint);
    store->heap = heap_new(&pages, pins, store->heap_limit);
    endpoint->slots = heap_new(&pages, pins, MAX(store->heap_limit, 256 * KIB));
    return store->heap && endpoint->slots ? 0 : fail(-ENOMEM, "out of memory for an endpoint");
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

    int error = endpoint->transports & TRANSPORTS_ON_NIC ? open_nic(endpoint) : 0;
    if (!error)
        error = open_links(endpoint, endpoint->transports, wanted);
    if (!error)
        error = make_heaps(endpoint);
    if (!error && !endpoint->nic && needs_survey && !atomic_flag_test_and_set(&said_udp))
        nic_log_fallback();
    return error;
}

int links_for_session(struct verve_endpoint *endpoint, unsigned transports)
{
    if (transports == TRANSPORTS_AUTO || transports == endpoint->settings.session.transports)
        return (int)endpoint->transports;
    unsigned usable = TRANSPORTS_OF_ANY_KIND(transports) & ~(endpoint->nic ? 0 : TRANSPORTS_ON_NIC);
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
    if (endpoint->slots)
        heap_destroy(endpoint->slots);
    if (endpoint->engine.bulk.buffers.heap)
        heap_destroy(endpoint->engine.bulk.buffers.heap);
    if (endpoint->nic)
        nic_close(endpoint->nic);
}

void *verve_alloc(verve_endpoint *endpoint, size_t len)
{
    if (endpoint->forked && refuse_thread(endpoint))
        return NULL;
    pthread_mutex_lock(&endpoint->slots_lock);
    void *slot = heap_alloc(endpoint->slots, len, SIZE_MAX);
    pthread_mutex_unlock(&endpoint->slots_lock);
    return slot;
}

int verve_free(verve_endpoint *endpoint, void *slot)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    pthread_mutex_lock(&endpoint->slots_lock);
    bool is_live = slot && heap_owns(endpoint->slots, slot);
    if (is_live)
        heap_free(endpoint->slots, slot);
    pthread_mutex_unlock(&endpoint->slots_lock);
    if (slot && !is_live)
        return fail(-EINVAL, "%p is not a live slot from this endpoint's verve_alloc", slot);
    return 0;
}

/* A GPU's memory has an address in the process, at which the CPU faults. */
static bool is_out_of_reach(void *memory)
{
    char byte;
    return process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){memory, 1}, 1,
                            0) < 0 &&
           errno == EFAULT;
}

/* UDP takes any memory as it is. */
int verve_register(verve_endpoint *endpoint, void *memory, size_t len)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!memory || !len)
        return fail(-EINVAL, "there is no memory to register");
    if (seals_calls(&endpoint->settings.credential) && is_out_of_reach(memory))
        return fail(-EFAULT,
                    "the CPU cannot read the memory at %p, and so cannot encrypt it; use "
                    "host memory, or set encrypt = no at both ends",
                    memory);
    return endpoint->nic ? nic_register(endpoint->nic, memory, len) : 0;
}

int verve_unregister(verve_endpoint *endpoint, void *memory)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    return endpoint->nic ? nic_unregister(endpoint->nic, memory) : 0;
}
