/* The buffer that a Spectrum switch port needs so that a pause takes effect before it overflows. */
#ifndef VERVE_HOST_HEADROOM_H
#define VERVE_HOST_HEADROOM_H

#include <stdbool.h>
#include <stdint.h>

#define CABLE_LENGTH_MAX 100000 /* metres */

struct switch_link {
    const char *asic;    /* spc1 to spc4 */
    const char *gearbox; /* none, abir, amos or inphi */
    uint32_t gbps;
    uint32_t mtu, peer_mtu; /* bytes; peer_mtu 0: the same */
    double cable_length;    /* metres */
    bool macsec;
};

/* In bytes. */
struct headroom {
    uint32_t size, xon, xoff;
    uint32_t cell;
    uint32_t buffer; /* what to give the port buffer under Linux, in whole cells */
};

int headroom_compute(const struct switch_link *link, struct headroom *headroom);

#endif
