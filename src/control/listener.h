/* A listening socket, and the controls that share it. Guarded by the plane's lock. */
#ifndef VERVE_CONTROL_LISTENER_H
#define VERVE_CONTROL_LISTENER_H

#include "control/address.h"
#include "control/connection.h"

/* Shares a listener that is at one of `addresses`, or else binds the first that this host has. */
int listener_join(struct control *control, const struct address_list *addresses,
                  char bound[ADDRESS_TEXT_SIZE]);
void listener_leave(struct control *control);

/* Gives the channel that an OPEN asks for to one of the controls, or refuses it. */
void listener_route(struct connection *connection, const struct frame *open);

/* Counts it, and logs it with this thread's sentence. */
void listener_note_refusal(struct listener *listener, const char *client);

/* The lobby holds the accepted connections that have no channel, which max_handshakes limits. */
void lobby_enter(struct connection *connection);
void lobby_leave(struct connection *connection);

/* The connection is about to be freed. */
void listener_forget(struct connection *connection);

#endif
