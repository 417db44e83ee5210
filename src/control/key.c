#include "control/key.h"

#include "base/error.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define HOW_TO_MAKE "make one with: (umask 077; head -c 32 /dev/urandom | base64 >FILE)"

/* Returns the bytes read. Not through stdio, whose buffer would keep a copy of the key. */
static int read_key_file(int fd, const char *path, uint8_t *text, size_t size)
{
    struct stat status;
    if (fstat(fd, &status))
        return fail_errno("cannot read key_file %s", path);
    if (!S_ISREG(status.st_mode))
        return fail(-EINVAL, "key_file %s is not a regular file; " HOW_TO_MAKE, path);
    if (status.st_mode & S_IROTH)
        log_warning("every user of this machine can read key_file %s; chmod 600 it", path);

    size_t len = 0;
    while (len < size) {
        ssize_t got = read(fd, text + len, size - len);
        if (got == 0)
            break;
        if (got > 0)
            len += (size_t)got;
        else if (errno != EINTR)
            return fail_errno("cannot read key_file %s", path);
    }
    return (int)len;
}

static int hash_key(struct auth_key *key, const char *path, const uint8_t *text, size_t len)
{
    static const uint8_t byte_order_mark[] = {0xef, 0xbb, 0xbf};
    if (len > KEY_FILE_MAX)
        return fail(-EINVAL, "key_file %s is longer than %d bytes; " HOW_TO_MAKE, path,
                    KEY_FILE_MAX);
    if (len >= sizeof(byte_order_mark) && !memcmp(text, byte_order_mark, sizeof(byte_order_mark))) {
        text += sizeof(byte_order_mark);
        len -= sizeof(byte_order_mark);
    }
    while (len && text[len - 1] && strchr("\r\n\t ", text[len - 1]))
        len--;
    if (len < KEY_FILE_MIN)
        return fail(-EINVAL, "key_file %s has %zu bytes, and a key needs %d or more; " HOW_TO_MAKE,
                    path, len, KEY_FILE_MIN);
    crypto_generichash(key->bytes, KEY_SIZE, text, len, NULL, 0);
    key->present = true;
    return 0;
}

int key_load(struct auth_key *key, const char *path)
{
    *key = (struct auth_key){0};
    if (!*path)
        return 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_errno("cannot open key_file %s", path);
    uint8_t text[KEY_FILE_MAX + 1] = {0};
    int len = read_key_file(fd, path, text, sizeof(text));
    close(fd);
    int error = len < 0 ? len : hash_key(key, path, text, (size_t)len);
    sodium_memzero(text, sizeof(text));
    return error;
}

bool key_equal(const struct auth_key *a, const struct auth_key *b)
{
    return a->present == b->present && sodium_memcmp(a->bytes, b->bytes, KEY_SIZE) == 0;
}

void key_wipe(struct auth_key *key)
{
    sodium_memzero(key, sizeof(*key));
}
