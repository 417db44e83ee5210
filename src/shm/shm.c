/* Opens and closes the link and its paths. */
#include "shm/shm.h"

#include "base/error.h"
#include "shm/doorbell.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

/* The first paths get rings that keep two cores copying; the rest get the least, so that thousands
 * fit. */
#define LARGE_PATHS 32
#define LARGE_RING  (256 * KIB)

/* Packets; only for the windows, which a reliable link does not use. */
#define NOMINAL_RING 2048

_Static_assert(sizeof(struct invitation) <= sizeof(struct link_address), "fits");

uint64_t shm_host_hint(void)
{
    static _Atomic uint64_t hint;
    char boot_id[16] = "";
    int fd = hint ? -1 : open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return hint;
    if (read(fd, boot_id, 13) == 13) { /* "1a2b3c4d-5e6f" */
        memmove(boot_id + 8, boot_id + 9, 5);
        hint = strtoull(boot_id, NULL, 16);
    }
    close(fd);
    return hint;
}

/* On any thread, unless the path has started. */
static void free_path(struct shm_link *shm, struct shm_path *path)
{
    rendezvous_close(&path->rendezvous, shm->folder, path->at_start);
    close_batch_add(path->at_close, path->socket);
    close_batch_submit(path->at_start);
    close_batch_submit(path->at_close);
    mapping_destroy(&path->in);
    mapping_destroy(&path->out);
    shm->paths--;
    shm->large_paths -= path->is_large;
    free(path);
}

static void shm_path_close(struct link *link, struct path *opened)
{
    struct shm_link *shm = shm_link_of(link);
    struct shm_path *path = shm_path_of(opened);
    shm_flush(link);
    shm_stop_polling(shm, path);
    if (path->socket >= 0)
        epoll_ctl(link->fd, EPOLL_CTL_DEL, path->socket, NULL);
    free_path(shm, path);
}

/* Each path has a socket, and the program needs descriptors too. */
static int check_descriptors(const struct shm_link *shm)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit))
        return 0;
    if (shm->paths >= limit.rlim_cur / 4)
        return fail(-ENOSPC, "%u sessions use shared memory, which is a quarter of ulimit -n",
                    (unsigned)shm->paths);
    if (closer_backlog(shm->closer) >= limit.rlim_cur / 4)
        return fail(-ENOSPC, "a quarter of ulimit -n waits to be closed: local peers have passed "
                             "descriptors whose close blocks");
    return 0;
}

static int shm_path_open(struct link *link, const struct path_options *options,
                         struct path **opened, struct link_address *local)
{
    struct shm_link *shm = shm_link_of(link);
    int error = check_descriptors(shm);
    if (error)
        return error;
    struct shm_path *path = malloc(sizeof(*path));
    if (!path)
        return fail(-ENOMEM, "out of memory for a path");
    *path = (struct shm_path){
        .path.mtu = options->mtu ? MIN(options->mtu, LINK_MTU_MAX) : LINK_MTU_MAX,
        .connection_id = options->connection_id,
        .socket = -1,
        .rendezvous.listeners = {-1, -1},
        .at_start = close_batch_new(shm->closer, RENDEZVOUS_FDS + DOORBELL_CHECK_FDS),
        .at_close = close_batch_new(shm->closer, 1),
    };
    list_init(&path->turn);
    shm->paths++;
    error = path->at_start && path->at_close ? doorbell_check(path->at_start) : -ENOMEM;
    if (!error && options->is_server)
        error = rendezvous_open(&path->rendezvous, shm->folder);
    if (error) {
        free_path(shm, path);
        return error;
    }
    *local = (struct link_address){0};
    memcpy(local, &path->rendezvous.invitation, sizeof(path->rendezvous.invitation));
    *opened = &path->path;
    return 0;
}

static int send_ring(struct shm_link *shm, struct shm_path *path)
{
    path->is_large = shm->large_paths++ < LARGE_PATHS;
    shm->large_paths -= !path->is_large;
    int ring = mapping_create(&path->out, path->is_large ? LARGE_RING : RING_SIZE_MIN);
    if (ring < 0)
        return ring;
    int error = rendezvous_send(path->socket, &path->rendezvous.invitation, ring);
    close(ring);
    return error;
}

