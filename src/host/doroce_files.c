#include "host/doroce_files.h"

#include "base/error.h"
#include "base/log.h"
#include "host/files.h"
#include "host/setting.h"

#include <errno.h>
#include <string.h>

#define COMMENT "# Added by doRoCE"
#define COPY    "/usr/bin/doRoCE.sh"

static const char *const hooks[] = {"/etc/infiniband/post-start-hook.sh", "/etc/rc.d/rc.local"};

const char *doroce_boot_hook(void)
{
    for (size_t i = 0; i < COUNT_OF(hooks); i++) {
        char line[512];
        bool found = false;
        FILE *file = fopen(AT("%s", hooks[i]), "re");
        if (!file)
            continue;
        while (fgets(line, sizeof(line), file))
            found |= *line != '#' && strstr(line, "doRoCE.sh");
        fclose(file);
        if (found)
            return hooks[i];
    }
    return NULL;
}

/* Whether a line is the script's. `follows` if the one before it was. */
typedef bool line_test(const char *line, bool follows);

/* The script appends to a file even if its last line has no end, so its comment may share one. */
static bool copy_others(FILE *from, FILE *to, line_test *is_the_scripts)
{
    char *line = NULL;
    size_t size = 0;
    bool dropped = false;
    bool any = false;
    for (ssize_t len; (len = getline(&line, &size, from)) > 0; any |= dropped) {
        const char *comment = strcasestr(line, COMMENT);
        dropped = comment || is_the_scripts(line, dropped);
        if (!dropped)
            fwrite(line, 1, (size_t)len, to);
        else if (comment && comment > line)
            fprintf(to, "%.*s\n", (int)(comment - line), line);
    }
    free(line);
    return any;
}

static int remove_lines(const char *path, line_test *is_the_scripts, bool *removed)
{
    *removed = false;
    FILE *file = fopen(AT("%s", path), "re");
    if (!file)
        return errno == ENOENT ? 0 : fail_errno("cannot read %s", path);
    char *text = NULL;
    size_t len = 0;
    FILE *rest = open_memstream(&text, &len);
    bool found = rest && copy_others(file, rest, is_the_scripts);
    bool whole = rest && !ferror(rest) && feof(file);
    int error = (rest && fclose(rest)) || !whole ? fail_errno("cannot edit %s", path) : 0;
    fclose(file);
    if (!error && found)
        error = file_replace(AT("%s", path), text, len);
    free(text);
    *removed = found && !error;
    if (*removed)
        log_info("removed the lines of doRoCE.sh from %s", path);
    return error;
}

static bool runs_the_script(const char *line, bool follows)
{
    (void)follows;
    return strstr(line, "doRoCE.sh");
}

int doroce_remove_boot_hook(void)
{
    int error = 0;
    bool removed;
    for (size_t i = 0; !error && i < COUNT_OF(hooks); i++)
        error = remove_lines(hooks[i], runs_the_script, &removed);
    return error;
}

int doroce_remove_copy(void)
{
    if (file_exists(AT(COPY)))
        log_info("removing " COPY);
    return file_remove(AT(COPY));
}

static bool assigns_after_comment(const char *line, bool follows)
{
    return follows && (strstr(line, "NCCL_IB_TC=") || strstr(line, "NCCL_IB_GID_INDEX="));
}

int doroce_remove_nccl_lines(bool *removed)
{
    return remove_lines(NCCL_CONF, assigns_after_comment, removed);
}
