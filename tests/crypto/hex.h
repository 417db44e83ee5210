#ifndef VERVE_TESTS_CRYPTO_HEX_H
#define VERVE_TESTS_CRYPTO_HEX_H

#include <criterion/criterion.h>
#include <openssl/crypto.h>
#include <stdint.h>

struct bytes {
    uint8_t at[64];
    size_t len;
};

static inline struct bytes hex(const char *text)
{
    struct bytes bytes = {0};
    cr_assert(OPENSSL_hexstr2buf_ex(bytes.at, sizeof(bytes.at), &bytes.len, text, '\0'));
    return bytes;
}

#endif
