/* The messages of the key-value store. Both ends are assumed to have one byte order. */
#ifndef KV_H
#define KV_H

#include <stdint.h>

#define KEYS       1024
#define VALUE_SIZE 48

enum method {
    GET = 1,   /* a key -> its struct entry */
    PUT,       /* a struct entry -> nothing, once a backup has it too */
    REPLICATE, /* a struct entry, from the primary -> nothing */
    DIGEST,    /* nothing -> a hash of the whole store */
};

enum failure {
    BAD_REQUEST = 1,
    NO_MEMORY,
    NO_BACKUP,
};

struct entry {
    uint64_t key;
    uint64_t version; /* the primary's count of writes to this key */
    char value[VALUE_SIZE];
};

#endif
