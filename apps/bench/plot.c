#include "plot.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/spawn.h"
#include "common/app.h"

static int run_gnuplot(FILE *script, FILE *picture)
{
    static const char *const argv[] = {"gnuplot", "--default-settings", NULL};
    int status;

    if (!script || !picture || fflush(script) || fseek(script, 0, SEEK_SET))
        return app_error(APP_FAILED, "cannot write a temporary file: %s", strerror(errno));
    pid_t pid = spawn_program(&(struct spawn){
        .argv = argv, .input = fileno(script), .output = fileno(picture), .errors = STDERR_FILENO});
    if (pid < 0)
        return app_error(APP_BAD_USAGE, "--plot cannot run gnuplot: %s; install gnuplot-nox",
                         strerror(-pid));
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        return app_error(APP_FAILED, "gnuplot could not draw the results");
    return APP_OK;
}

static bool writable(const char *path)
{
    char copy[PATH_MAX];
    struct stat file;

    if (stat(path, &file) == 0) {
        errno = EISDIR;
        return !S_ISDIR(file.st_mode) && access(path, W_OK) == 0;
    }
    if (errno != ENOENT || !*path)
        return false;
    snprintf(copy, sizeof(copy), "%s", path);
    return access(dirname(copy), W_OK | X_OK) == 0;
}

int plot_check(const char *path)
{
    if (!writable(path))
        return app_error(APP_BAD_USAGE, "--plot cannot write '%s': %s", path, strerror(errno));

    FILE *nothing = tmpfile();
    int status = run_gnuplot(nothing, nothing);
    if (nothing)
        fclose(nothing);
    return status;
}

static int save(FILE *picture, const char *path)
{
    char block[BUFSIZ];
    FILE *file = fseek(picture, 0, SEEK_SET) ? NULL : fopen(path, "we");
    bool saved = file;

    for (size_t len; saved && (len = fread(block, 1, sizeof(block), picture)) > 0;)
        saved = fwrite(block, 1, len, file) == len;
    if ((file && fclose(file)) || !saved || ferror(picture))
        return app_error(APP_FAILED, "cannot write '%s': %s", path, strerror(errno));
    return APP_OK;
}

int plot_draw(const char *path, enum mode mode, const json_t *results,
              const struct histogram *latency)
{
    FILE *script = tmpfile(), *picture = tmpfile();

    if (script)
        plot_write_script(script, mode, results, latency);
    int status = run_gnuplot(script, picture);
    if (status == APP_OK)
        status = save(picture, path);
    if (script)
        fclose(script);
    if (picture)
        fclose(picture);
    return status;
}
