#include "crypto/hkdf.h"
#include "crypto/hex.h"

Test(hkdf, rfc_5869_case_3)
{
    struct bytes secret = hex("0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b");
    struct bytes wanted = hex("8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d"
                              "9d201395faa4b61a96c8");
    uint8_t derived[42];
    cr_assert_eq(hkdf(secret.at, secret.len, "", derived, sizeof(derived)), 0);
    cr_assert_arr_eq(derived, wanted.at, sizeof(derived));
}
