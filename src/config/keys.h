/* The table of configuration keys. It drives parsing, printing, help and the reference.
 * After a change, build the target update-reference. */
#ifndef VERVE_CONFIG_KEYS_H
#define VERVE_CONFIG_KEYS_H

#include "base/number.h"
#include "base/text.h"
#include "config/settings.h"

struct config_key;

struct value_type {
    /* `text` is trimmed. The error says what is wrong with the value; the caller names the key. */
    int (*parse)(const struct config_key *key, const char *text, void *field);
    /* Writes what `parse` reads back to the same value. */
    void (*format)(const struct config_key *key, const void *field, struct text *out);
    const struct unit *units; /* of a number */
    const char *syntax;       /* for the reference, where a range does not say it */
    const char *ends_at;      /* comment marks that end a value even with no space before them */
};

/* A name for one value, such as `auto`. */
struct word {
    const char *name; /* NULL ends a list */
    int64_t value;
    bool synonym; /* accepted, but not listed */
};

enum key_flag {
    KEY_SESSION = 1 << 0,  /* verve_connect's overrides may set it */
    KEY_SELECTOR = 1 << 1, /* one of the keys that together are the NIC setting */
    KEY_VIEW = 1 << 2,     /* another way to write the key before it in the table */
};

struct config_key {
    const char *name;
    size_t offset, size; /* of its field in struct settings */
    const struct value_type *type;
    const char *initial; /* the default, as a user would write it */
    const char *help;
    int64_t min, max;
    const struct word *words; /* or NULL */
    unsigned flags;
    const char *heading; /* on the first key of each group */
};

#define CONFIG_KEYS_MAX 128

extern const struct config_key config_keys[];
extern const size_t config_key_count;

/* Ignores case, and takes '-' for '_'. NULL, with a sentence that names the nearest key. */
const struct config_key *key_find(const char *name);

int key_parse(const struct config_key *key, const char *text, struct settings *settings);
void key_format(const struct config_key *key, const struct settings *settings, struct text *out);

/* The values it takes: "auto, or 256 to 4KiB". */
void key_describe(const struct config_key *key, struct text *out);

/* The key as a line of a file, without the line end. A key that adds nothing is commented out. */
void key_format_line(const struct config_key *key, const struct settings *settings,
                     struct text *out);

#endif
