#include "transport/packet/connection_ids.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

static int grow(struct id_table *table, uint32_t new_size)
{
    uint32_t size = table->size;
    if (new_size > 1u << ID_INDEX_BITS)
        return fail(-EUSERS, "an endpoint cannot hold more than %u sessions", size);
    uint32_t *stack = realloc(table->free, new_size * sizeof(*stack));
    if (stack)
        table->free = stack;
    struct id_entry *entries = stack ? realloc(table->entries, new_size * sizeof(*entries)) : NULL;
    if (!entries)
        return fail(-ENOMEM, "out of memory for the session table");
    table->entries = entries;
    table->size = new_size;
    table->offset_mask = id_make(new_size - 1, 0);
    for (uint32_t index = new_size; index-- > size;)
        id_table_remove(table, index);
    return 0;
}

int id_table_init(struct id_table *table)
{
    *table = (struct id_table){0};
    return grow(table, 16);
}

void id_table_destroy(struct id_table *table)
{
    free(table->entries);
    free(table->free);
}

int id_table_add(struct id_table *table, struct path_state *path)
{
    int error = table->free_count ? 0 : grow(table, 2 * table->size);
    if (error)
        return error;
    uint32_t index = table->free[--table->free_count];
    table->entries[index].path = path;
    return (int)index;
}

void id_table_remove(struct id_table *table, uint32_t index)
{
    id_table_reject(table, index);
    table->entries[index].path = NULL;
    table->free[table->free_count++] = index;
}
