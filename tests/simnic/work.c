/*
 * Requests and the memory they own. A send is copied when it is posted and compared when its slot
 * is freed, which finds any change that the latest possible DMA read could see. A receive buffer
 * holds poison from its posting until its completion is polled.
 */
#include "simnic/internal.h"

#include <inttypes.h>

#define POISON 0xdb

/* Where messages landed lately. Receives may overlap, and then one spoils the other's poison. */
static struct sim_sge placements[4096];
static uint64_t placement_count;

static uint8_t *address_of(const struct ibv_sge *sge)
{
    return (uint8_t *)(uintptr_t)sge->addr; // NOLINT(performance-no-int-to-ptr)
}

struct sim_work *sim_work_new(uint64_t id, const struct ibv_sge *sges, int count, struct ibv_pd *pd,
                              struct sim_receive_queue *queue)
{
    struct sim_work *work = sim_alloc(sizeof(*work) + (size_t)count * sizeof(struct sim_sge));
    list_init(&work->in_queue);
    list_init(&work->in_cq);
    work->wc.wr_id = id;
    for (int i = 0; i < count; i++) {
        struct sim_mr *mr = sim_check_sge(&sges[i], pd, queue != NULL);
        if (!mr) {
            sim_work_free(work);
            return NULL;
        }
        mr->users++;
        work->sges[work->sge_count++] =
            (struct sim_sge){mr->bytes + (sges[i].addr - mr->iova), sges[i].length, mr};
        work->len += sges[i].length;
    }
    if (queue) {
        work->queue = queue;
        queue->taken++;
        work->placements_before = placement_count;
        for (int i = 0; i < count && !sim.faults.lenient; i++)
            memset(work->sges[i].base, POISON, work->sges[i].len);
    }
    return work;
}

/* The CPU copies what is inline, and so faults on device memory. */
struct sim_payload *sim_payload_gather(const struct sim_work *send, const struct ibv_send_wr *wr)
{
    const struct ibv_sge *sges = wr->sg_list;
    struct sim_payload *payload = malloc(sizeof(*payload) + send->len);
    if (!payload)
        sim_misuse("out of memory");
    payload->users = 1;
    payload->len = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        if (sges[i].length)
            memcpy(payload->bytes + payload->len,
                   send->sge_count ? send->sges[i].base : address_of(&sges[i]), sges[i].length);
        payload->len += sges[i].length;
    }
    return payload;
}

void sim_payload_release(struct sim_payload *payload)
{
    if (payload && --payload->users == 0)
        free(payload);
}

static bool is_poison(const struct sim_sge *sge)
{
    return sge->base[0] == POISON && memcmp(sge->base, sge->base + 1, sge->len - 1) == 0;
}

static bool was_placed_over(const struct sim_work *receive, const struct sim_sge *sge)
{
    uint64_t since = MIN(placement_count - receive->placements_before, COUNT_OF(placements));
    for (uint64_t age = 1; age <= since; age++) {
        const struct sim_sge *placed = &placements[(placement_count - age) % COUNT_OF(placements)];
        if (placed->base < sge->base + sge->len && sge->base < placed->base + placed->len)
            return true;
    }
    return false;
}

void sim_work_check_untouched(const struct sim_work *work)
{
    size_t offset = 0;
    for (const struct sim_sge *sge = work->sges; sge < work->sges + work->sge_count; sge++) {
        if (work->queue && !sim.faults.lenient && !is_poison(sge) && !was_placed_over(work, sge))
            sim_violate(SIMNIC_RULE_RECEIVE_BUFFER,
                        "the %zu bytes at %p were written while posted as receive %#" PRIx64,
                        sge->len, (void *)sge->base, work->wc.wr_id);
        if (!work->queue && memcmp(sge->base, work->payload->bytes + offset, sge->len) != 0)
            sim_violate(SIMNIC_RULE_SEND_BUFFER,
                        "the %zu bytes at %p changed before a completion covered send %#" PRIx64,
                        sge->len, (void *)sge->base, work->wc.wr_id);
        offset += sge->len;
    }
}

static void scatter(const struct sim_work *receive, size_t offset, const uint8_t *bytes, size_t len)
{
    for (const struct sim_sge *sge = receive->sges; len; sge++) {
        size_t skipped = MIN(offset, sge->len);
        size_t part = MIN(len, sge->len - skipped);
        memcpy(sge->base + skipped, bytes, part);
        if (part)
            placements[placement_count++ % COUNT_OF(placements)] =
                (struct sim_sge){.base = sge->base + skipped, .len = part};
        offset -= skipped;
        bytes += part;
        len -= part;
    }
}

void sim_work_place(struct sim_work *receive)
{
    if (!receive->payload)
        return;
    size_t header = receive->wc.byte_len - receive->payload->len;
    scatter(receive, 0, receive->grh, header);
    scatter(receive, header, receive->payload->bytes, receive->payload->len);
}

void sim_work_release(struct sim_work *work)
{
    for (int i = 0; i < work->sge_count; i++) {
        struct sim_mr *mr = work->sges[i].mr;
        if (--mr->users == 0 && !mr->verbs.pd)
            free(mr);
    }
    if (work->ah && --work->ah->users == 0 && !work->ah->verbs.pd)
        free(work->ah);
    if (work->queue)
        work->queue->taken--;
    else if (work->qp)
        work->qp->send_count--;
    sim_payload_release(work->payload);
    list_remove(&work->in_queue);
    work->sge_count = 0;
    work->ah = NULL;
    work->queue = NULL;
    work->qp = NULL;
    work->payload = NULL;
}

void sim_work_free(struct sim_work *work)
{
    sim_work_release(work);
    list_unlink(&work->in_cq);
    free(work);
}
