/* A listening socket, and the controls that share it. Guarded by control_lock. */
#ifndef VERVE_CONTROL_LISTENER_H
#define VERVE_CONTROL_LISTENER_H

#include "control/address.h"
#include "control/state.h"

/* Shares a listener that is at one of `addresses`, or else binds the first that this host has. */
int listener_join(struct control *control, const struct address_list *addresses,
                  char bound[ADDRESS_TEXT_SIZE]);
void listener_leave(struct control *control);

#endif
