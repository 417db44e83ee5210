/* From a packet's connection ID to its path, with one load and one comparison. */
#ifndef VERVE_TRANSPORT_PACKET_CONNECTION_IDS_H
#define VERVE_TRANSPORT_PACKET_CONNECTION_IDS_H

#include <stdint.h>

struct path_state;

struct id_entry {
    uint64_t id; /* while nothing can arrive here: a value that leads to another entry */
    struct path_state *path; /* NULL: free */
};

/* An ID's bits 4 to 27 are its entry's index, and so its offset. Bit 0 is clear, and the other 39
 * are a random tag. */
#define ID_INDEX_SHIFT 4
#define ID_INDEX_BITS  24

_Static_assert(sizeof(struct id_entry) == 1 << ID_INDEX_SHIFT, "an ID holds an offset");

struct id_table {
    struct id_entry *entries;
    uint64_t offset_mask;
    uint32_t size;
    uint32_t free_count;
    uint32_t *free; /* a stack of indexes */
};

int id_table_init(struct id_table *table);
void id_table_destroy(struct id_table *table);

/* Returns the path's index, at which nothing arrives yet; or a negative errno. */
int id_table_add(struct id_table *table, struct path_state *path);
void id_table_remove(struct id_table *table, uint32_t index);

static inline uint64_t id_make(uint32_t index, uint64_t random)
{
    uint64_t field = (((uint64_t)1 << ID_INDEX_BITS) - 1) << ID_INDEX_SHIFT;
    return (random & ~field & ~(uint64_t)1) | (uint64_t)index << ID_INDEX_SHIFT;
}

static inline struct id_entry *id_table_entry(const struct id_table *table, uint64_t id)
{
    return (struct id_entry *)((char *)table->entries + (id & table->offset_mask));
}

static inline void id_table_accept(struct id_table *table, uint64_t id)
{
    id_table_entry(table, id)->id = id;
}

static inline void id_table_reject(struct id_table *table, uint32_t index)
{
    table->entries[index].id = ~id_make(index, 0);
}

#endif
