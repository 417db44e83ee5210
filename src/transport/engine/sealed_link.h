/*
 * Seals all that a link carries. Its `send` is replaced by one that seals first, and its packets
 * are opened before the engine sees them, so neither the link nor the protocol knows. Every path on
 * it has keys, and its loop must reach it only through link->ops.
 */
#ifndef VERVE_TRANSPORT_ENGINE_SEALED_LINK_H
#define VERVE_TRANSPORT_ENGINE_SEALED_LINK_H

#include "link/link.h"

struct sealed_ops {
    struct link_ops ops;
    const struct link_ops *plain;
};

/* The `packet` of engine_sealed_upcalls, with which the link is opened. */
void receive_sealed(void *engine, const void *data, size_t len, bool marked);

/* Before the link has a path. `storage` outlives it. */
void link_seal(struct link *link, struct sealed_ops *storage);

bool link_is_sealed(const struct link *link);

#endif
