#include "control/keyring.h"

#include "base/error.h"
#include "base/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define CHECK_GAP SECOND

struct keyring {
    struct io_watcher watcher;
    struct job job;
    struct credentials *current;
    int64_t replaced_at;
    struct files_version version; /* last read, with success or not; the job's */
    bool retries;                 /* that failure may pass with no change to the files; the job's */
    bool started;
    bool checking; /* the job is queued or running, and frees the keyring if it is closed */
    bool closed;
};

static void destroy(struct keyring *keyring)
{
    credentials_release(keyring->current);
    free(keyring);
}

/* NULL if the files are as they were, or unusable. */
static struct credentials *load_if_changed(struct keyring *keyring)
{
    const struct credential_settings *settings = &keyring->current->settings;
    struct files_version version = credentials_version(settings);
    bool changed = memcmp(&version, &keyring->version, sizeof(version)) != 0;
    if (!changed && !keyring->retries)
        return NULL;
    struct credentials *loaded;
    int error = credentials_load(&loaded, settings, &keyring->version);
    keyring->retries = error && error != -EINVAL && error != -ENOENT;
    if (!error)
        log_info("loaded the changed credentials of %s",
                 *settings->key_file ? settings->key_file : settings->cert_file);
    else if (changed)
        log_warning("the earlier credentials stay in use: %s", verve_errmsg());
    return loaded;
}

/* On a lookup thread, since a file system can block. */
static void check(struct job *job)
{
    struct keyring *keyring = container_of(job, struct keyring, job);
    struct credentials *loaded = load_if_changed(keyring);
    control_lock();
    if (loaded) {
        credentials_release(keyring->current);
        keyring->current = loaded;
        keyring->replaced_at = clock_from_kernel();
    }
    keyring->checking = false;
    if (keyring->closed)
        destroy(keyring);
    control_thread_lookup_done();
    control_unlock();
}

/* Checks fall on multiples of the gap, so that those of many endpoints share one wake-up. */
static void run(struct io_watcher *watcher, uint32_t events)
{
    (void)events;
    struct keyring *keyring = container_of(watcher, struct keyring, watcher);
    if (keyring->started && !keyring->checking)
        keyring->checking = !control_thread_start_lookup(watcher->thread, &keyring->job);
    keyring->started = true;
    watcher_set_deadline(watcher, (clock_from_kernel() / CHECK_GAP + 1) * CHECK_GAP);
}

int keyring_open(struct keyring **keyring, struct control_thread *thread,
                 const struct credential_settings *settings)
{
    *keyring = NULL;
    int error = credential_settings_check(settings);
    if (error || !has_credential(settings))
        return error;
    struct keyring *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail(-ENOMEM, "out of memory for an endpoint's credentials");
    error = credentials_load(&opened->current, settings, &opened->version);
    if (error) {
        free(opened);
        return error;
    }
    opened->job.run = check;
    control_lock();
    watcher_add(&opened->watcher, thread, run);
    watcher_wake(&opened->watcher);
    control_unlock();
    *keyring = opened;
    return 0;
}

struct credentials *keyring_current(const struct keyring *keyring)
{
    return keyring ? keyring->current : NULL;
}

bool keyring_changed_since(const struct keyring *keyring, int64_t time)
{
    return keyring && keyring->replaced_at >= time;
}

void keyring_close(struct keyring *keyring)
{
    if (!keyring)
        return;
    watcher_remove(&keyring->watcher);
    keyring->closed = true;
    if (!keyring->checking)
        destroy(keyring);
}
