#include "base/text.h"

#include <criterion/criterion.h>
#include <string.h>

Test(text, text_separate__only_between_items)
{
    struct text text = {0};
    for (int i = 1; i <= 3; i++) {
        text_separate(&text, ", ");
        text_add(&text, "%d", i);
    }
    cr_assert_str_eq(text.chars, "1, 2, 3");
}

Test(text, text_add__overflow_ends_in_dots)
{
    struct text text = {0};
    text_add(&text, "%0*d", TEXT_SIZE - 1, 0);
    cr_assert_str_eq(text.chars + text.len - 3, "000");
    text_add(&text, "x");
    text_add(&text, "y");
    cr_assert_eq(strlen(text.chars), TEXT_SIZE - 1);
    cr_assert_str_eq(text.chars + text.len - 4, "0...");
}

static const char *nearest_to(const char *typed)
{
    static const char *const names[] = {"mtu", "tos", "device", "call_timeout"};
    struct nearest nearest = {.typed = typed};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        nearest_offer(&nearest, names[i]);
    return nearest.name;
}

Test(text, nearest_offer__typos_case_and_parts)
{
    cr_assert_str_eq(nearest_to("tso"), "tos");
    cr_assert_str_eq(nearest_to("DEVISE"), "device");
    cr_assert_str_eq(nearest_to("timeout"), "call_timeout");
}
