#include "bench/pattern.h"

#include <criterion/criterion.h>
#include <string.h>

#define LONGEST 70

Test(pattern, check__finds_any_one_changed_byte)
{
    unsigned char message[LONGEST + 1];

    for (size_t len = 0; len <= LONGEST; len++) {
        message[len] = 0xee;
        pattern_fill(message, len, 0x1122334455667788);
        cr_assert_eq(message[len], 0xee);
        cr_assert_eq(pattern_check(message, len, pattern_seed(message, len)), len);
        for (size_t at = 0; at < len; at++) {
            message[at] ^= 0x10;
            cr_assert_eq(pattern_check(message, len, 0x1122334455667788), at);
            if (len >= 8)
                cr_assert_lt(pattern_check(message, len, pattern_seed(message, len)), len);
            message[at] ^= 0x10;
        }
    }
}

Test(pattern, fill__differs_in_every_word_between_calls_and_offsets)
{
    static uint64_t first[512], second[512];

    pattern_fill(first, sizeof(first), 1);
    pattern_fill(second, sizeof(second), 2);
    for (size_t i = 0; i < 512; i++)
        for (size_t j = 0; j < 512; j++)
            cr_assert(first[i] != second[j] && (i == j || first[i] != first[j]));
}

Test(pattern, check__refuses_a_truncated_message)
{
    unsigned char message[64];

    pattern_fill(message, sizeof(message), 7);
    cr_assert_lt(pattern_check(message, 56, 7), 56);
}
