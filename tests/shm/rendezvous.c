/* What a peer may hand over, and who may come. */
#include "shm/rendezvous.h"

#include "shm/ring.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define ALL_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)

TestSuite(rendezvous, .timeout = 60);

static int adopt(size_t size, bool allocated, int seals)
{
    struct mapping mapping = {0};
    int fd = memfd_create("test", MFD_ALLOW_SEALING);
    cr_assert(!(allocated ? fallocate(fd, 0, 0, (off_t)size) : ftruncate(fd, (off_t)size)) &&
              !fcntl(fd, F_ADD_SEALS, seals));
    int error = mapping_adopt(&mapping, fd);
    mapping_destroy(&mapping);
    close(fd);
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

Test(ring, pages_far_beyond_its_end__are_refused)
{
    int fd = memfd_create("test", MFD_ALLOW_SEALING);
    cr_assert(!fallocate(fd, 0, 0, (off_t)region_size(RING_SIZE_MIN)) &&
              !fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 3 * RING_SIZE_MAX) &&
              !fcntl(fd, F_ADD_SEALS, ALL_SEALS));
    cr_assert_eq(mapping_adopt(&(struct mapping){0}, fd), -EPROTO);
}

static void call(const struct invitation *invitation)
{
    cr_assert_eq(rendezvous_send(rendezvous_call(invitation, ""), invitation, STDERR_FILENO), 0);
}

Test(rendezvous, only_the_token__gets_in)
{
    struct rendezvous rendezvous = {.listeners = {-1, -1}};
    struct closer *closer = closer_new();
    struct close_batch *batch = close_batch_new(closer, RENDEZVOUS_FDS);
    int ring;
    cr_assert_eq(rendezvous_open(&rendezvous, ""), 0);
    struct invitation guess = rendezvous.invitation;
    guess.token[15] ^= 1;
    call(&guess);
    cr_assert_eq(rendezvous_answer(&rendezvous, &ring, batch), -EPROTO);

    call(&guess);
    call(&rendezvous.invitation);
    cr_assert(rendezvous_answer(&rendezvous, &ring, batch) >= 0 && ring >= 0);
    rendezvous_close(&rendezvous, "", batch);
    close_batch_submit(batch);
    closer_destroy(closer);
    while (rendezvous_call(&rendezvous.invitation, "") != -EHOSTUNREACH)
        usleep(1000);
}

Test(rendezvous, another_user__can_come_through_the_folder_with_a_ring)
{
    char folder[] = "/tmp/verve-shm-XXXXXX";
    struct rendezvous rendezvous = {.listeners = {-1, -1}};
    struct mapping ours;
    struct mapping theirs;
    if (seteuid(65534) || seteuid(0))
        cr_skip_test("needs root, to be two users");
    umask(077);
    cr_assert(mkdtemp(folder) && !chmod(folder, 0755) && !rendezvous_open(&rendezvous, folder));
    struct invitation invitation = rendezvous.invitation;
    invitation.names[0] ^= 1; /* as if from another network namespace */
    cr_assert(!seteuid(65534) && !rendezvous_send(rendezvous_call(&invitation, folder), &invitation,
                                                  mapping_create(&theirs, RING_SIZE_MIN)));
    cr_assert(!seteuid(0));
    int ring;
    struct closer *closer = closer_new();
    struct close_batch *batch = close_batch_new(closer, RENDEZVOUS_FDS);
    cr_assert(rendezvous_answer(&rendezvous, &ring, batch) >= 0 && !mapping_adopt(&ours, ring));
    theirs.region->consumed = 7;
    cr_assert_eq(ours.region->consumed, 7);
    rendezvous_close(&rendezvous, folder, batch);
    close_batch_submit(batch);
    closer_destroy(closer);
    cr_assert_eq(rmdir(folder), 0);
}

Test(rendezvous, sweep__spares_a_live_socket_and_does_not_connect_to_it)
{
    char folder[] = "/tmp/verve-shm-XXXXXX";
    char name[64];
    struct rendezvous rendezvous = {.listeners = {-1, -1}};
    cr_assert(mkdtemp(folder) && !rendezvous_open(&rendezvous, folder));
    snprintf(name, sizeof(name), "%s/verve-%016" PRIx64, folder, rendezvous.invitation.names[1]);
    cr_assert(!utimes(name, (struct timeval[2]){0}) && !rendezvous_sweep(folder));
    cr_assert(!access(name, F_OK) && accept(rendezvous.listeners[1], NULL, NULL) < 0);
    close(rendezvous.listeners[1]);
    cr_assert(!rendezvous_sweep(folder) && !rmdir(folder));
}
