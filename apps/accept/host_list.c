#include "host_list.h"

#include <ctype.h>
#include <errno.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/values.h"
#include "common/app.h"
#include "common/ranges.h"

#define MAX_FILE_BYTES (16 << 20)
#define MAX_NAMES      65536
#define MAX_CELLS      256

/* A header may come after a title. */
#define HEADER_WITHIN_ROWS 8

#define DIGITS            "0123456789"
#define ANY_DELIMITER     "\t,; "
#define NOT_IN_HOST_NAMES "`$&*=<>|(){}\\"

#define HOST_HEADING "^(((host|node)[ _-]?(name)?|name)s?|fqdn)$"
#define DEVICE_HEADING                                                                             \
    "^((rdma|ib|roce)[ _-]?)?(dev|device|nic|hca|rail)([ _-]?name)?(s|\\(s\\))?[ _-]?[0-9]*$"

/* These could be a host's name too, so they count only beside a heading for devices. */
#define WEAK_HOST_HEADING "^(server|machine|system|ip|address|ip address)s?$"

struct reader {
    const char *at; /* the rest of the text */
    int line;       /* of `at` */
    const char *delimiters;
};

struct row {
    const char *cells[MAX_CELLS];
    int count, line;
};

struct columns {
    int host;
    bool devices[MAX_CELLS];
};

/* ---- Text ---- */

/* Leaves \n for every line ending, and a space for a BOM or for a space that is not ASCII. */
static void normalise(char *text)
{
    static const char *const blanks[] = {"\xef\xbb\xbf", "\xc2\xa0", "\xe2\x80\x8b", "\x1a"};
    char *end = text;

    for (const char *at = text; *at; at++) {
        char next = (char)(*at == '\r' ? '\n' : *at);
        at += at[0] == '\r' && at[1] == '\n';
        for (size_t i = 0; i < COUNT_OF(blanks); i++) {
            if (strncmp(at, blanks[i], strlen(blanks[i])) == 0) {
                at += strlen(blanks[i]) - 1;
                next = ' ';
                break;
            }
        }
        *end++ = next;
    }
    *end = '\0';
}

/* The text lasts until the next call. */
static char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    static char text[MAX_FILE_BYTES + 2];
    size_t size = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;

    if (!file || ferror(file))
        app_usage_error("cannot read %s: %s", path, strerror(errno));
    fclose(file);
    text[size] = '\0';
    if (strncmp(text, "\xff\xfe", 2) == 0 || strncmp(text, "\xfe\xff", 2) == 0 ||
        (size >= 4 && !text[0] != !text[1] && !text[0] == !text[2] && !text[1] == !text[3]))
        app_usage_error("%s is UTF-16; save it as UTF-8, or convert it with `iconv -f UTF-16`",
                        path);
    if (strlen(text) != size || size > MAX_FILE_BYTES)
        app_usage_error("%s is not text, or is over %d MiB; export a spreadsheet as CSV", path,
                        MAX_FILE_BYTES >> 20);
    normalise(text);
    return text;
}

static const char *trimmed(const char *start, const char *end)
{
    while (start < end && strchr(" \t\"", *start))
        start++;
    while (end > start && strchr(" \t\"", end[-1]))
        end--;
    char *copy = text_of("%.*s", (int)(end - start), start);
    for (char *at = copy; *at; at++)
        *at = isspace((unsigned char)*at) ? ' ' : *at;
    const char *cell = intern(copy);
    free(copy);
    return cell;
}

/* A quoted cell may hold delimiters and line ends. A doubled quote reads as an end and a start. */
static const char *read_cell(struct reader *reader)
{
    const char *start = reader->at, *at = start;

    for (const char *close; *at == '"' && (close = strchr(at + 1, '"'));)
        for (; at <= close; at++)
            reader->line += *at == '\n';
    reader->at = at + span_outside_brackets(at, reader->delimiters);
    return trimmed(start, reader->at);
}

static bool read_row(struct reader *reader, struct row *row)
{
    bool by_spaces = strchr(reader->delimiters, ' ');

    if (!*reader->at)
        return false;
    row->count = 0;
    row->line = reader->line;
    for (;;) {
        reader->at += strspn(reader->at, by_spaces ? reader->delimiters : " ");
        if (*reader->at == '#' && (by_spaces || !row->count))
            reader->at += strcspn(reader->at, "\n");
        if (!*reader->at || *reader->at == '\n')
            break;
        const char *cell = read_cell(reader);
        if (row->count < MAX_CELLS)
            row->cells[row->count++] = cell;
        reader->at += *reader->at && *reader->at != '\n';
    }
    reader->line++;
    reader->at += *reader->at == '\n';
    return true;
}

/* ---- Names ---- */

struct adding {
    struct names *names;
    const char *where;
};

static void add_name(void *arg, const char *name)
{
    const struct adding *adding = arg;
    struct names *names = adding->names;

    if (names->count == MAX_NAMES)
        app_usage_error("%sthat is more than %d names", adding->where, MAX_NAMES);
    if (!(names->count & (names->count - 1)))
        names->items = reallocate(names->items, (2 * (size_t)names->count + 1) * sizeof(char *));
    names->items[names->count++] = intern(name);
}

