/* Prints the key reference for docs/configuration.md or verve.conf(5). */
#include "config/keys.h"

#include <stdio.h>
#include <string.h>

static void print_markdown(const struct key *key, const char *values)
{
    if (key->heading)
        printf("\n### %s\n\n| Key | Values | Default | Meaning |\n|---|---|---|---|\n",
               key->heading);
    const char *tick = *key->initial ? "`" : "";
    printf("| `%s` | %s | %s%s%s | %s%s |\n", key->name, values, tick,
           *key->initial ? key->initial : "empty", tick, key->help,
           key->flags & KEY_SESSION ? " Per session." : "");
}

static void print_man(const struct key *key, const char *values)
{
    if (key->heading)
        printf(".SS %s\n", key->heading);
    printf(".TP\n.B %s\n%s%s\n.br\nValues: %s.\nDefault: %s.\n", key->name, key->help,
           key->flags & KEY_SESSION ? " Per session." : "", values,
           *key->initial ? key->initial : "empty");
}

int main(int argc, char **argv)
{
    bool man = argc > 1 && strcmp(argv[1], "man") == 0;
    for (const struct key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text values = {0};
        key_describe(key, &values);
        (man ? print_man : print_markdown)(key, values.chars);
    }
    if (!man)
        putchar('\n');
    return 0;
}
