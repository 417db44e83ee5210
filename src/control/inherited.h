/* Listening sockets that the process was started with, as sd_listen_fds(3) describes them. */
#ifndef VERVE_CONTROL_INHERITED_H
#define VERVE_CONTROL_INHERITED_H

#include "control/address.h"

/* A copy of the one that listens at any of the addresses; -EADDRNOTAVAIL if none does. */
int inherited_socket(const struct address_list *addresses);

#endif
