#include "console.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "verve.h"

#define BAR   "####################"
#define ERASE "\r\033[K"

static const char *program = "verve-bench";
static bool on_terminal;
static bool progress_shown; /* under the lock of stderr */

static void log_line(enum verve_log_level level, const char *message, void *arg)
{
    (void)level;
    (void)arg;
    say("%s", message);
}

void console_open(const char *name, bool with_library_notices)
{
    const char *terminal = getenv("TERM");

    program = name;
    on_terminal = isatty(STDERR_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    verve_set_logger(with_library_notices ? VERVE_LOG_INFO : VERVE_LOG_WARNING, log_line, NULL);
}

void say(const char *format, ...)
{
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    /* Erases regardless: the progress line may be that of the process at the other end. */
    fprintf(stderr, "%s%s: %s\n", on_terminal ? ERASE : "", program, text);
}

void progress_show(const char *label, double fraction, const char *detail)
{
    const int width = (int)strlen(BAR);
    struct winsize window = {0};
    char line[160];

    if (!on_terminal)
        return;
    fraction = fmin(fraction, 1);
    snprintf(line, sizeof(line), "%s [%-*.*s] %3.0f%%  %s", label, width, (int)(fraction * width),
             BAR, 100 * fraction, detail);
    /* A line that wraps could not be erased. */
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    flockfile(stderr);
    fprintf(stderr, ERASE "%.*s", window.ws_col ? window.ws_col - 1 : 79, line);
    progress_shown = true;
    funlockfile(stderr);
}

void progress_clear(void)
{
    flockfile(stderr);
    if (progress_shown)
        fputs(ERASE, stderr);
    progress_shown = false;
    funlockfile(stderr);
}
