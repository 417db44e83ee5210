/*
 * kv-server ADDRESS [BACKUP...]: a key-value store in memory. With backups it is the primary, and
 * passes each write on to them before it answers.
 */
#include "kv.h"

#include <stdio.h>
#include <stdlib.h>
#include <verve.h>

#define BACKUPS_MAX 2

/* One entry on its way to the backups. */
struct write {
    verve_request *request; /* NULL while a backup is catching up */
    struct entry entry;
    int pending, copies;
    struct verve_call calls[BACKUPS_MAX];
};

static struct entry store[KEYS];
static verve_session *backups[BACKUPS_MAX];
static int backup_count;

static void finish(struct write *write)
{
    if (write->request && write->copies)
        verve_reply(write->request, NULL, 0);
    else if (write->request)
        verve_fail_with(write->request, NO_BACKUP, "the primary has the write, but no backup does");
    free(write);
}

static void on_replicated(struct verve_call *call)
{
    struct write *write = call->arg;
    write->copies += call->status == 0;
    if (--write->pending == 0)
        finish(write);
}

/* A backup that is down is passed over at once, and gets the entry when it is back. */
static void replicate(const struct entry *entry, verve_session **to, int count,
                      verve_request *request)
{
    struct write *write = calloc(1, sizeof(*write));
    if (!write) {
        if (request)
            verve_fail(request, NO_MEMORY);
        return;
    }
    write->request = request;
    write->entry = *entry;
    for (int i = 0; i < count; i++) {
        write->calls[i] = (struct verve_call){.method = REPLICATE,
                                              .flags = VERVE_CALL_FAIL_FAST,
                                              .request = &write->entry,
                                              .request_len = sizeof(write->entry),
                                              .done = on_replicated,
                                              .arg = write};
        write->pending += verve_submit(to[i], &write->calls[i]) == 0;
    }
    if (!write->pending)
        finish(write);
}

static void on_session(verve_session *session, enum verve_event event, int status, void *arg)
{
    const char *backup = verve_session_user(session);
    (void)status, (void)arg;
    if (!backup)
        return;
    if (event == VERVE_SESSION_DOWN) {
        fprintf(stderr, "backup %s is down: %s\n", backup, verve_errmsg());
        return;
    }
    fprintf(stderr, "backup %s is up\n", backup);
    for (int key = 0; key < KEYS; key++)
        if (store[key].version)
            replicate(&store[key], &session, 1, NULL);
}

/* Fails the request if it returns NULL. Every request starts with a key. */
static struct entry *look_up(verve_request *request, const uint64_t *key, size_t len, size_t wanted)
{
    if (len == wanted && *key < KEYS)
        return &store[*key];
    verve_fail_with(request, BAD_REQUEST, "the request has the wrong size, or no such key");
    return NULL;
}

static void on_get(verve_request *request, const void *data, size_t len, void *arg)
{
    const struct entry *stored = look_up(request, data, len, sizeof(stored->key));
    (void)arg;
    if (stored)
        verve_reply(request, stored, sizeof(*stored));
}

static void on_put(verve_request *request, const void *data, size_t len, void *arg)
{
    struct entry *stored = look_up(request, data, len, sizeof(*stored));
    (void)arg;
    if (!stored)
        return;
    uint64_t version = stored->version + 1;
    *stored = *(const struct entry *)data;
    stored->version = version;
    replicate(stored, backups, backup_count, request);
}

/* Calls are unordered, so the version decides. */
static void on_replicate(verve_request *request, const void *data, size_t len, void *arg)
{
    const struct entry *entry = data;
    struct entry *stored = look_up(request, data, len, sizeof(*stored));
    (void)arg;
    if (!stored)
        return;
    if (entry->version > stored->version)
        *stored = *entry;
    verve_reply(request, NULL, 0);
}

static void on_digest(verve_request *request, const void *data, size_t len, void *arg)
{
    uint64_t hash = 0;
    (void)data, (void)len, (void)arg;
    for (size_t i = 0; i < sizeof(store); i++)
        hash = hash * 131 + ((const unsigned char *)store)[i];
    verve_reply(request, &hash, sizeof(hash));
}

static int start(verve_endpoint *endpoint, char **addresses)
{
    for (int i = 0; i < backup_count; i++) {
        if (verve_connect(endpoint, addresses[i + 1], NULL, &backups[i]))
            return 1;
        verve_session_set_user(backups[i], addresses[i + 1]);
    }
    return verve_watch(endpoint, on_session, NULL) ||
           verve_handle(endpoint, GET, on_get, NULL, 0) ||
           verve_handle(endpoint, DIGEST, on_digest, NULL, 0) ||
           (backup_count ? verve_handle(endpoint, PUT, on_put, NULL, 0)
                         : verve_handle(endpoint, REPLICATE, on_replicate, NULL, 0)) ||
           verve_listen(endpoint, addresses[0]);
}

int main(int argc, char **argv)
{
    verve_endpoint *endpoint;
    backup_count = argc - 2;
    if (backup_count < 0 || backup_count > BACKUPS_MAX) {
        fputs("Usage: kv-server ADDRESS [BACKUP [BACKUP]]\n", stderr);
        return 2;
    }
    if (verve_open(&endpoint, NULL) || start(endpoint, argv + 1)) {
        fprintf(stderr, "%s\n", verve_errmsg());
        return 1;
    }
    for (;;)
        verve_wait(endpoint, VERVE_FOREVER);
}