static int call_server(struct shm_link *shm, struct shm_path *path)
{
    path->socket = rendezvous_call(&path->rendezvous.invitation, shm->folder);
    return path->socket < 0 ? path->socket : send_ring(shm, path);
}

static int answer_client(struct shm_link *shm, struct shm_path *path)
{
    int ring = -1;
    path->socket = rendezvous_answer(&path->rendezvous, &ring, path->at_start);
    rendezvous_close(&path->rendezvous, shm->folder, path->at_start);
    int error = path->socket < 0 ? path->socket : mapping_adopt(&path->in, ring);
    return error ? error : send_ring(shm, path);
}

static int shm_path_connect(struct link *link, struct path *opened,
                            const struct link_address *remote)
{
    struct shm_path *path = shm_path_of(opened);
    if (path->rendezvous.listeners[0] >= 0)
        return answer_client(shm_link_of(link), path);
    memcpy(&path->rendezvous.invitation, remote, sizeof(path->rendezvous.invitation));
    return call_server(shm_link_of(link), path);
}

static int shm_path_start(struct link *link, struct path *opened)
{
    struct shm_path *path = shm_path_of(opened);
    if (!path->in.region) {
        int ring = rendezvous_receive(path->socket, &path->rendezvous.invitation, path->at_start);
        int error = ring < 0 ? ring : mapping_adopt(&path->in, ring);
        if (error)
            return error;
    }
    close_batch_submit(path->at_start);
    path->at_start = NULL;
    int error = doorbell_watch(link->fd, path->socket, path);
    if (error)
        return error;
    path->next = record_at(&path->in, 0);
    shm_start_polling(shm_link_of(link), path);
    return 0;
}

static int shm_poll(struct link *link)
{
    struct shm_link *shm = shm_link_of(link);
    return shm_poll_rings(shm, shm->check_at == NEVER ? 0 : clock_now(), shm->upcalls.packet);
}

/* Any memory will do, since the CPU copies it. */
static bool shm_find_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    (void)link, (void)base, (void)len;
    *key = 0;
    return true;
}

static void shm_close(struct link *link)
{
    close(link->fd);
    closer_destroy(shm_link_of(link)->closer);
    free(shm_link_of(link));
}

static const struct link_ops shm_ops = {
    .poll = shm_poll,
    .send = shm_send,
    .send_from = shm_send_from,
    .flush = shm_flush,
    .arm = shm_arm,
    .find_key = shm_find_key,
    .path_open = shm_path_open,
    .path_connect = shm_path_connect,
    .path_start = shm_path_start,
    .path_close = shm_path_close,
    .close = shm_close,
};

int shm_link_open(struct link **link, const struct link_options *options)
{
    int error = options->shm_dir[0] ? rendezvous_sweep(options->shm_dir) : 0;
    if (error)
        return error;
    struct shm_link *shm = aligned_alloc(_Alignof(struct shm_link), sizeof(*shm));
    if (!shm)
        return fail(-ENOMEM, "out of memory for the shared-memory link");
    *shm = (struct shm_link){
        .link = {.ops = &shm_ops,
                 .packet = shm->building,
                 .transport = VERVE_TRANSPORT_SHM,
                 .reliable = true,
                 .local = true,
                 .fd = epoll_create1(EPOLL_CLOEXEC),
                 .receive_ring = NOMINAL_RING,
                 .page_size = (size_t)sysconf(_SC_PAGESIZE)},
        .check_at = NEVER,
        .arg = options->arg,
        .upcalls = *options->upcalls,
        .folder = options->shm_dir,
    };
    if (shm->link.fd < 0) {
        free(shm);
        return fail_errno("cannot open the shared-memory link (see ulimit -n)");
    }
    shm->closer = closer_new();
    if (!shm->closer) {
        close(shm->link.fd);
        free(shm);
        return -ENOMEM;
    }
    list_init(&shm->polled);
    shm_host_hint();
    *link = &shm->link;
    return 0;
}
