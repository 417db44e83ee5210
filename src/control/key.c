#include "control/key.h"

#include "base/error.h"
#include "crypto/hkdf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define HOW_TO_MAKE "make one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)"

/* Returns the bytes read. Not through stdio, whose buffer would keep a copy of the key. */
static int read_key_file(int fd, const char *name, uint8_t *text, size_t size)
{
    size_t len = 0;
    while (len < size) {
        ssize_t got = read(fd, text + len, size - len);
        if (got == 0)
            break;
        if (got > 0)
            len += (size_t)got;
        else if (errno != EINTR)
            return fail_errno("cannot read %s", name);
    }
    return (int)len;
}

static int take_text(struct shared_key *key, const char *name, const uint8_t *text, size_t len)
{
    static const uint8_t byte_order_mark[] = {0xef, 0xbb, 0xbf};
    if (len > KEY_FILE_MAX)
        return fail(-EINVAL, "%s is longer than %d bytes; " HOW_TO_MAKE, name, KEY_FILE_MAX);
    if (len >= sizeof(byte_order_mark) && !memcmp(text, byte_order_mark, sizeof(byte_order_mark))) {
        text += sizeof(byte_order_mark);
        len -= sizeof(byte_order_mark);
    }
    while (len && text[len - 1] && strchr("\r\n\t ", text[len - 1]))
        len--;
    if (len < KEY_FILE_MIN)
        return fail(-EINVAL, "%s has %zu bytes, and a key needs %d or more; " HOW_TO_MAKE, name,
                    len, KEY_FILE_MIN);
    return hkdf(text, len, "verve key_file", key, sizeof(*key));
}

int key_load(struct shared_key *key, const char *setting, const char *path)
{
    char name[ERROR_TEXT_SIZE / 2];
    snprintf(name, sizeof(name), "%s %s", setting, path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_errno("cannot open %s", name);
    uint8_t text[KEY_FILE_MAX + 1] = {0};
    int len = read_key_file(fd, name, text, sizeof(text));
    close(fd);
    int error = len < 0 ? len : take_text(key, name, text, (size_t)len);
    explicit_bzero(text, sizeof(text));
    return error;
}
