/* Temporary ESP associations, with fresh keys, between the addresses of each link. */
#ifndef VERVE_ACCEPT_IPSEC_H
#define VERVE_ACCEPT_IPSEC_H

#include "cluster.h"

/* A link that cannot be protected fails, and moves past the new end of `batch`, so that it is not
 * tested in the clear. Should this process end early, the hosts' agents remove the associations. */
struct ipsec *ipsec_start(const struct cluster *cluster, struct batch *batch);

/* Fails each link whose associations carried no packet, removes them all, and frees `ipsec`. */
void ipsec_finish(struct ipsec *ipsec);

#endif
