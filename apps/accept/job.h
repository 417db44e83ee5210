/*
 * A program on a host. It lives only while this process holds its standard input open, so nothing
 * is left on any host however this process ends.
 */
#ifndef VERVE_ACCEPT_JOB_H
#define VERVE_ACCEPT_JOB_H

#include <sys/types.h>

#include "rack.h"

/* Starts as zero. Each word reaches the program as it is, whatever it holds. */
struct command {
    char **words;
    int count;
};

__attribute__((format(printf, 2, 3))) void command_add(struct command *command, const char *format,
                                                       ...);

/* Starts a Verve program's command: the NIC, --json and the user's configuration flags. */
void command_for_verve(struct command *command, const char *program, const struct nic *nic,
                       const struct options *options);
void command_free(struct command *command);

struct job {
    struct job *next;
    const struct host *host;
    char *program;
    pid_t pid;   /* 0 once it has ended */
    int status;  /* then its exit status, or 128 plus a signal */
    int control; /* its standard input */
    int output, errors;
    bool connected; /* ssh has logged in */
    bool stopped;   /* it ended because it was told to */
};

void jobs_init(const struct options *options);

/* A job that could not start has ended with a status, and an error that says why. */
struct job *job_start(const struct host *host, const struct command *command);

/* Sleeps briefly, then notes which jobs have connected and ended. */
void jobs_poll(void);

/* Waits until all have ended, and stops any that are left after `seconds` or Ctrl-C. */
void jobs_finish(struct job **jobs, int count, double seconds);

/* The caller frees these. */
char *job_output(const struct job *job);
json_t *job_json(const struct job *job); /* the last line of its output, or NULL */
char *job_error(const struct job *job);  /* "PROGRAM on HOST: cause", on one line */

bool job_has_said(const struct job *job, const char *text); /* on standard error */

/* Takes NULL. The job must have ended. */
void job_free(struct job *job);

double seconds_now(void);

#endif
