/* The host's files: the kernel's attributes, and ordinary files that are replaced whole. */
#ifndef VERVE_HOST_FILES_H
#define VERVE_HOST_FILES_H

#include "base/sysfs.h"

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

struct path {
    char text[PATH_MAX];
};

/* An absolute path, below kernel_root(). */
PRINTF_LIKE(1, 2) struct path host_path(const char *format, ...);

/* The same as a string, which lasts to the end of the statement. */
#define AT(...) (host_path(__VA_ARGS__).text)

/* `missing` if the file cannot be read or holds no number. */
static inline long attribute_number(const char *path, long missing)
{
    return (long)sysfs_number(missing, "%s", path);
}

bool file_exists(const char *path);

/* Whether `name` can stand in a path without leading anywhere else. */
bool is_plain_name(const char *name);

/* The first line, without its end. Unlike sysfs_line, it says why it failed. */
int attribute_read(const char *path, char *value, size_t size);
int attribute_write(const char *path, const char *value);

/* The last component of a symbolic link's target; empty if there is no link. Returns `name`. */
const char *link_name(const char *path, char *name, size_t size);

/* Calls `visit` for each name in natural order, and stops at the first non-zero result, which it
 * returns. A missing directory is an empty one. */
int directory_each(const char *path, int (*visit)(const char *name, void *arg), void *arg);

/* Creates the directory and its parents, durably. `mode` is for the last one. */
int directory_make(const char *path, mode_t mode);

/* Atomic and durable. Follows a symbolic link, and keeps the file's mode and owner. */
int file_replace(const char *path, const char *text, size_t len);

/* Durable. A missing file is no error. */
int file_remove(const char *path);

/* A stored list is {"version": 1, KEY: [...]}. The caller owns `*list`. -ENOENT: no file. */
int stored_list_read(const char *path, const char *key, json_t **list);
int stored_list_write(const char *path, const char *key, json_t *list);

#endif
