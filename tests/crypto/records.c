#include "crypto/records.h"
#include "base/compiler.h"
#include "crypto/hkdf.h"

#include <criterion/criterion.h>
#include <openssl/evp.h>
#include <string.h>

#define TEXT       "a secret of 24 bytes ..."
#define TEXT_LEN   (sizeof(TEXT) - 1)
#define GENERATION (1ull << 14) /* of records up to 1 MiB */

struct record {
    uint8_t bytes[TEXT_LEN + RECORD_OVERHEAD];
};

static const uint8_t secret[RECORD_SECRET_SIZE] = {1, 2, 3};
static struct record_stream sender, receiver;

static void start(void)
{
    record_stream_init(&sender, secret, MIB);
    record_stream_init(&receiver, secret, MIB);
}

static void stop(void)
{
    record_stream_destroy(&sender);
    record_stream_destroy(&receiver);
}

TestSuite(records, .init = start, .fini = stop);

static struct record seal(void)
{
    struct record record;
    cr_assert(!record_seal(&sender, &(struct aead_message){"id", 2, TEXT, record.bytes, TEXT_LEN}));
    return record;
}

static enum record_verdict open_as(const struct record *record, const char *id, size_t len)
{
    static const char zeros[TEXT_LEN];
    char text[TEXT_LEN] = {0};
    enum record_verdict verdict =
        record_open(&receiver, &(struct aead_message){id, 2, record->bytes, text, len});
    cr_assert(!memcmp(text, verdict == RECORD_OPENED ? TEXT : zeros, TEXT_LEN));
    return verdict;
}

static enum record_verdict open_record(struct record record)
{
    return open_as(&record, "id", TEXT_LEN);
}

static void pass_until(uint64_t count)
{
    while (sender.next < count)
        cr_assert_eq(open_record(seal()), RECORD_OPENED);
}

/* As docs/protocol.md has it, with OpenSSL whatever the build uses. */
static void seal_by_the_book(uint64_t count, const uint8_t *text, int len, uint8_t *record)
{
    uint8_t derived[60];
    memcpy(derived + 28, secret, 32);
    for (uint64_t i = 0; i <= count / GENERATION; i++) {
        uint8_t last[32];
        cr_assert(!hkdf(memcpy(last, derived + 28, 32), 32, "verve record", derived, 60));
    }
    for (int i = 0; i < 8; i++)
        derived[16 + i] ^= record[len + i] = (uint8_t)(count >> 8 * i);
    int done;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    cr_assert(EVP_EncryptInit(context, EVP_aes_128_gcm(), derived, derived + 16) &&
              EVP_EncryptUpdate(context, NULL, &done, (const uint8_t *)"id", 2) &&
              EVP_EncryptUpdate(context, record, &done, text, len) &&
              EVP_EncryptFinal(context, record + len, &done) &&
              EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, record + len + 8));
    EVP_CIPHER_CTX_free(context);
}

Test(records, record_seal__bytes_are_as_documented_at_every_size_and_across_keys)
{
    static uint8_t text[65536], ours[sizeof(text) + RECORD_OVERHEAD], theirs[sizeof(ours)];
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = (uint8_t)(i + i / 251);
    pass_until(2 * GENERATION - 500);
    for (size_t len = 0; len <= sizeof(text); len += len < 1024 ? 1 : 2016) {
        seal_by_the_book(sender.next, text, (int)len, theirs);
        cr_assert(!record_seal(&sender, &(struct aead_message){"id", 2, text, ours, len}));
        cr_assert(!memcmp(ours, theirs, len + RECORD_OVERHEAD), "%zu bytes", len);
        cr_assert_eq(record_open(&receiver, &(struct aead_message){"id", 2, theirs, ours, len}),
                     RECORD_OPENED);
        cr_assert(!memcmp(ours, text, len));
    }
    cr_assert_eq(sender.generations, 3);
}

Test(records, record_open__no_forgery_is_taken_or_remembered)
{
    struct record record = seal();
    for (size_t bit = 0; bit < 8 * sizeof(record); bit++) {
        struct record altered = record;
        altered.bytes[bit / 8] ^= 1 << bit % 8;
        cr_assert_eq(open_record(altered), RECORD_FORGED, "bit %zu", bit);
    }
    for (size_t len = 0; len < TEXT_LEN; len++)
        cr_assert_eq(open_as(&record, "id", len), RECORD_FORGED);
    cr_assert_eq(open_as(&record, "ID", TEXT_LEN), RECORD_FORGED);
    cr_assert_eq(receiver.generations, 1);
    cr_assert_eq(open_record(record), RECORD_OPENED);
}

Test(records, record_open__takes_each_once_in_any_order_within_the_window)
{
    static struct record records[3 * GENERATION];
    static bool taken[COUNT_OF(records)];
    for (size_t i = 0; i < COUNT_OF(records); i++)
        records[i] = seal();
    uint64_t random = 1;
    for (size_t next = 0; next < COUNT_OF(records) - 2000;) {
        random = random * 6364136223846793005 + 1442695040888963407;
        size_t ahead = random >> 54 == 0 ? 1500 : 2;
        size_t count =
            random >> 63 ? next - MIN(next, (random >> 32) % 1200) : next + (random >> 32) % ahead;
        enum record_verdict wanted = RECORD_OPENED;
        if (taken[count] || count + REPLAY_WINDOW < next)
            wanted = RECORD_REPLAYED;
        cr_assert_eq(open_record(records[count]), wanted, "%zu after %zu", count, next);
        taken[count] = true;
        next = MAX(next, count + 1);
    }
}

Test(records, record_open__a_forged_count_cannot_take_away_the_last_key)
{
    pass_until(GENERATION - 1);
    struct record late = seal();
    cr_assert_eq(open_record(seal()), RECORD_OPENED);
    for (uint64_t count = 2 * GENERATION; count; count *= 2) {
        struct record forged = late;
        memcpy(forged.bytes + TEXT_LEN, &count, sizeof(count));
        cr_assert_eq(open_record(forged), RECORD_FORGED);
    }
    cr_assert_eq(open_record(late), RECORD_OPENED);
}
