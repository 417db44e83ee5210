/* A program on a host, run by that host's agent. */
#ifndef VERVE_ACCEPT_JOB_H
#define VERVE_ACCEPT_JOB_H

#include "login.h"

/* Starts as zero. Each word reaches the program as it is, whatever it holds. */
struct command {
    json_t *words;
    const char *input; /* or NULL */
    const char *ready; /* or NULL; the job is ready once it has printed this on standard error */
    bool deferred;     /* it starts at job_release, or else when the login ends */
};

__attribute__((format(printf, 2, 3))) void command_add(struct command *command, const char *format,
                                                       ...);

/* Starts a Verve program's command: the NIC, --json and the user's configuration flags. */
void command_for_verve(struct command *command, const char *program, const struct nic *nic,
                       const struct options *options);
void command_free(struct command *command);

struct job {
    struct job *next; /* of its host's running jobs */
    struct host *host;
    int id;
    const char *program;
    bool running, ready;
    bool stopped; /* it was told to end */

    /* Once it has ended */
    int status; /* its exit status, or 128 plus a signal */
    char *output, *errors;
    bool lost; /* with its login, and `errors` says how */
};

void jobs_init(const struct cluster *cluster);

/* A job that could not start has ended with a status, and an error that says why. */
struct job *job_start(struct host *host, const struct command *command);
void job_release(struct job *job);

/* Asks it to end, and does not wait. Takes NULL. */
void job_stop(struct job *job);

/* Both wait until all have ended, and stop any that are left after `seconds`. The first does not
 * wait that long after Ctrl-C. Entries may be NULL. */
void jobs_finish(struct job **jobs, int count, double seconds);
void jobs_finish_cleanup(struct job **jobs, int count, double seconds);

/* The caller frees these. */
json_t *job_json(const struct job *job); /* its output, or NULL */
char *job_error(const struct job *job);  /* "PROGRAM on HOST: cause", on one line */

/* Takes NULL. The job must have ended. */
void job_free(struct job *job);

#endif
