#include "shm/ring.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Only the mapping that its owner already has can change it. */
#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)

static int map(struct mapping *mapping, int fd, size_t ring_size, int protection)
{
    size_t size = region_size(ring_size);
    void *region = mmap(NULL, size, protection, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (region == MAP_FAILED)
        return fail_errno("cannot map a ring of %zu KiB", ring_size / KIB);
    madvise(region, size, MADV_DONTFORK);
    *mapping = (struct mapping){region, ring_size};
    return 0;
}

int mapping_create(struct mapping *mapping, size_t ring_size)
{
    int fd = memfd_create("verve", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fail_errno("cannot create shared memory");
    int error = fallocate(fd, 0, 0, (off_t)region_size(ring_size))
                    ? fail_errno("cannot allocate a ring of %zu KiB", ring_size / KIB)
                    : map(mapping, fd, ring_size, PROT_READ | PROT_WRITE);
    if (!error && fcntl(fd, F_ADD_SEALS, SEALS))
        error = fail_errno("cannot seal shared memory, which needs Linux 5.1");
    if (error)
        close(fd);
    return error ? error : fd;
}

/* Reading any other kind of file, or one that can shrink, could end in SIGBUS. Pages beyond its
 * end would be ours to free, however long that took. The seals come first, since asking for them
 * never reaches a file system that could stall. */
static bool is_safe(int fd, size_t *ring_size)
{
    struct statfs system;
    struct stat file;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || fstatfs(fd, &system) ||
        system.f_type != TMPFS_MAGIC || fstat(fd, &file))
        return false;
    *ring_size = (size_t)file.st_size - region_size(0);
    return *ring_size >= RING_SIZE_MIN && *ring_size <= RING_SIZE_MAX &&
           !(*ring_size & (*ring_size - 1)) && file.st_blocks * 512 >= file.st_size &&
           file.st_blocks * 512 <= (off_t)(2 * RING_SIZE_MAX) + file.st_blksize;
}

int mapping_adopt(struct mapping *mapping, int fd)
{
    size_t ring_size;
    if (!is_safe(fd, &ring_size))
        return fail(-EPROTO, "the peer's ring is not sealed, allocated memory of a ring's size");
    return map(mapping, fd, ring_size, PROT_READ);
}

void mapping_destroy(struct mapping *mapping)
{
    if (mapping->region)
        munmap(mapping->region, region_size(mapping->ring_size));
    mapping->region = NULL;
}
