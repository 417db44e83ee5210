#include "transport/engine/sealed_link.h"

#include "base/error.h"
#include "transport/engine/engine_state.h"
#include "transport/engine/receive.h"
#include "transport/packet/path_keys.h"

#include <errno.h>

/* The connection ID stays in the clear, since it finds the key. */
#define CLEAR_SIZE sizeof(uint64_t)

static void send_sealed(struct link *link, struct path *link_path, size_t len)
{
    struct path_state *path = link_path->owner;
    char *packet = link->packet;
    struct aead_message message = {packet, CLEAR_SIZE, packet + CLEAR_SIZE, packet + CLEAR_SIZE,
                                   len - CLEAR_SIZE};
    int error = record_seal(&path->keys->packets_out, &message);
    if (unlikely(error))
        path_fail(path, error);
    else
        container_of(link->ops, struct sealed_ops, ops)
            ->plain->send(link, link_path, len + RECORD_OVERHEAD);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the contract's signature */
static bool find_no_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    (void)link, (void)base, (void)len, (void)key;
    return false;
}

/* The NIC is left no way to the application's memory. */
void link_seal(struct link *link, struct sealed_ops *storage)
{
    *storage = (struct sealed_ops){*link->ops, link->ops};
    storage->ops.send = send_sealed;
    storage->ops.send_from = NULL;
    storage->ops.find_key = find_no_key;
    link->ops = &storage->ops;
}

bool link_is_sealed(const struct link *link)
{
    return link->ops->send == send_sealed;
}

static COLD void drop(struct path_state *path, enum record_verdict verdict)
{
    if (verdict == RECORD_NO_KEY)
        path_fail(path, -ENOMEM);
    else
        path_count_drop(path,
                        verdict == RECORD_FORGED ? VERVE_DROPS_FORGED : VERVE_DROPS_DUPLICATE);
}

void receive_sealed(void *engine, const void *data, size_t len, bool marked)
{
    struct scheduler *scheduler = &((struct engine *)engine)->scheduler;
    _Alignas(CACHE_LINE) uint64_t opened[(LINK_MTU_MAX + LINK_SLACK) / sizeof(uint64_t)];
    if (unlikely(len < CLEAR_SIZE + RECORD_OVERHEAD || len > LINK_MTU_MAX)) {
        counter_add(&scheduler->counters, VERVE_DROPS_MALFORMED, 1);
        return;
    }
    uint64_t id = opened[0] = *(const uint64_t *)data;
    const struct id_entry *entry = id_table_entry(&scheduler->ids, id);
    if (unlikely(entry->id != (id & ~(uint64_t)ID_WHOLE_HEADER) || !entry->path->keys)) {
        counter_add(&scheduler->counters, VERVE_DROPS_STRANGER, 1);
        return;
    }
    struct record_stream *stream = &entry->path->keys->packets_in;
    len -= RECORD_OVERHEAD;
    struct aead_message message = {opened, CLEAR_SIZE, (const char *)data + CLEAR_SIZE, opened + 1,
                                   len - CLEAR_SIZE};
    enum record_verdict verdict = record_open(stream, &message);
    if (likely(verdict == RECORD_OPENED))
        receive_packet(engine, opened, len, marked);
    else
        drop(entry->path, verdict);
}
