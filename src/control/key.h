/* A pre-shared key. */
#ifndef VERVE_CONTROL_KEY_H
#define VERVE_CONTROL_KEY_H

#include <stdint.h>

#define KEY_FILE_MIN 16 /* bytes */
#define KEY_FILE_MAX 4096

/* Both are derived from the file. */
struct shared_key {
    uint8_t identity[16]; /* sent in the clear, so that a server can hold two keys */
    uint8_t secret[32];
};

/* `setting` is the configuration key that gave `path`, for messages. */
int key_load(struct shared_key *key, const char *setting, const char *path);

#endif
