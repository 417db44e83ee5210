/*
 * A peer that writes anything into its shared memory. Each group of bytes is an offset of two, a
 * count and that many bytes; after each, the victim polls and sends.
 */
#include "shm/shm.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static bool failed;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static void on_packet(void *arg, const void *data, size_t len, bool marked)
{
    static uint8_t copy[LINK_MTU_MAX + LINK_SLACK];
    (void)arg, (void)marked;
    require(!failed && len && len <= LINK_MTU_MAX);
    memcpy(copy, data, len + LINK_SLACK);
}

static void on_failed(void *owner, int error)
{
    require(owner && error && !failed);
    failed = true;
}

static void attack(struct link *link, struct path *victim, const struct mapping *ring,
                   const uint8_t *at, const uint8_t *end)
{
    while (end - at >= 3) {
        size_t offset = 8 * (size_t)(at[0] | at[1] << 8) % (region_size(ring->ring_size) - 16);
        size_t count = MIN(at[2] % 17u, (size_t)(end - at - 3));
        memcpy((char *)ring->region + offset, at + 3, count);
        link->ops->poll(link);
        for (int i = at[2] / 16; i && !victim->full; i--)
            link->ops->send(link, victim, i % 2 ? LINK_MTU_MAX : 24);
        link->ops->flush(link);
        at += 3 + count;
    }
    link->ops->arm(link);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static const struct link_upcalls upcalls = {.packet = on_packet, .path_failed = on_failed};
    struct link *link;
    struct path *server;
    struct path *client = NULL;
    struct link_address addresses[2];
    require(!shm_link_open(&link, &(struct link_options){.upcalls = &upcalls, .shm_dir = ""}));
    const struct link_ops *ops = link->ops;
    require(!ops->path_open(link, &(struct path_options){.is_server = true, .connection_id = 1},
                            &server, &addresses[0]) &&
            !ops->path_open(link, &(struct path_options){0}, &client, &addresses[1]) &&
            !ops->path_connect(link, client, &addresses[0]) &&
            !ops->path_connect(link, server, &addresses[1]) && !ops->path_start(link, server));
    server->owner = link;
    failed = false;
    attack(link, server, &shm_path_of(client)->out, data, data + len);
    ops->path_close(link, server);
    ops->path_close(link, client);
    ops->close(link);
    return 0;
}
