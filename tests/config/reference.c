/* Prints the key reference for verve.conf(5). */
#include "config/keys.h"

#include <stdio.h>

static void print_man(const struct config_key *key, const char *values)
{
    if (key->heading)
        printf(".SS %s\n", key->heading);
    printf(".TP\n.B %s\n%s%s\n.br\nValues: %s.\nDefault: %s.\n", key->name, key->help,
           key->flags & KEY_SESSION ? " Per session." : "", values,
           *key->initial ? key->initial : "empty");
}

int main(void)
{
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text values = {0};
        key_describe(key, &values);
        print_man(key, values.chars);
    }
    return 0;
}
