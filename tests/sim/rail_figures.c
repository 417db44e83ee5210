#include "sim/rail_figures.h"

#include "sim/streams.h"
#include "transport/rail/rails.h"

#include <sys/mman.h>

#define PAGES     15000
#define PAGE_SIZE 4096

/* Both ends use the same addresses, so nothing is written there. */
static struct iovec reserve(struct sim *sim, size_t len)
{
    void *memory =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    SIM_REQUIRE(sim, memory != MAP_FAILED);
    return (struct iovec){memory, len};
}

static struct sim_pair *make_pair(struct sim *sim, unsigned nics, bool reliable)
{
    sim->network.nics = nics;
    sim->network.reliable = reliable;
    sim->network.borrows = true;
    struct sim_node *client = sim_add_node(sim);
    return sim_connect(client, sim_add_node(sim), &sim_default_parameters);
}

static void set_fault(struct sim_pair *pair, enum rail_fault fault, bool is_on)
{
    struct sim_nic *nic =
        (fault == FAULT_SERVER_PORT ? pair->server_node : pair->client_node)->nics;
    if (fault <= FAULT_SERVER_PORT) {
        sim_set_port(nic, !is_on);
    } else if (fault == FAULT_SILENCE) {
        nic->is_silent = is_on;
    } else if (fault == FAULT_QUEUE_PAIR && is_on) {
        sim_break_path(pair->client->path.link_path);
    } else if (fault == FAULT_FLOW && is_on) {
        sim_path_of(pair->client->path.link_path)->is_silent = true;
    } else if (is_on) { /* so long that nothing is left to follow what is lost */
        nic->is_silent = true;
        sim_run_for(nic->node->sim, MILLISECOND);
        nic->is_silent = false;
    }
}

struct outage outage_of(enum rail_fault fault, bool reliable, int sessions)
{
    struct sim sim;
    sim_init(&sim, 1);
    sim.network.gbps = 10; /* these two keep the run short */
    sim.network.round_trip = (sessions > 1 ? 400 : 40) * MICROSECOND;
    struct sim_pair *pair = make_pair(&sim, fault < FAULT_QUEUE_PAIR ? 2 : 1, reliable);
    struct iovec body = reserve(&sim, MIB);
    struct stream *streams = sim_allocate((size_t)(sessions + 1) * sizeof(*streams));
    streams[sessions] = (struct stream){.pair = pair, .body = &body, .body_count = 1};
    for (int i = 0; i < sessions; i++)
        streams[i].pair =
            i ? sim_connect(pair->client_node, pair->server_node, &sim_default_parameters) : pair;
    for (int i = 0; i <= sessions; i++)
        stream_start(&streams[i]);
    sim_run_for(&sim, 20 * MILLISECOND);
    for (int i = 0; i <= sessions; i++)
        streams[i].longest = 0;

    struct outage outage = {0};
    set_fault(pair, fault, true);
    sim_run_for(&sim, 150 * MILLISECOND);
    for (int i = 0; i <= sessions; i++) {
        int64_t longest = MAX(streams[i].longest, sim.now - streams[i].began);
        *(i < sessions ? &outage.small : &outage.large) =
            MAX(longest, i < sessions ? outage.small : 0);
        streams[i].stopping = i < sessions;
    }
    sim_run_for(&sim, 850 * MILLISECOND);
    set_fault(pair, fault, false);
    const struct sim_nic *nic = pair->client_node->nics;
    for (uint64_t before = nic->carried;
         nic->carried == before || pair->client->path.link != &nic->link ||
         pair->server->path.link != &pair->server_node->nics->link;
         outage.healing += MILLISECOND) {
        SIM_REQUIRE(&sim, outage.healing < 5 * SECOND);
        sim_run_for(&sim, MILLISECOND);
    }
    sim_finish(&sim);
    munmap(body.iov_base, body.iov_len);
    free(streams);
    return outage;
}

static uint64_t carried(const struct sim_node *node)
{
    uint64_t bytes = 0;
    for (unsigned i = 0; i < node->nic_count; i++)
        bytes += node->nics[i].carried;
    return bytes;
}

/* In Gb/s. Finishes the simulation. */
static double rate_of(struct sim_pair *pair, const struct iovec *body, int count, int in_flight)
{
    const int64_t span = 20 * MILLISECOND;
    struct sim *sim = pair->client_node->sim;
    struct stream *streams = sim_allocate((size_t)in_flight * sizeof(*streams));
    for (int i = 0; i < in_flight; i++) {
        streams[i] = (struct stream){.pair = pair, .body = body, .body_count = count};
        stream_start(&streams[i]);
    }
    sim_run_for(sim, 10 * MILLISECOND);
    uint64_t before = carried(pair->server_node);
    sim_run_for(sim, span);
    double gbps = 8.0 * (double)(carried(pair->server_node) - before) / (double)span;
    SIM_REQUIRE(sim, !counter_get(&pair->server->path.counters, VERVE_BYTES_COPIED));
    sim_finish(sim);
    free(streams);
    return gbps;
}

double striped_share(size_t size, int in_flight, double speed, bool reliable)
{
    struct sim sim;
    sim_init(&sim, 1);
    struct sim_pair *pair = make_pair(&sim, 4, reliable);
    struct iovec body = reserve(&sim, size);
    pair->client_node->nics[3].speed = speed;
    double gbps = rate_of(pair, &body, 1, in_flight);
    munmap(body.iov_base, body.iov_len);
    return gbps / (100 * (3 + speed));
}

double page_list_share(uint32_t sges)
{
    struct sim sim;
    sim_init(&sim, 1);
    sim.network.gbps = 400;
    sim.network.sges = sges;
    struct iovec memory = reserve(&sim, (size_t)2 * PAGES * PAGE_SIZE);
    struct iovec *pages = sim_allocate(PAGES * sizeof(*pages));
    for (size_t i = 0; i < PAGES; i++)
        pages[i] =
            (struct iovec){(char *)memory.iov_base + i * 7919 % PAGES * 2 * PAGE_SIZE, PAGE_SIZE};
    double gbps = rate_of(make_pair(&sim, 1, true), pages, PAGES, 2);
    munmap(memory.iov_base, memory.iov_len);
    free(pages);
    return gbps / 400;
}
