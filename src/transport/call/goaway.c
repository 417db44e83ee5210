#include "transport/call/goaway.h"

#include "base/error.h"

#include <errno.h>

void calls_begin_draining(struct connection *connection)
{
    struct path_state *path = &connection->path;
    if (connection->draining)
        return;
    connection->draining = true;
    if (!path->error)
        path_note_error(path, fail(-ESHUTDOWN, "%s is draining", path->name));
    calls_fail_impatient(connection);
}

void call_on_goaway(struct connection *connection, uint32_t slot, uint32_t sequence)
{
    struct slot *entry = &connection->table.slots[slot];
    struct call_state *state = slot_call(entry);
    calls_begin_draining(connection);
    if (!state || serial_diff(entry->sequence, sequence) <= 0)
        return;
    frame_withdraw(&connection->path, &state->frame);
    entry->owner = SLOT_ABANDONED;
    call_fix_deadline(state);
    state->progress.to_retry = !(call_of(state)->flags & VERVE_CALL_FAIL_FAST);
    call_set_result(call_of(state), -ESHUTDOWN, false);
    call_conclude(state);
}

bool calls_any_active(const struct connection *connection)
{
    for (uint32_t i = 0; i < connection->table.call_slots; i++)
        if (slot_call(&connection->table.slots[i]))
            return true;
    return false;
}