/* Returns how many words there were. */
static int add_words(struct names *names, const char *where, const char *cell)
{
    static const char separators[] = ANY_DELIMITER "\n\"'";
    int words = 0;

    while (*(cell += strspn(cell, separators)) && *cell != '#') {
        size_t len = span_outside_brackets(cell, separators);
        ranges_expand(trimmed(cell, cell + len), where, add_name, &(struct adding){names, where});
        cell += len;
        words++;
    }
    return words;
}

/* A remark or some markup must not become a name to log in to. */
static void add_hosts(struct names *hosts, const char *where, const char *cell)
{
    int words = add_words(hosts, where, cell);
    const char *user_end = words ? strrchr(hosts->items[0], '@') : NULL;

    if (words > 1 || (words && strpbrk(user_end ? user_end : hosts->items[0], NOT_IN_HOST_NAMES)))
        app_usage_error("%s'%s' is not one host name or range", where, cell);
}

/* ---- Columns ---- */

static bool matches(const char *pattern, const char *cell)
{
    regex_t compiled;

    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_ICASE | REG_NOSUB))
        exit(app_error(APP_FAILED, "out of memory"));
    bool found = regexec(&compiled, cell, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

static int find_heading(const struct row *row, const char *pattern)
{
    for (int i = 0; i < row->count; i++)
        if (matches(pattern, row->cells[i]))
            return i;
    return -1;
}

static bool is_header(const struct row *row, struct columns *columns)
{
    bool has_devices = find_heading(row, DEVICE_HEADING) >= 0;

    columns->host = find_heading(row, HOST_HEADING);
    if (columns->host < 0 && has_devices)
        columns->host = find_heading(row, WEAK_HOST_HEADING);
    /* "node mlx5_0" is a host. */
    for (int i = 0; !has_devices && i < row->count; i++)
        if (strpbrk(row->cells[i], DIGITS))
            return false;
    /* A list of devices that is not quoted runs on past the last heading. */
    for (int i = 0; columns->host >= 0 && i < MAX_CELLS; i++)
        columns->devices[i] =
            i < row->count ? matches(DEVICE_HEADING, row->cells[i]) : columns->devices[i - 1];
    return columns->host >= 0;
}

/* A header gives the delimiter and the columns, and `reader` is left after it. */
static bool find_header(struct reader *reader, const char *path, struct columns *columns)
{
    static const char *const delimiters[] = {"\t", ",", ";", " \t"};
    struct row row;

    for (size_t i = 0; i < COUNT_OF(delimiters); i++) {
        struct reader ahead = {reader->at, reader->line, delimiters[i]};
        for (int rows = 0; rows < HEADER_WITHIN_ROWS && read_row(&ahead, &row);
             rows += row.count > 0) {
            if (!is_header(&row, columns))
                continue;
            if (rows)
                say("%s: skipping what is above the header in line %d", path, row.line);
            *reader = ahead;
            return true;
        }
    }
    return false;
}

static void take_row(const struct row *row, const struct columns *columns, const char *where,
                     const struct names *common, host_taker *take, void *arg)
{
    struct names hosts = {0}, devices = {0};

    for (int i = 0; i < row->count; i++) {
        if (i == columns->host)
            add_hosts(&hosts, where, row->cells[i]);
        else if (columns->devices[i])
            add_words(&devices, where, row->cells[i]);
    }
    if (devices.count && !hosts.count)
        app_usage_error("%sthere are devices, but no host", where);
    if (hosts.count && !devices.count && !common->count)
        app_usage_error("%s%s has no devices; write them after it, in a column named devices, or "
                        "for all hosts with --devices",
                        where, hosts.items[0]);
    if (devices.count > LIST_MAX || common->count > LIST_MAX)
        app_usage_error("%smore than %d devices", where, LIST_MAX);
    for (int i = 0; i < hosts.count; i++)
        take(arg, where, hosts.items[i], devices.count ? &devices : common);
    free(hosts.items);
    free(devices.items);
}

void host_list_read(const char *path, const char *devices, host_taker *take, void *arg)
{
    char *text = read_text(path);
    struct reader reader = {text, 1, ANY_DELIMITER};
    struct names common = {0};
    struct columns columns;
    struct row row;

    /* Excel's way to name the delimiter. */
    if (strncmp(text + strspn(text, " \""), "sep=", strlen("sep=")) == 0)
        reader.at += strcspn(text, "\n");
    add_words(&common, "--devices: ", devices ? devices : "");
    if (!find_header(&reader, path, &columns)) {
        columns.host = 0;
        memset(columns.devices, true, sizeof(columns.devices));
    }
    while (read_row(&reader, &row)) {
        char *where = text_of("%s:%d: ", path, row.line);
        take_row(&row, &columns, where, &common, take, arg);
        free(where);
    }
    free(common.items);
}
