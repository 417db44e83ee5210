/* Threads for work that may block. They start on demand and sleep when idle. */
#ifndef VERVE_BASE_CREW_H
#define VERVE_BASE_CREW_H

#include "base/list.h"

struct job {
    struct list link;
    void (*run)(struct job *job); /* on one of the crew's threads; may free `job` */
};

struct crew;

/* `name` must outlive the crew. */
struct crew *crew_new(const char *name, unsigned max_threads);

/* Any thread. Jobs start in order. Fails only if the crew has no thread and cannot start one. */
int crew_submit(struct crew *crew, struct job *job);

/* Finishes every submitted job first. Harmless on NULL. */
void crew_destroy(struct crew *crew);

#endif
