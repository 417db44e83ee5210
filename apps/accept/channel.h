/* JSON objects, one a line, between verve-accept and its agent on a host. agent.h lists them. */
#ifndef VERVE_ACCEPT_CHANNEL_H
#define VERVE_ACCEPT_CHANNEL_H

#include <jansson.h>
#include <stdbool.h>

/* Bytes that wait to be written or parsed. Starts as zero; the owner frees `bytes`. */
struct backlog {
    char *bytes;
    size_t size;
};

/* Takes `message`. */
void channel_queue(struct backlog *out, json_t *message);

/* Writes what `fd` takes at once. If the other end is gone, the backlog is dropped. */
void channel_write(struct backlog *out, int fd);

/* Reads once, and passes on each whole message. Other lines, such as a login script's, are skipped.
 * Returns the bytes read, 0 if none were ready, or -1 at the end or at a line without end. */
int channel_read(struct backlog *in, int fd, void (*take)(void *arg, const json_t *message),
                 void *arg);

/* What a program wrote to a memory file, up to a limit, as valid UTF-8. The caller frees it. */
char *captured_text(int fd);

#endif
