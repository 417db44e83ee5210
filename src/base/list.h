/* A circular, doubly linked, intrusive list. A node that points to itself is on no list. */
#ifndef VERVE_BASE_LIST_H
#define VERVE_BASE_LIST_H

#include "base/compiler.h"

#include <stdbool.h>

struct list {
    struct list *next, *prev;
};

/* The body may remove `node`, and no other. */
#define list_for_each(node, head)                                                                  \
    for (struct list * (node) = (head)->next, *node##_after = (node)->next; (node) != (head);      \
         (node) = node##_after, node##_after = (node)->next)

static inline void list_init(struct list *list)
{
    list->next = list;
    list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_append(struct list *list, struct list *node)
{
    struct list *last = list->prev;
    node->next = list;
    node->prev = last;
    last->next = node;
    list->prev = node;
}

static inline void list_prepend(struct list *list, struct list *node)
{
    list_append(list->next, node);
}

/* Leaves `node` dangling, for a caller that is about to link or free it. */
static inline void list_unlink(struct list *node)
{
    struct list *next = node->next;
    struct list *prev = node->prev;
    prev->next = next; /* NOLINT(clang-analyzer-core.NullDereference): a linked node has one */
    next->prev = prev;
}

/* Harmless on a node that is on no list. */
static inline void list_remove(struct list *node)
{
    list_unlink(node);
    list_init(node);
}

/* Moves all of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

#endif
