#include "crypto/aead.h"
#include "base/compiler.h"
#include "crypto/hex.h"

/* Test cases 1, 2 and 4 of McGrew and Viega, "The Galois/Counter Mode of Operation". */
static const struct vector {
    const char *key, *nonce, *associated, *plain, *sealed, *tag;
} vectors[] = {
    {"00000000000000000000000000000000", "000000000000000000000000", "", "", "",
     "58e2fccefa7e3061367f1d57a4e7455a"},
    {"00000000000000000000000000000000", "000000000000000000000000", "",
     "00000000000000000000000000000000", "0388dace60b6a392f328c2b971b2fe78",
     "ab6e47d42cec13bdf53a67b21257bddf"},
    {"feffe9928665731c6d6a8f9467308308", "cafebabefacedbaddecaf888",
     "feedfacedeadbeeffeedfacedeadbeefabaddad2",
     "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
     "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39",
     "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e"
     "21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091",
     "5bc94fbc3221a5db94fae95ae7121a47"},
};

Test(aead, published_vectors)
{
    for (const struct vector *vector = vectors; vector < vectors + COUNT_OF(vectors); vector++) {
        struct aead *aead = aead_new(hex(vector->key).at);
        struct bytes nonce = hex(vector->nonce);
        struct bytes associated = hex(vector->associated);
        struct bytes text = hex(vector->plain);
        struct aead_message message = {associated.at, associated.len, text.at, text.at, text.len};
        uint8_t tag[AEAD_TAG_SIZE];
        cr_assert(aead_seal(aead, nonce.at, &message, tag));
        cr_assert_arr_eq(text.at, hex(vector->sealed).at, sizeof(text.at));
        cr_assert_arr_eq(tag, hex(vector->tag).at, sizeof(tag));
        cr_assert(aead_open(aead, nonce.at, &message, tag));
        cr_assert_arr_eq(text.at, hex(vector->plain).at, sizeof(text.at));
        aead_free(aead);
    }
}
