/* The syntax of a configuration file: from its bytes to a list of entries. */
#ifndef VERVE_CONFIG_FILE_H
#define VERVE_CONFIG_FILE_H

#include "config/keys.h"

#define PROFILES_MAX 256

struct config_entry {
    const struct config_key *key;
    const char *value; /* without quotes or comment */
    unsigned line;
    int profile; /* index into `profiles`; -1: the top of the file */
};

struct config_file {
    const char *path; /* borrowed; NULL if no file was named and there is no default one */
    char *contents;   /* values and profile names point into it */
    struct config_entry *entries;
    size_t entry_count;
    const char *profiles[PROFILES_MAX];
    int profile_count;
};

/* `path` is as for verve_config_load. Checks syntax and key names, but not values. The caller
 * frees `file` whatever the result. */
int config_file_read(struct config_file *file, const char *path);
void config_file_free(struct config_file *file);

/* Ignores case. -1 if there is none. */
int config_file_profile(const struct config_file *file, const char *name);

#endif
