#include "verbs/mlx5/self_test.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "verbs/mlx5/direct.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

/* Enough to wrap every ring of a link this small. */
#define RING    64
#define PACKETS 600

#define BURST_MAX 32
#define SIZE_STEP 37  /* bytes; prime, so that sizes end anywhere in a block */
#define SIZE_SPAN 320 /* bytes; beyond what is inlined */
#define PATIENCE  (2 * SECOND)
#define WAIT_MS   50

struct trial {
    struct nic *nic;
    link_opener *open;
    struct page_policy pages;
    struct link *link;
    struct path *paths[2];
    uint32_t sent, received;
    int error;
    char reason[512];
};

static size_t size_of(const struct trial *trial, uint32_t number)
{
    size_t mtu = trial->paths[0]->mtu;
    return number % BURST_MAX ? MIN(1 + number * SIZE_STEP % SIZE_SPAN, mtu) : mtu;
}

static uint8_t byte_of(uint32_t number, size_t at)
{
    return (uint8_t)(number + at + at / 251);
}

static void on_failure(void *arg, int error)
{
    struct trial *trial = arg;
    if (!trial->error && error) {
        trial->error = error;
        snprintf(trial->reason, sizeof(trial->reason), "%s", verve_errmsg());
    }
}

static void on_packet(void *arg, const void *data, size_t len, bool marked)
{
    (void)marked;
    struct trial *trial = arg;
    uint32_t number = trial->received++;
    bool intact = len == size_of(trial, number);
    for (size_t i = 0; intact && i < len; i++)
        intact = ((const uint8_t *)data)[i] == byte_of(number, i);
    if (!intact)
        on_failure(trial, fail(-EIO, "packet %u arrived damaged or out of turn", number));
}

static int connect_paths(struct trial *trial)
{
    const struct link_ops *ops = trial->link->ops;
    const struct path_options options = {.hop_limit = 64, .peer_timeout = PATIENCE};
    struct link_address addresses[2];
    int error = 0;
    for (int i = 0; i < 2 && !error; i++)
        error = ops->path_open(trial->link, &options, &trial->paths[i], &addresses[i]);
    for (int i = 0; i < 2 && !error; i++) {
        trial->paths[i]->owner = trial;
        error = ops->path_connect(trial->link, trial->paths[i], &addresses[!i]);
    }
    return error;
}

static bool can_send(const struct trial *trial)
{
    return trial->link->packet && !trial->paths[0]->full;
}

static void send_burst(struct trial *trial, uint32_t count)
{
    struct link *link = trial->link;
    for (; count && can_send(trial); count--) {
        size_t len = size_of(trial, trial->sent);
        for (size_t i = 0; i < len; i++)
            ((uint8_t *)link->packet)[i] = byte_of(trial->sent, i);
        link->ops->send(link, trial->paths[0], len);
        trial->sent++;
    }
    link->ops->flush(link);
}

/* It polls only when woken, which tests arming too. */
static void await_burst(struct trial *trial)
{
    struct link *link = trial->link;
    int64_t deadline = clock_from_kernel() + PATIENCE;
    while (!trial->error && (trial->received < trial->sent || !can_send(trial))) {
        bool late = clock_from_kernel() > deadline;
        if (poll(&(struct pollfd){.fd = link->fd, .events = POLLIN}, 1, WAIT_MS) > 0) {
            link->ops->arm(link);
            while (link->ops->poll(link) && !trial->error)
                ;
        }
        if (late && (trial->received < trial->sent || !can_send(trial)))
            on_failure(trial, fail(-ETIMEDOUT, "packet %u did not arrive", trial->received));
    }
}

/* On a thread of its own, since paths are never opened on an endpoint's. */
static void *run(void *arg)
{
    static const struct link_upcalls upcalls = {.packet = on_packet, .path_failed = on_failure};
    struct trial *trial = arg;
    const struct link_options options = {.upcalls = &upcalls,
                                         .arg = trial,
                                         .pages = trial->pages,
                                         .receive_ring = RING,
                                         .paths = COUNT_OF(trial->paths),
                                         .peer_timeout = PATIENCE};
    on_failure(trial, trial->open(&trial->link, trial->nic, &options));
    if (trial->error)
        return NULL;
    struct link *link = trial->link;
    on_failure(trial, connect_paths(trial));
    link->ops->arm(link);
    for (uint32_t round = 0; !trial->error && trial->sent < PACKETS; round++) {
        send_burst(trial, round % 2 ? BURST_MAX : 1);
        await_burst(trial);
    }
    for (size_t i = 0; i < COUNT_OF(trial->paths) && trial->paths[i]; i++)
        link->ops->path_close(link, trial->paths[i]);
    link->ops->close(link);
    return NULL;
}

static int self_test(struct nic *nic, struct page_policy pages, link_opener *open)
{
    struct trial trial = {.nic = nic, .open = open, .pages = pages};
    pthread_t thread;
    int error = thread_start(&thread, "verve-self-test", run, &trial);
    if (error)
        return error;
    pthread_join(thread, NULL);
    if (trial.error == -EIO || trial.error == -ETIMEDOUT)
        return fail(-EIO, "the direct path failed its loopback test on %s: %s", nic->device->name,
                    trial.reason);
    return trial.error ? fail(trial.error, "%s", trial.reason) : 0;
}

int direct_link_open(struct link **link, struct nic *nic, const struct link_options *options,
                     enum verve_transport transport, link_opener *direct, link_opener *verbs)
{
    struct device *device = nic->device;
    unsigned bit = 1U << transport;
    if (verbs && (device->direct_failed & bit))
        return verbs(link, nic, options);
    int error = direct_check(device);
    if (!error && !(device->direct_passed & bit))
        error = self_test(nic, options->pages, direct);
    atomic_fetch_or(error ? &device->direct_failed : &device->direct_passed, bit);
    if (!error)
        error = direct(link, nic, options);
    if (!error || !verbs)
        return error;
    if (device->quirks->has_direct_path)
        log_info("%s; %s uses plain verbs", verve_errmsg(),
                 transport == VERVE_TRANSPORT_UD ? "UD" : "RC");
    return verbs(link, nic, options);
}
