/* No direct link is used before one of its kind has carried packets in loopback on its device. */
#ifndef VERVE_VERBS_MLX5_SELF_TEST_H
#define VERVE_VERBS_MLX5_SELF_TEST_H

#include "verbs/device/nic.h"

typedef int link_opener(struct link **link, struct nic *nic, const struct link_options *options);

/* Opens a link of `transport` with `direct`, once that has passed. If anything fails it opens one
 * with `verbs` and logs why, unless that is NULL. */
int direct_link_open(struct link **link, struct nic *nic, const struct link_options *options,
                     enum verve_transport transport, link_opener *direct, link_opener *verbs);

#endif
