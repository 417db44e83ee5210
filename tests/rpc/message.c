#include "rpc/message.h"

#include <criterion/criterion.h>
#include <string.h>

static const struct handshake_message choice = {
    .type = MESSAGE_CHOICE,
    .version = PROTOCOL_VERSION,
    .parameters = {4, 1, 106, 3, 64, 1024, 32, 256, 1 << 26, 77},
    .has_address = true,
    .address = {0x1122334455667788, {{9, 8, 7}}},
};

static void check_is_the_choice(const uint8_t *bytes, size_t len)
{
    struct handshake_message read;
    uint8_t expected[MESSAGE_SIZE_MAX];
    uint8_t again[MESSAGE_SIZE_MAX];
    cr_assert(message_decode(&read, bytes, len));
    cr_assert_eq(read.address.connection_id, choice.address.connection_id);
    cr_assert_eq(read.parameters.max_message, choice.parameters.max_message);
    len = message_encode(&choice, expected);
    cr_assert_eq(message_encode(&read, again), len);
    cr_assert_arr_eq(again, expected, len);
}

Test(message, the_bytes__are_those_of_the_manual)
{
    static const uint8_t start[] = {2, 2, 1, 1, 4,  2, 1, 1, 3, 1, 106, 4,
                                    1, 3, 5, 1, 64, 6, 4, 0, 4, 0, 0};
    uint8_t bytes[MESSAGE_SIZE_MAX];
    size_t len = message_encode(&choice, bytes);
    cr_assert_arr_eq(bytes, start, sizeof(start));
    check_is_the_choice(bytes, len);
}

Test(message, unknown_fields_and_further_addresses__are_skipped)
{
    uint8_t bytes[2 * MESSAGE_SIZE_MAX] = {0};
    size_t len = message_encode(&choice, bytes);
    memcpy(bytes + len, (uint8_t[]){200, 3, 1, 2, 3, 10, 5}, 7);
    check_is_the_choice(bytes, len + 7 + 5);
}

Test(message, a_field_that_is_cut_or_has_the_wrong_size__is_malformed)
{
    struct handshake_message read;
    uint8_t bytes[MESSAGE_SIZE_MAX];
    size_t len = message_encode(&choice, bytes);
    for (size_t cut = 1; cut < 2 + sizeof(choice.parameters.host); cut++)
        cr_assert_not(message_decode(&read, bytes, len - cut));
    cr_assert_not(message_decode(&read, (uint8_t[]){1, PROTOCOL_VERSION, 7, 1, 32}, 5));
    cr_assert_not(message_decode(&read, bytes, 1));
}

Test(message, another_version__gives_only_its_number)
{
    struct handshake_message read;
    cr_assert(message_decode(&read, (uint8_t[]){MESSAGE_HELLO, 1, 7, 200}, 4));
    cr_assert(read.version == 1 && !read.parameters.slots);
}
