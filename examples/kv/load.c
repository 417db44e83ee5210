/*
 * kv-load SECONDS PRIMARY [BACKUP...]: writes keys and reads them back until the time is up or
 * SIGTERM comes, and then checks that the backups match the primary.
 */
#include "kv.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <verve.h>

#define WRITERS 16

/* Each has keys of its own, so it knows what a read must return. */
struct writer {
    struct verve_call call;
    struct entry entry;
};

static verve_session *primary;
static long writes, errors;
static int writers_left = WRITERS;
static volatile sig_atomic_t stopping;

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

static void take_step(struct writer *writer, enum method method)
{
    if (method == PUT) {
        writer->entry.key = (writer->entry.key + WRITERS) % KEYS;
        snprintf(writer->entry.value, VALUE_SIZE, "write %ld", ++writes);
    }
    writer->call.method = method;
    writer->call.request_len = method == PUT ? sizeof(writer->entry) : sizeof(writer->entry.key);
    if (verve_submit(primary, &writer->call)) {
        note_error(verve_errmsg());
        writers_left--;
    }
}

static void on_done(struct verve_call *call)
{
    struct writer *writer = call->arg;
    const struct entry *read = call->reply;
    if (call->status)
        note_error(verve_errmsg());
    else if (call->method == GET && (call->reply_len != sizeof(*read) ||
                                     memcmp(read->value, writer->entry.value, VALUE_SIZE) != 0))
        note_error("a read did not return the last write");
    if (stopping)
        writers_left--;
    else
        take_step(writer, call->method == PUT && !call->status ? GET : PUT);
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
    static struct writer writers[WRITERS];
    verve_endpoint *endpoint;
    long seconds = argc < 3 ? 0 : strtol(argv[1], NULL, 10);
    if (seconds < 1) {
        fputs("Usage: kv-load SECONDS PRIMARY [BACKUP...]\n", stderr);
        return 2;
    }
    signal(SIGALRM, stop);
    signal(SIGTERM, stop);
    if (verve_open(&endpoint, NULL) || verve_connect(endpoint, argv[2], NULL, &primary)) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    alarm((unsigned)seconds);
    for (int i = 0; i < WRITERS; i++) {
        writers[i].entry.key = (uint64_t)i;
        writers[i].call =
            (struct verve_call){.request = &writers[i].entry, .done = on_done, .arg = &writers[i]};
        take_step(&writers[i], PUT);
    }
    while (writers_left)
        verve_wait(endpoint, VERVE_FOREVER);
    for (int i = 3; i < argc; i++)
        check_backup(endpoint, argv[i]);
    printf("%ld writes, %ld errors\n", writes, errors);
    verve_close(endpoint);
    return errors != 0;
}
