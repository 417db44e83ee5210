/* What a peer may hand over, and who may come. */
#include "shm/rendezvous.h"

#include "shm/ring.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define ALL_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)

static int adopt(size_t size, bool allocated, int seals)
{
    struct mapping mapping = {0};
    int fd = memfd_create("test", MFD_ALLOW_SEALING);
    cr_assert(!(allocated ? fallocate(fd, 0, 0, (off_t)size) : ftruncate(fd, (off_t)size)) &&
              !fcntl(fd, F_ADD_SEALS, seals));
    int error = mapping_adopt(&mapping, fd);
    mapping_destroy(&mapping);
    return error;
}

Test(ring, memory_that_could_fault_or_has_a_wrong_size__is_refused)
{
    size_t size = region_size(RING_SIZE_MIN);
    cr_assert_eq(adopt(size, true, ALL_SEALS), 0);
    cr_assert_eq(adopt(size, true, ALL_SEALS & ~F_SEAL_SHRINK), -EPROTO);
    cr_assert_eq(adopt(size, true, ALL_SEALS & ~F_SEAL_FUTURE_WRITE), -EPROTO);
    cr_assert_eq(adopt(size, false, ALL_SEALS), -EPROTO);
    cr_assert_eq(adopt(size + 64, true, ALL_SEALS), -EPROTO);
    cr_assert_eq(adopt(64, true, ALL_SEALS), -EPROTO);
    cr_assert_eq(mapping_adopt(&(struct mapping){0}, open("/dev/null", O_RDONLY)), -EPROTO);
}

Test(rendezvous, only_the_token__gets_in)
{
    struct rendezvous rendezvous = {.listeners = {-1, -1}};
    int ring;
    cr_assert_eq(rendezvous_open(&rendezvous, ""), 0);
    struct invitation guess = rendezvous.invitation;
    guess.token[15] ^= 1;
    cr_assert_geq(rendezvous_call(&guess, "", STDERR_FILENO), 0);
    cr_assert_eq(rendezvous_answer(&rendezvous, &ring), -EPROTO);

    cr_assert_geq(rendezvous_call(&guess, "", STDERR_FILENO), 0);
    cr_assert_geq(rendezvous_call(&rendezvous.invitation, "", STDERR_FILENO), 0);
    cr_assert(rendezvous_answer(&rendezvous, &ring) >= 0 && ring >= 0);
    rendezvous_close(&rendezvous, "");
    cr_assert_eq(rendezvous_call(&rendezvous.invitation, "", STDERR_FILENO), -EHOSTUNREACH);
}
