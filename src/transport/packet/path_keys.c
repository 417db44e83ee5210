#include "transport/packet/path_keys.h"

#include "base/error.h"
#include "link/link.h"

#include <stdlib.h>

struct path_keys *path_keys_new(const struct path_secrets *secrets, bool is_client)
{
    struct path_keys *keys = malloc(sizeof(*keys));
    if (!keys)
        return fail(NULL, "out of memory for a session's keys");
    keys->is_client = is_client;
    record_stream_init(&keys->packets_out, secrets->packets[!is_client], LINK_MTU_MAX);
    record_stream_init(&keys->packets_in, secrets->packets[is_client], LINK_MTU_MAX);
    record_stream_init(&keys->chunks_out, secrets->chunks[!is_client], BULK_QP_BOUNCE_SIZE);
    record_stream_init(&keys->chunks_in, secrets->chunks[is_client], BULK_QP_BOUNCE_SIZE);
    return keys;
}

void path_keys_free(struct path_keys *keys)
{
    if (!keys)
        return;
    record_stream_destroy(&keys->packets_out);
    record_stream_destroy(&keys->packets_in);
    record_stream_destroy(&keys->chunks_out);
    record_stream_destroy(&keys->chunks_in);
    free(keys);
}
