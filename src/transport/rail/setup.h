/* Makes a rail's path: the client opens one and offers it, and the server pairs it with a NIC. */
#ifndef VERVE_TRANSPORT_RAIL_SETUP_H
#define VERVE_TRANSPORT_RAIL_SETUP_H

#include "transport/rail/rails.h"

/* These two are for a closed rail without a path. */
void rail_offer(struct rails *rails, struct rail *rail);
void rail_take_offer(struct rails *rails, struct rail *rail);

/* For one that is offered. */
void rail_connect(struct rails *rails, struct rail *rail, const struct link_address *server);

#endif
