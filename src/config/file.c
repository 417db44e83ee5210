#include "config/file.h"

#include "base/error.h"
#include "config/values.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_PATH     "/etc/verve.conf"
#define FILE_SIZE_MAX    MIB
#define PROFILE_NAME_MAX 48
#define COMMENT_MARKS    "#;"
#define BYTE_ORDER_MARK  "\xef\xbb\xbf"
#define NO_BREAK_SPACE   "\xc2\xa0"

struct reader {
    struct config_file *file;
    char *rest; /* of the contents */
    unsigned line_number;
    int profile;
    size_t capacity; /* of file->entries */
};

static int read_contents(struct config_file *file)
{
    file->contents = malloc(FILE_SIZE_MAX + 1);
    if (!file->contents)
        return fail(-ENOMEM, "out of memory while reading %s", file->path);
    *file->contents = '\0';
    FILE *stream = fopen(file->path, "re");
    if (!stream)
        return fail_errno("cannot open the configuration file %s", file->path);
    size_t len = fread(file->contents, 1, FILE_SIZE_MAX + 1, stream);
    int error = 0;
    if (ferror(stream))
        error = fail_errno("cannot read the configuration file %s", file->path);
    else if (len > FILE_SIZE_MAX)
        error = fail(-EFBIG, "%s is larger than 1 MiB, the limit for a configuration", file->path);
    else if (memchr(file->contents, '\0', len))
        error = fail(-EINVAL, "%s is binary or UTF-16; save it as UTF-8 text", file->path);
    else
        file->contents[len] = '\0';
    fclose(stream);
    return error;
}

static void blank_out(char *line, const char *invisible)
{
    for (char *at = strstr(line, invisible); at; at = strstr(at, invisible))
        memset(at, ' ', strlen(invisible));
}

static char *cut_line(struct reader *reader)
{
    char *line = reader->rest;
    char *end = line + strcspn(line, "\r\n");
    reader->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
    reader->line_number++;
    *end = '\0';
    blank_out(line, BYTE_ORDER_MARK);
    blank_out(line, NO_BREAK_SPACE);
    return trim_blanks(line);
}

static bool is_comment_or_empty(const char *text)
{
    return strchr(COMMENT_MARKS, text[strspn(text, BLANKS)]) != NULL;
}

static int take_profile(struct reader *reader, char *line)
{
    struct config_file *file = reader->file;
    char *name = line + 1;
    size_t len = strcspn(name, "]");
    if (len > PROFILE_NAME_MAX)
        return fail(-EINVAL, "a profile's name has at most %d characters", PROFILE_NAME_MAX);
    if (!name[len] || !is_comment_or_empty(name + len + 1))
        return fail(-EINVAL, "expected [name] on a line of its own, not '%.80s'", line);
    name[len] = '\0';
    name = trim_blanks(name);
    if (!*name)
        return fail(-EINVAL, "the profile has no name; keys for all go at the top of the file");

    reader->profile = config_file_profile(file, name);
    if (reader->profile >= 0)
        return 0;
    if (file->profile_count == PROFILES_MAX)
        return fail(-EINVAL, "a file has at most %d profiles", PROFILES_MAX);
    reader->profile = file->profile_count++;
    file->profiles[reader->profile] = name;
    return 0;
}

/* Takes off the quotes or the comment, in place. NULL if the quotes are wrong. */
static char *bare_value(const struct config_key *key, char *value)
{
    char *start = value + strspn(value, BLANKS);
    if (*start == '"' || *start == '\'') {
        char *close = strchr(start + 1, *start);
        if (!close || !is_comment_or_empty(close + 1))
            return NULL;
        *close = '\0';
        start[strcspn(start, key->type->ends_at)] = '\0';
        return start + 1;
    }
    for (char *mark = strpbrk(value, COMMENT_MARKS); mark;
         mark = strpbrk(mark + 1, COMMENT_MARKS)) {
        if ((mark > value && strchr(BLANKS, mark[-1])) || strchr(key->type->ends_at, *mark)) {
            *mark = '\0';
            break;
        }
    }
    return value;
}

static int take_entry(struct reader *reader, char *line)
{
    struct config_file *file = reader->file;
    char *separator = line + strcspn(line, "=:" COMMENT_MARKS);
    if (*separator != '=' && *separator != ':')
        return fail(-EINVAL, "expected key = value or [profile], not '%.80s'", line);
    char *text = separator + 1;
    *separator = '\0';
    const struct config_key *key = key_find(trim_blanks(line));
    if (!key)
        return -EINVAL;
    const char *value = bare_value(key, text);
    if (!value)
        return fail(-EINVAL, "%s: put one pair of quotes around the whole value", key->name);

    if (file->entry_count == reader->capacity) {
        reader->capacity = reader->capacity * 2 + 64;
        struct config_entry *grown = reallocarray(file->entries, reader->capacity, sizeof(*grown));
        if (!grown)
            return fail(-ENOMEM, "out of memory");
        file->entries = grown;
    }
    file->entries[file->entry_count++] =
        (struct config_entry){key, value, reader->line_number, reader->profile};
    return 0;
}

static const char *default_path(void)
{
    const char *path = secure_getenv("VERVE_CONFIG");
    if (path && *path)
        return path;
    return access(DEFAULT_PATH, F_OK) == 0 ? DEFAULT_PATH : NULL;
}

int config_file_read(struct config_file *file, const char *path)
{
    *file = (struct config_file){.path = path ? path : default_path()};
    if (!file->path)
        return 0;
    int error = read_contents(file);
    if (error)
        return error;

    struct reader reader = {.file = file, .rest = file->contents, .profile = -1};
    while (*reader.rest) {
        char *line = cut_line(&reader);
        if (is_comment_or_empty(line))
            continue;
        error = *line == '[' ? take_profile(&reader, line) : take_entry(&reader, line);
        if (error)
            return fail(error, "%s:%u: %s", file->path, reader.line_number, verve_errmsg());
    }
    return 0;
}

void config_file_free(struct config_file *file)
{
    free(file->entries);
    free(file->contents);
}

int config_file_profile(const struct config_file *file, const char *name)
{
    for (int i = 0; i < file->profile_count; i++)
        if (strcasecmp(file->profiles[i], name) == 0)
            return i;
    return -1;
}
