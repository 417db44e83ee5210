/*
 * kv-load SECONDS PRIMARY [BACKUP...]: writes keys and reads them back until the time is up or
 * SIGTERM comes, and then checks that the backups match the primary.
 */
#include "kv.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <verve.h>

#define WRITERS 8

static verve_session *primary;
static atomic_long writers, writes, errors;
static atomic_bool stopping;

static void stop(int signal)
{
    (void)signal;
    stopping = 1;
}

static void note_error(const char *why)
{
    if (!errors++)
        fprintf(stderr, "%s\n", why);
}

/* Each writer has keys of its own, so it knows what a read must return. */
static void *write_and_read(void *arg)
{
    struct entry entry = {.key = (uint64_t)writers++};
    struct verve_call put = {.method = PUT, .request = &entry, .request_len = sizeof(entry)};
    struct verve_call get = {.method = GET, .request = &entry, .request_len = sizeof(entry.key)};
    for (; !stopping; entry.key = (entry.key + WRITERS) % KEYS) {
        snprintf(entry.value, VALUE_SIZE, "write %ld", ++writes);
        if (verve_invoke(primary, &put) || verve_invoke(primary, &get))
            note_error(verve_errmsg());
        else if (get.reply_len != sizeof(entry) ||
                 memcmp(((const struct entry *)get.reply)->value, entry.value, VALUE_SIZE) != 0)
            note_error("a read did not return the last write");
    }
    return arg;
}

static uint64_t digest(verve_session *session)
{
    uint64_t hash = 0;
    struct verve_call call = {.method = DIGEST, .response = &hash, .response_size = sizeof(hash)};
    if (verve_invoke(session, &call))
        note_error(verve_errmsg());
    return hash;
}

/* A backup that has just come back may need a moment. */
static void check_backup(verve_endpoint *endpoint, const char *address)
{
    verve_session *backup;
    if (verve_connect(endpoint, address, NULL, &backup)) {
        note_error(verve_errmsg());
        return;
    }
    for (int tries = 0; !errors && digest(backup) != digest(primary); tries++) {
        if (tries == 100)
            note_error("a backup differs from the primary");
        usleep(100000);
    }
}

int main(int argc, char **argv)
{
    pthread_t threads[WRITERS];
    verve_endpoint *endpoint;
    long seconds = argc < 3 ? 0 : strtol(argv[1], NULL, 10);
    if (seconds < 1) {
        fputs("Usage: kv-load SECONDS PRIMARY [BACKUP...]\n", stderr);
        return 2;
    }
    signal(SIGALRM, stop);
    signal(SIGTERM, stop);
    if (verve_open(&endpoint, NULL) || verve_connect(endpoint, argv[2], NULL, &primary) ||
        verve_start(endpoint)) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    alarm((unsigned)seconds);
    int started = 0;
    while (started < WRITERS && !pthread_create(&threads[started], NULL, write_and_read, NULL))
        started++;
    while (started)
        pthread_join(threads[--started], NULL);
    for (int i = 3; i < argc; i++)
        check_backup(endpoint, argv[i]);
    printf("%ld writes, %ld errors\n", writes, errors);
    verve_close(endpoint);
    return errors != 0;
}
