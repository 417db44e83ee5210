#include "channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "alloc.h"

#define MAX_CAPTURED (4 << 20)

/* Two captured streams, in which JSON may spend six bytes on one. */
#define MAX_LINE (13 * MAX_CAPTURED)

static void append(struct backlog *backlog, const char *bytes, size_t size)
{
    backlog->bytes = reallocate(backlog->bytes, backlog->size + size);
    memcpy(backlog->bytes + backlog->size, bytes, size);
    backlog->size += size;
}

static void consume(struct backlog *backlog, size_t size)
{
    backlog->size -= size;
    memmove(backlog->bytes, backlog->bytes + size, backlog->size);
    backlog->bytes = reallocate(backlog->bytes, backlog->size);
}

/* The first newline ends whatever a login script left unfinished. */
void channel_queue(struct backlog *out, json_t *message)
{
    char *line = json_dumps(message, JSON_COMPACT);

    append(out, "\n", 1);
    append(out, line, strlen(line));
    append(out, "\n", 1);
    free(line);
    json_decref(message);
}

void channel_write(struct backlog *out, int fd)
{
    if (!out->size)
        return;
    ssize_t written = write(fd, out->bytes, out->size);
    if (written >= 0 || (errno != EAGAIN && errno != EINTR))
        consume(out, written >= 0 ? (size_t)written : out->size);
}

int channel_read(struct backlog *in, int fd, void (*take)(void *arg, const json_t *message),
                 void *arg)
{
    char bytes[65536];
    ssize_t size = read(fd, bytes, sizeof(bytes));

    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    size_t start = 0, searched = in->size;
    append(in, bytes, (size_t)size);
    for (char *end; (end = memchr(in->bytes + searched, '\n', in->size - searched));) {
        searched = (size_t)(end + 1 - in->bytes);
        json_t *message = in->bytes[start] == '{'
                              ? json_loadb(in->bytes + start, searched - start, 0, NULL)
                              : NULL;
        if (message)
            take(arg, message);
        json_decref(message);
        start = searched;
    }
    if (start)
        consume(in, start);
    return in->size > MAX_LINE ? -1 : (int)size;
}

char *captured_text(int fd)
{
    struct stat file = {0};

    fstat(fd, &file);
    size_t size = file.st_size < MAX_CAPTURED ? (size_t)file.st_size : MAX_CAPTURED;
    char *text = allocate(size + 1);
    if (pread(fd, text, size, 0) < 0)
        text[0] = '\0';

    json_t *as_utf8 = json_string(text);
    for (char *at = text; !as_utf8 && *at; at++)
        if ((unsigned char)*at > '~')
            *at = '?';
    json_decref(as_utf8);
    return text;
}
