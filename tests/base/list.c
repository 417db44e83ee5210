#include "base/list.h"

#include <criterion/criterion.h>

static struct list nodes[4];

static const char *spell(struct list *list)
{
    static char letters[COUNT_OF(nodes) + 1];
    size_t len = 0;
    list_for_each (node, list) {
        cr_assert_eq(node->next->prev, node);
        letters[len++] = (char)('a' + (node - nodes));
    }
    letters[len] = '\0';
    return letters;
}

Test(list, list_splice__keeps_the_order)
{
    struct list first;
    struct list second;
    list_init(&first);
    list_init(&second);
    list_append(&first, &nodes[1]);
    list_prepend(&first, &nodes[0]);
    list_splice(&first, &second);
    list_append(&second, &nodes[2]);
    list_append(&second, &nodes[3]);
    list_splice(&first, &second);
    cr_assert_str_eq(spell(&first), "abcd");
    cr_assert(list_empty(&second));
}

Test(list, list_remove__while_iterating_and_twice)
{
    struct list list;
    list_init(&list);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        list_append(&list, &nodes[i]);
    list_for_each (node, &list)
        if (node != &nodes[2])
            list_remove(node);
    list_remove(&nodes[0]);
    cr_assert_str_eq(spell(&list), "c");
    cr_assert(list_linked(&nodes[2]) && !list_linked(&nodes[0]));
}
