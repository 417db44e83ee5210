/* The keys of a sealed path. */
#ifndef VERVE_TRANSPORT_PACKET_PATH_KEYS_H
#define VERVE_TRANSPORT_PACKET_PATH_KEYS_H

#include "crypto/records.h"

/* The same at both ends, and never used for another path. By sender: the client, then the server.
 */
struct path_secrets {
    uint8_t packets[2][RECORD_SECRET_SIZE];
    uint8_t chunks[2][RECORD_SECRET_SIZE];
};

struct path_keys {
    struct record_stream packets_out, packets_in;
    struct record_stream chunks_out, chunks_in;
    bool is_client;
};

/* NULL, with the error's message set, without memory. */
struct path_keys *path_keys_new(const struct path_secrets *secrets, bool is_client);

/* Harmless on NULL. */
void path_keys_free(struct path_keys *keys);

#endif
