#include "transport/call/slots.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void make_up_to(struct call_table *table, uint32_t count)
{
    uint16_t *made = table->is_client ? &table->call_slots : &table->request_slots;
    for (uint32_t i = *made; i < count; i++)
        table->slots[i] = (struct slot){NULL, FIRST_SEQUENCE, i + 1 < count ? i + 1 : NO_SLOT};
    table->free_slot = table->is_client ? *made : NO_SLOT;
    *made = (uint16_t)count;
}

void slots_start(struct call_table *table, uint32_t limit)
{
    table->slot_limit = (uint16_t)limit;
    table->slots = table->first_slots;
    make_up_to(table, MIN(limit, COUNT_OF(table->first_slots)));
}

int slots_grow(struct call_table *table)
{
    struct slot *slots = malloc(table->slot_limit * sizeof(*slots));
    if (!slots)
        return fail(-ENOMEM, "out of memory for a session's slots");
    table->slots = memcpy(slots, table->first_slots, sizeof(table->first_slots));
    make_up_to(table, table->slot_limit);
    return 0;
}

void slots_stop(struct call_table *table)
{
    for (uint32_t i = 0; i < table->call_slots; i++)
        table->context->spare_calls += table->slots[i].owner != NULL;
    if (table->slots != table->first_slots)
        free(table->slots);
    table->slots = NULL;
    table->call_slots = table->request_slots = table->slot_limit = 0;
    table->free_slot = NO_SLOT;
}
