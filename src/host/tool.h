/* Other programs, started with an argument vector and never through a shell. */
#ifndef VERVE_HOST_TOOL_H
#define VERVE_HOST_TOOL_H

#include <stdbool.h>

struct tool_output {
    char text[16384]; /* standard output and error together, cut to fit */
};

/* Looks in the absolute directories of $PATH, then in the usual ones. */
bool tool_present(const char *name);

/* -ENOPKG if argv[0] is not present, -ETIMEDOUT if it hangs, and -EIO, with its own complaint in
 * the sentence, if it fails. */
int tool_run(const char *const argv[], struct tool_output *output);

#endif
