/* The link for machines without RDMA, on one kernel UDP socket. */
#ifndef VERVE_UDP_UDP_H
#define VERVE_UDP_UDP_H

#include "link/link.h"

int udp_link_open(struct link **link, const struct link_options *options);

#endif
