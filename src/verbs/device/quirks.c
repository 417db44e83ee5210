#include "verbs/device/quirks.h"

#include "base/compiler.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define VENDOR_MELLANOX  0x02c9
#define VENDOR_BROADCOM  0x14e4
#define VENDOR_INTEL     0x8086
#define VENDOR_SOFT_ROCE 0xffffff

static const struct {
    uint32_t vendor_id;
    struct quirks quirks;
} vendors[] = {
    {VENDOR_MELLANOX,
     {.ud_survives_reset = true,
      .ud_follows_mtu = true,
      .announces_removal = true,
      .resizes_cq = true,
      .has_direct_path = true,
      .old_provider_has_slow_srq = true}},
    {VENDOR_BROADCOM, {.doorbell_per_receive = true, .old_provider_locks_polls = true}},
    {VENDOR_INTEL,
     {.announces_removal = true,
      .resizes_cq = true,
      .one_ud_source_port = true,
      .priority_from_tos = true}},
    {VENDOR_SOFT_ROCE, {.ud_survives_reset = true, .ud_follows_mtu = true, .resizes_cq = true}},
};

const struct quirks *quirks_of(uint32_t vendor_id)
{
    static const struct quirks unknown;
    for (size_t i = 0; i < COUNT_OF(vendors); i++)
        if (vendors[i].vendor_id == vendor_id)
            return &vendors[i].quirks;
    return &unknown;
}

/* No function tells it, but the file is named libibverbs.so.1.ABI.RELEASE.PATCH. The text of an
 * event's name lies in that file. */
int rdma_core_release(void)
{
    static const char stem[] = "/libibverbs.so.1.";
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(ibv_event_type_str(IBV_EVENT_CQ_ERR), &library) ||
        !realpath(library.dli_fname, path))
        return 0;
    const char *name = strstr(path, stem);
    const char *dot = name ? strchr(name + strlen(stem), '.') : NULL;
    return dot ? (int)strtol(dot + 1, NULL, 10) : 0;
}

bool rdma_core_is_old(void)
{
    int release = rdma_core_release();
    return release > 0 && release < RDMA_CORE_RECOMMENDED;
}

/* Linux's rt_tos2priority: only the "low delay" and "throughput" bits count. */
unsigned priority_from_tos(uint8_t tos)
{
    static const uint8_t priorities[] = {0, 2, 6, 4};
    return priorities[tos >> 3 & 3];
}
