/* Receive buffers for a device without an SRQ. The pool doubles, so registrations stay few. */
#include "base/error.h"
#include "verbs/rc/rc.h"

#include <errno.h>
#include <stdlib.h>

/* Buffers in a block. */
#define BLOCK_SMALL 64
#define BLOCK_LARGE 500 /* just under a hugepage */
#define BLOCK_MAX   8000

struct rc_pool_block {
    struct rc_pool_block *next;
    struct pinned memory;
    size_t count;
    struct receive_buffer buffers[];
};

static void put(struct rc_link *rc, struct receive_buffer *buffer)
{
    buffer->wr.next = rc->pool;
    rc->pool = &buffer->wr;
    rc->pool_count++;
}

static int grow(struct rc_link *rc)
{
    size_t count = BLOCK_SMALL;
    if (memlock_is_large())
        count = rc->blocks ? MIN(2 * rc->blocks->count, BLOCK_MAX) : BLOCK_LARGE;
    struct rc_pool_block *block = calloc(1, sizeof(*block) + count * sizeof(*block->buffers));
    if (!block)
        return fail(-ENOMEM, "out of memory for RC receive buffers");
    int error = pinned_map(&block->memory, rc->base.nic, count * BUFFER_STRIDE, rc->pages);
    if (error) {
        free(block);
        return error == -ENOMEM ? -ENOSPC : error; /* UD may still have room */
    }
    block->count = count;
    block->next = rc->blocks;
    rc->blocks = block;

    uint8_t *memory = block->memory.pages.base;
    pthread_mutex_lock(&rc->base.lock);
    for (size_t i = 0; i < count; i++) {
        buffer_init(&block->buffers[i], memory + i * BUFFER_STRIDE, 0, block->memory.mr->lkey);
        put(rc, &block->buffers[i]);
    }
    pthread_mutex_unlock(&rc->base.lock);
    return 0;
}

static bool take(struct rc_link *rc, struct rc_queue *queue)
{
    pthread_mutex_lock(&rc->base.lock);
    uint32_t count = queue->receive_depth + RC_CREDIT_MESSAGES;
    bool enough = rc->pool_count >= count;
    for (uint32_t i = 0; enough && i < count; i++) {
        struct receive_buffer *buffer = container_of(rc->pool, struct receive_buffer, wr);
        rc->pool = buffer->wr.next;
        rc->pool_count--;
        buffer->wr.next = NULL;
        buffer->owner = &queue->base;
        buffer->wr.wr_id |= WR_ID_OWNED;
        queue->own[i] = buffer;
    }
    pthread_mutex_unlock(&rc->base.lock);
    return enough;
}

int rc_pool_take(struct rc_link *rc, struct rc_queue *queue)
{
    int error = 0;
    pthread_mutex_lock(&rc->growth_lock);
    while (!error && !take(rc, queue))
        error = grow(rc);
    pthread_mutex_unlock(&rc->growth_lock);
    return error;
}

void rc_pool_return(struct rc_link *rc, struct rc_queue *queue)
{
    pthread_mutex_lock(&rc->base.lock);
    for (size_t i = 0; i < COUNT_OF(queue->own) && queue->own[i]; i++)
        put(rc, queue->own[i]);
    pthread_mutex_unlock(&rc->base.lock);
}

void rc_pool_free(struct rc_link *rc)
{
    while (rc->blocks) {
        struct rc_pool_block *block = rc->blocks;
        rc->blocks = block->next;
        pinned_unmap(&block->memory);
        free(block);
    }
}
