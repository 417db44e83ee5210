/*
 * From a new channel to a connection that is up: HELLO, CHOICE, ADDRESS, READY. The server chooses
 * the transport before either end makes a queue pair, and both make theirs as blocking work.
 */
#ifndef VERVE_RPC_HANDSHAKE_H
#define VERVE_RPC_HANDSHAKE_H

#include "rpc/session.h"

/* Each step gives one of these, or a negative errno. */
enum handshake_verdict {
    HANDSHAKE_WAITS, /* for the peer */
    HANDSHAKE_WORKS, /* its callback follows */
    HANDSHAKE_DONE,  /* the connection is up, and the handshake is gone */
};

typedef void handshake_callback(struct verve_session *session, int verdict);

int handshake_begin(struct verve_session *session, handshake_callback *after_work);
int handshake_on_message(struct verve_session *session, const void *data, size_t len);

/* Whether a client's attempt that ended with `error` is worth another, on other transports. */
bool handshake_falls_back(struct verve_session *session, int error);

/* The same, on another pair of NICs. */
bool handshake_tries_next_rail(struct verve_session *session, int error);

bool handshake_waits_with(const struct verve_session *session, const struct link *link);

/* Harmless if there is none. */
void handshake_abandon(struct verve_session *session);

#endif
