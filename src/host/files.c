#include "host/files.h"

#include "base/error.h"
#include "base/sysfs.h"
#include "host/kernel.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define STORED_VERSION 1

struct path host_path(const char *format, ...)
{
    struct path path;
    int len = snprintf(path.text, sizeof(path.text) / 2, "%s", kernel_root());
    va_list args;
    va_start(args, format);
    vsnprintf(path.text + len, sizeof(path.text) / 2, format, args);
    va_end(args);
    return path;
}

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool is_plain_name(const char *name)
{
    return *name && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

int attribute_read(const char *path, char *value, size_t size)
{
    return sysfs_read(path, value, size) < 0 ? fail_errno("cannot read %s", path) : 0;
}

int attribute_write(const char *path, const char *value)
{
    return kernel_store(path, value) ? fail_errno("cannot write '%s' to %s", value, path) : 0;
}

const char *link_name(const char *path, char *name, size_t size)
{
    char target[PATH_MAX] = "";
    bool linked = readlink(path, target, sizeof(target) - 1) > 0;
    snprintf(name, size, "%s", linked ? basename(target) : "");
    return name;
}

int directory_each(const char *path, int (*visit)(const char *name, void *arg), void *arg)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, versionsort);
    if (count < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot list %s", path);
    int result = 0;
    for (int i = 0; i < count; i++) {
        if (!result && is_plain_name(entries[i]->d_name))
            result = visit(entries[i]->d_name, arg);
        free(entries[i]);
    }
    free(entries);
    return result;
}

static struct path parent_of(const char *path)
{
    struct path copy;
    struct path parent;
    snprintf(copy.text, sizeof(copy.text), "%s", path);
    snprintf(parent.text, sizeof(parent.text), "%s", dirname(copy.text));
    return parent;
}

static int sync_parent(const char *path)
{
    int fd = open(parent_of(path).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int error = fd < 0 || fsync(fd) ? fail_errno("cannot sync the directory of %s", path) : 0;
    if (fd >= 0)
        close(fd);
    return error;
}

int directory_make(const char *path, mode_t mode)
{
    int error = 0;
    for (size_t end = 1; !error && end <= strlen(path); end++) {
        if (path[end] && path[end] != '/')
            continue;
        char part[PATH_MAX];
        snprintf(part, sizeof(part), "%.*s", (int)end, path);
        if (!mkdir(part, path[end] ? 0755 : mode))
            error = sync_parent(part);
        else if (errno != EEXIST)
            error = fail_errno("cannot create %s", part);
    }
    return error;
}

/* Returns false, with errno set, on failure. */
static bool fill(int fd, const char *text, size_t len, const char *model)
{
    struct stat old;
    if (stat(model, &old))
        old = (struct stat){.st_mode = 0644, .st_uid = geteuid(), .st_gid = getegid()};
    for (size_t done = 0; done < len;) {
        ssize_t written = write(fd, text + done, len - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return !fchown(fd, old.st_uid, old.st_gid) && !fchmod(fd, old.st_mode & 07777) && !fsync(fd);
}

int file_replace(const char *path, const char *text, size_t len)
{
    char resolved[PATH_MAX];
    char temporary[PATH_MAX + 16];
    if (realpath(path, resolved))
        path = resolved;
    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot write %s", path);
    int error = 0;
    if (!fill(fd, text, len, path) || rename(temporary, path)) {
        error = fail_errno("cannot write %s", path);
        unlink(temporary);
    }
    close(fd);
    return error ? error : sync_parent(path);
}

int file_remove(const char *path)
{
    if (unlink(path))
        return errno == ENOENT ? 0 : fail_errno("cannot remove %s", path);
    return sync_parent(path);
}

int stored_list_read(const char *path, const char *key, json_t **list)
{
    if (access(path, R_OK))
        return fail_errno("cannot read %s", path);
    json_error_t why;
    json_t *file = json_load_file(path, JSON_REJECT_DUPLICATES, &why);
    if (!file)
        return fail(-EINVAL, "%s is damaged at line %d (%s); repair or remove it", path, why.line,
                    why.text);
    json_int_t version = json_integer_value(json_object_get(file, "version"));
    json_t *found = json_object_get(file, key);
    int error = 0;
    if (version > STORED_VERSION)
        error = fail(-EINVAL, "%s has version %lld; use the newer verve-roce that wrote it", path,
                     version);
    else if (version != STORED_VERSION || !json_is_array(found))
        error = fail(-EINVAL, "%s lacks 'version' or '%s'; repair or remove it", path, key);
    else
        *list = json_incref(found);
    json_decref(file);
    return error;
}

int stored_list_write(const char *path, const char *key, json_t *list)
{
    json_t *file = json_pack("{si sO}", "version", STORED_VERSION, key, list);
    char *text = json_dumps(file, JSON_INDENT(2));
    json_decref(file);
    if (!text)
        return fail(-ENOMEM, "out of memory for %s", path);
    size_t len = strlen(text);
    text[len] = '\n';
    int error = file_replace(path, text, len + 1);
    free(text);
    return error;
}
