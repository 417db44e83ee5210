/* Variables in /etc/nccl.conf. NCCL takes the first assignment of each, so ours go on top, under a
 * mark, and every other line of the file stays. A bare number is a line of ours. NCCL_AUTO is a
 * file in which we have commented out the assignments of others. Every other value describes a file
 * with neither, and is written by undoing both. */
#include "base/error.h"
#include "host/files.h"
#include "host/setting.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define MARK     "# verve-roce wrote the next line, which outranks any later one."
#define DISABLED "# verve-roce disabled: "
#define UNSET    "unset"
#define NO_FILE  "no file"
#define THEIRS   " (not by verve-roce)"

static bool is_ours(const char *value)
{
    return *value && !value[strspn(value, "0123456789")];
}

static bool assigns(const char *line, const char *variable)
{
    return !strncmp(line, variable, strlen(variable)) && line[strlen(variable)] == '=';
}

static bool is_auto(const char *value)
{
    return !strcmp(value, NCCL_AUTO);
}

/* Finds the assignment in force. If `rest` is given, copies all but our lines for `variable` to it,
 * with the assignments of others commented out or not, as `disable` says. */
static int scan(const char *variable, char *value, FILE *rest, bool disable)
{
    FILE *file = fopen(AT(NCCL_CONF), "re");
    value_set(value, file ? UNSET : NO_FILE);
    if (!file)
        return errno == ENOENT ? 0 : fail_errno("cannot read " NCCL_CONF);
    char *line = NULL;
    size_t size = 0;
    bool marked = false;
    bool found = false;
    for (ssize_t len; (len = getline(&line, &size, file)) > 0;) {
        bool ours = marked && assigns(line, variable);
        if (!found && assigns(line, variable)) {
            const char *text = line + strlen(variable) + 1;
            size_t digits = strspn(text, "0123456789");
            value_set(value, "%.*s%s", (int)MIN(digits, 16), text, ours && digits ? "" : THEIRS);
            found = true;
        }
        bool disabled = !strncmp(line, DISABLED, strlen(DISABLED)) &&
                        assigns(line + strlen(DISABLED), variable);
        size_t skip = disabled ? strlen(DISABLED) : 0;
        if (!found && disabled)
            value_set(value, NCCL_AUTO);
        if (rest && marked && !ours)
            fputs(MARK "\n", rest);
        marked = !strncmp(line, MARK, strlen(MARK));
        if (!rest || marked || ours)
            continue;
        if (disable && assigns(line + skip, variable))
            fputs(DISABLED, rest);
        fwrite(line + skip, 1, (size_t)len - skip, rest);
    }
    int error = feof(file) ? 0 : fail_errno("cannot read " NCCL_CONF);
    free(line);
    fclose(file);
    return error;
}

static int read_variable(const struct setting *setting, const char *target, char *value)
{
    (void)target;
    return scan(setting->detail, value, NULL, false);
}

static int write_variable(const struct setting *setting, const char *target, const char *value)
{
    char *text = NULL;
    size_t len = 0;
    char old[VALUE_SIZE];
    FILE *edited = open_memstream(&text, &len);
    if (!edited)
        return fail_errno("cannot edit %s", target);
    if (is_ours(value))
        fprintf(edited, MARK "\n%s=%s\n", (const char *)setting->detail, value);
    int error = scan(setting->detail, old, edited, is_auto(value));
    bool incomplete = ferror(edited);
    if ((fclose(edited) || incomplete) && !error)
        error = fail(-ENOMEM, "out of memory for %s", target);
    if (!error && !len && !strcmp(value, NO_FILE))
        error = file_remove(AT(NCCL_CONF));
    else if (!error)
        error = file_replace(AT(NCCL_CONF), text, len);
    free(text);
    return error;
}

static bool satisfies(const char *current, const char *wanted)
{
    if (is_auto(wanted))
        return is_auto(current) || !strcmp(current, UNSET) || !strcmp(current, NO_FILE);
    if (!is_ours(wanted))
        return !is_ours(current) && !is_auto(current);
    size_t len = strlen(wanted);
    return !strncmp(current, wanted, len) && !isdigit((unsigned char)current[len]);
}

const struct setting setting_nccl_tos = {
    .name = "nccl_tos",
    .scope = SCOPE_HOST,
    .detail = "NCCL_IB_TC",
    .read = read_variable,
    .write = write_variable,
    .satisfies = satisfies,
};

const struct setting setting_nccl_gid_index = {
    .name = "nccl_gid_index",
    .scope = SCOPE_HOST,
    .detail = "NCCL_IB_GID_INDEX",
    .read = read_variable,
    .write = write_variable,
    .satisfies = satisfies,
};
