/* Who is tested with whom. The same hosts and seed give the same links. */
#ifndef VERVE_ACCEPT_PAIRING_H
#define VERVE_ACCEPT_PAIRING_H

#include "cluster.h"

struct pairing {
    const struct cluster *cluster;
    struct host **hosts; /* those with a usable NIC, shuffled */
    int count;
    int pair_rounds, incast_rounds;
    int fan_in;
    int rails; /* between which links may cross; 1: they do not */
};

void pairing_create(struct pairing *pairing, const struct cluster *cluster);
void pairing_destroy(struct pairing *pairing);

/* Both return the links of one round, which the caller frees. NICs that are not usable are left
 * out. */

/* Disjoint pairs. A host meets no partner twice before it has met them all, and every second round
 * joins NICs at different places in their hosts' lists. */
struct batch pairing_pairs(const struct pairing *pairing, int round);

/* Disjoint groups, in which `fan_in` hosts send to one. Each round has other targets. */
struct batch pairing_incasts(const struct pairing *pairing, int round);

/* The links of `round` from `first` on whose hosts fit in --parallel. */
struct batch pairing_batch(const struct pairing *pairing, const struct batch *round, int first,
                           int clients_per_server);

#endif
