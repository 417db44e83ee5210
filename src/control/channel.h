/* The channels of a connection, as the rest of this layer sees them. Guarded by control_lock. */
#ifndef VERVE_CONTROL_CHANNEL_H
#define VERVE_CONTROL_CHANNEL_H

#include "control/connection.h"

/* A client's new channel. NULL, with the error's message set, without memory. */
struct channel *channel_connect(struct control *control, struct tcp_connection *connection,
                                const char *endpoint_name, void *owner);

/* The peer opened channel `id`, and `control` is to have it. On failure the caller refuses it. */
int channel_accept(struct control *control, struct tcp_connection *connection, uint64_t id);

/* A MESSAGE or a CLOSE. */
void channel_receive(struct tcp_connection *connection, const struct tcp_frame *frame);

/* Tell every channel of a connection that it is open, that `silent` changed, or that it ended. */
void channels_open(struct tcp_connection *connection);
void channels_note_silence(struct tcp_connection *connection);
void channels_end(struct tcp_connection *connection);

void channels_close(struct control *control);

#endif
