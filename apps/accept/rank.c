/*
 * A link's margin is its worst test, as a multiple of that test's threshold. A NIC counts with its
 * best link, so it is not marked down for a slow partner, and a host with its worst NIC.
 */
#include <math.h>
#include <stdlib.h>

#include "alloc.h"
#include "checks.h"
#include "verdict.h"

struct rank {
    const struct nic *nic; /* NULL: it has no score */
    double score;          /* 1 just passes */
    const char *test;      /* behind it */
};

/* Best first. Of equals, one that failed by itself goes last, and the rest as in the file. */
static int by_score(const void *left, const void *right)
{
    const struct rank *one = left, *other = right;

    if (one->score != other->score)
        return one->score > other->score ? -1 : 1;
    if (!one->nic->failed_check != !other->nic->failed_check)
        return one->nic->failed_check ? 1 : -1;
    return one->nic->host < other->nic->host ? -1 : 1;
}

static struct rank *rank_nics(const struct cluster *cluster, const struct batch *links)
{
    struct rank *ranks = allocate((size_t)cluster_nic_count(cluster) * sizeof(*ranks));

    for (int end = 0; end < 2 * links->count; end++) {
        const struct link *link = &links->links[end / 2];
        const struct nic *nic = end % 2 ? link->server : link->client;
        struct rank *rank = &ranks[nic_index(cluster, nic)];
        if (!rank->nic || link->margin > rank->score)
            *rank = (struct rank){nic, link->margin, link->worst_test};
    }
    for (int i = 0; i < cluster_nic_count(cluster); i++)
        if (cluster_nic(cluster, i)->failed_check)
            ranks[i] =
                (struct rank){cluster_nic(cluster, i), 0, cluster_nic(cluster, i)->failed_check};
    return ranks;
}

void rank_hosts(const struct cluster *cluster, const struct batch *links)
{
    struct rank *ranks = rank_nics(cluster, links);
    size_t count = 0;

    for (int first = 0; first < cluster_nic_count(cluster); first += cluster->width) {
        struct rank worst = {NULL, INFINITY, NULL};
        for (const struct rank *rank = &ranks[first]; rank < &ranks[first + cluster->width]; rank++)
            if (rank->nic && rank->score < worst.score)
                worst = *rank;
        if (worst.nic)
            ranks[count++] = worst;
    }
    qsort(ranks, count, sizeof(*ranks), by_score);
    verdict_section("ranking");
    if (count)
        verdict_print(
            "\nHosts, best first. A score under 1 fails by itself or with every partner.\n");
    for (size_t i = 0; i < count; i++) {
        const struct rank *rank = &ranks[i];
        verdict_print("%4zu  %-20s %6.3f  worst at %s on %s\n", i + 1, rank->nic->host->name,
                      rank->score, rank->test, rank->nic->name);
        verdict_item(json_pack("{s:s,s:f,s:s,s:s}", "host", rank->nic->host->name, "score",
                               rank->score, "worst_test", rank->test, "worst_device",
                               rank->nic->name));
    }
    free(ranks);
}
