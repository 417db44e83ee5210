/* A call table's memory. Most sessions never have more calls in flight than fit in the table
 * itself, so both ends make the rest of their slots only when one is needed. */
#ifndef VERVE_TRANSPORT_CALL_SLOTS_H
#define VERVE_TRANSPORT_CALL_SLOTS_H

#include "transport/call/connection.h"

void slots_start(struct call_table *table, uint32_t limit);

/* Makes all that do not exist yet, and moves the others. A client has none free. */
int slots_grow(struct call_table *table);

void slots_stop(struct call_table *table);

/* Whether a client's next call would get one. */
static inline bool slots_any_free(const struct call_table *table)
{
    return table->free_slot != NO_SLOT || table->call_slots < table->slot_limit;
}

/* The lowest are the likeliest. This need not wait for table->slots, which is as cold as they are.
 */
static ALWAYS_INLINE void slots_prefetch(const struct call_table *table)
{
    __builtin_prefetch(table->first_slots);
}

#endif
