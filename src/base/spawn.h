/* Starting another program, with an argument vector and never through a shell. */
#ifndef VERVE_BASE_SPAWN_H
#define VERVE_BASE_SPAWN_H

#include <stdbool.h>
#include <sys/types.h>

#define SPAWN_DEV_NULL (-1)

struct spawn {
    const char *program; /* NULL: argv[0]. A name without a slash is looked for in $PATH. */
    const char *const *argv;
    int input, output, errors; /* descriptors for its standard streams, or SPAWN_DEV_NULL */
    bool own_session;          /* so that Ctrl-C does not reach it, and -pid names all of it */
};

/* Returns the child's id, or a negative errno with no sentence set. The child's SIGPIPE has its
 * default action, whatever this process does with it. */
pid_t spawn_program(const struct spawn *spawn);

#endif
