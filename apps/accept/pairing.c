#include "pairing.h"

#include <math.h>
#include <stdlib.h>

#include "alloc.h"

#define ROUNDS_DEFAULT 3
#define FAN_IN_DEFAULT 16

static int least(int one, int other)
{
    return one < other ? one : other;
}

static bool has_usable_nic(const struct cluster *cluster, const struct host *host)
{
    for (int i = 0; i < cluster->width; i++)
        if (is_usable(&host->nics[i]))
            return true;
    return false;
}

/* Neighbours in a file share a leaf switch, so only other pairs cross the spines. */
static void shuffle(struct pairing *pairing, uint32_t seed)
{
    unsigned short state[3] = {0x330e, (unsigned short)seed, (unsigned short)(seed >> 16)};

    for (int i = pairing->count - 1; i > 0; i--) {
        struct host **other = &pairing->hosts[(int)(erand48(state) * (i + 1))], *host = *other;
        *other = pairing->hosts[i];
        pairing->hosts[i] = host;
    }
}

static int count_rails(const struct cluster *cluster)
{
    const struct options *options = cluster->options;
    bool roce = false, infiniband = false;

    for (int i = 0; i < cluster_nic_count(cluster); i++)
        if (is_usable(cluster_nic(cluster, i)))
            *(is_roce(cluster_nic(cluster, i)) ? &roce : &infiniband) = true;
    if (options->same_rail || !options->hosts_file || (roce && infiniband))
        return 1;
    return options->socket_direct ? cluster->width / 2 : cluster->width;
}

void pairing_create(struct pairing *pairing, const struct cluster *cluster)
{
    const struct options *options = cluster->options;

    *pairing = (struct pairing){
        .cluster = cluster,
        .hosts = allocate((size_t)cluster->host_count * sizeof(struct host *)),
        .rails = count_rails(cluster),
    };
    for (int i = 0; i < cluster->host_count; i++)
        if (has_usable_nic(cluster, &cluster->hosts[i]))
            pairing->hosts[pairing->count++] = &cluster->hosts[i];
    if (pairing->count < 2)
        return;
    if (pairing->count > 2)
        shuffle(pairing, options->seed);

    bool given = options->rounds != UNSET;
    int rounds = given ? options->rounds : ROUNDS_DEFAULT;
    pairing->pair_rounds = given || pairing->count > 2 ? rounds : least(pairing->rails, 2);
    pairing->incast_rounds = least(rounds, pairing->count);
    pairing->fan_in = least(options->fan_in == UNSET ? FAN_IN_DEFAULT : options->fan_in,
                            least(pairing->count, options->parallel) - 1);
}

void pairing_destroy(struct pairing *pairing)
{
    free(pairing->hosts);
}

static struct batch empty_round(const struct pairing *pairing)
{
    size_t most = (size_t)pairing->count * (size_t)pairing->cluster->width;

    return (struct batch){allocate(most * sizeof(struct link)), 0};
}

/* With Socket Direct, the second halves move along with their ports. */
static void join(const struct pairing *pairing, struct batch *round, struct host *client,
                 struct host *server, int shift)
{
    for (int i = 0; i < pairing->cluster->width; i++) {
        int rail = i % pairing->rails;
        struct link link = {
            .client = &client->nics[i],
            .server = &server->nics[i - rail + (rail + shift) % pairing->rails],
            .margin = INFINITY,
        };
        if (is_usable(link.client) && is_usable(link.server))
            round->links[round->count++] = link;
    }
}

/* A round-robin tournament: the hosts on a circle of odd length meet their mirror images. The one
 * on the axis meets the host that is not on the circle, or else sits out. */
struct batch pairing_pairs(const struct pairing *pairing, int round)
{
    struct batch links = empty_round(pairing);
    int circle = pairing->count - 1 + pairing->count % 2, axis = round % circle;
    bool swap = round % 2 && pairing->cluster->options->hosts_file;
    int shift = round % 2 && pairing->rails > 1 ? 1 + round / 2 % (pairing->rails - 1) : 0;

    for (int step = pairing->count % 2; step <= circle / 2; step++) {
        struct host *one = pairing->hosts[(axis + step) % circle];
        struct host *other = pairing->hosts[step ? (axis + circle - step) % circle : circle];
        join(pairing, &links, swap ? other : one, swap ? one : other, shift);
    }
    return links;
}

/* The groups move on by one host in each round, which also brings in those left over. */
struct batch pairing_incasts(const struct pairing *pairing, int round)
{
    struct batch links = empty_round(pairing);
    int size = pairing->fan_in + 1;

    for (int first = round; first + size <= round + pairing->count; first += size)
        for (int sender = first + 1; sender < first + size; sender++)
            join(pairing, &links, pairing->hosts[sender % pairing->count],
                 pairing->hosts[first % pairing->count], 0);
    return links;
}

struct batch pairing_batch(const struct pairing *pairing, const struct batch *round, int first,
                           int clients_per_server)
{
    int servers = pairing->cluster->options->parallel / (clients_per_server + 1), end = first;

    for (; end < round->count; end++) {
        bool next =
            end == first || round->links[end].server->host != round->links[end - 1].server->host;
        if (next && servers-- == 0)
            break;
    }
    return (struct batch){round->links + first, end - first};
}
