/*
 * One end of a TLS 1.3 connection, with no socket. Each function takes what it needs of `input`,
 * and appends to `output`. After an error only tls_is_open and tls_free remain.
 */
#ifndef VERVE_CONTROL_TLS_H
#define VERVE_CONTROL_TLS_H

#include "control/byte_queue.h"
#include "control/credentials.h"

struct tls;

/* A client gives the name that the server's certificate must have, and a server NULL. Returns
 * NULL, with the error's message set, without memory. */
struct tls *tls_new(struct credentials *credentials, const char *server_name);

/* Harmless on NULL. */
void tls_free(struct tls *tls);

/* Whether a connection that begins with this byte may be TLS. */
bool tls_may_begin_with(uint8_t byte);

/* Returns 1 once the peer is authenticated and allowed, or 0 while it needs more input. */
int tls_handshake(struct tls *tls, struct unread *input, struct byte_queue *output);

/* Whether it can write, as it still can to a peer whose identity was refused. */
bool tls_is_open(const struct tls *tls);

/* Whether the peer's certificate has, since the handshake. */
bool tls_has_expired(const struct tls *tls);

/* The peer's, once; the caller frees it. NULL without certificates. */
char *tls_take_identity(struct tls *tls);

/* Returns the bytes read: 0 only when `input` is used up. */
int tls_read(struct tls *tls, struct unread *input, struct byte_queue *output, void *data,
             size_t size);
int tls_write(struct tls *tls, struct byte_queue *output, const void *data, size_t len);

/* Secret bytes that both ends get for the same `context`, and nobody else (RFC 8446, 7.5). */
int tls_export(struct tls *tls, const void *context, size_t context_len, void *secret, size_t size);

#endif
