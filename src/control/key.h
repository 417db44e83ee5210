/* The pre-shared key. */
#ifndef VERVE_CONTROL_KEY_H
#define VERVE_CONTROL_KEY_H

#include <stdbool.h>
#include <stdint.h>

#define KEY_SIZE     32
#define KEY_FILE_MIN 16 /* bytes */
#define KEY_FILE_MAX 4096

struct auth_key {
    bool present;
    uint8_t bytes[KEY_SIZE]; /* a hash of the file */
};

/* An empty `path` gives no key. sodium_init has run. */
int key_load(struct auth_key *key, const char *path);
bool key_equal(const struct auth_key *a, const struct auth_key *b);
void key_wipe(struct auth_key *key);

#endif
