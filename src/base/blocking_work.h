/* A step that may block: `run` happens on another thread, then `done` inside the loop. */
#ifndef VERVE_BASE_BLOCKING_WORK_H
#define VERVE_BASE_BLOCKING_WORK_H

#include "base/task_queue.h"
#include "base/thread_pool.h"

struct blocking_work {
    void (*run)(struct blocking_work *work);
    void (*done)(struct blocking_work *work);
    struct job job; /* these three belong to whoever runs it */
    struct task task;
    void *runner;
};

#endif
