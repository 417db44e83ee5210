/*
 * Packets of live sessions, rewritten on their way. The first two bytes pick a schedule of calls.
 * Each further group of bytes is an edit: packets to let pass, an offset, a count and that many
 * bytes. An offset of 255 cuts the packet short instead.
 */
#include "sim/schedule.h"

#define PACKETS_PER_STEP 64
#define SLOWEST_TRIP     (20 * MILLISECOND)

struct edits {
    const uint8_t *at, *end;
    unsigned passed;
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

/* Ends that an edit has set at odds repeat one exchange until the call times out, which on a fast
 * network takes as long as hundreds of other inputs. So a long run slows down. */
static void slow_down(struct sim_network *network)
{
    network->round_trip = MIN(2 * network->round_trip, SLOWEST_TRIP);
}

static bool meddle(struct sim_packet *packet, void *arg)
{
    struct edits *edits = arg;
    while (edits->end - edits->at >= 3 && edits->at[0] % 32 == edits->passed) {
        size_t offset = edits->at[1];
        size_t count = MIN(edits->at[2] % 9u, (size_t)(edits->end - edits->at - 3));
        if (offset == UINT8_MAX)
            packet->len = MIN(packet->len, edits->at[2]);
        else if (offset % 96 + count <= packet->len)
            memcpy(packet->data + offset % 96, edits->at + 3, count);
        edits->at += 3 + count;
        edits->passed = 0;
    }
    if (++edits->passed % PACKETS_PER_STEP == 0)
        slow_down(&packet->from->sim->network);
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    if (len >= 2)
        schedule_run(data[0] | (unsigned)data[1] << 8, &(struct schedule_tally){0}, meddle,
                     &(struct edits){data + 2, data + len, 0});
    return 0;
}
