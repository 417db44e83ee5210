#include "host/headroom.h"

#include "base/error.h"

#include <errno.h>
#include <strings.h>

#define METRES_PER_NS   0.198
#define MACSEC_NS       120
#define PAUSE_QUANTUM   64    /* bytes */
#define SMALLEST_PACKET 64    /* bytes */
#define PIPELINE_BYTES  19456 /* twice that from 400G */

static const struct asic {
    const char *name;
    uint32_t cell; /* bytes */
    uint32_t tile_ns;
} asics[] = {{"spc1", 96, 0}, {"spc2", 144, 0}, {"spc3", 144, 0}, {"spc4", 192, 120}};

static const struct gearbox {
    const char *name;
    uint32_t ns;
} gearboxes[] = {{"none", 0}, {"abir", 120}, {"amos", 155}, {"inphi", 400}};

/* How many pause quanta IEEE 802.3 lets a peer go on sending for. That for 800G is not
 * from the standard: it keeps the 1.16 us of 200G and 400G. */
static const struct rate {
    uint32_t gbps, response;
} rates[] = {{10, 67},   {25, 80},   {40, 118},  {50, 147},
             {100, 394}, {200, 453}, {400, 905}, {800, 1810}};

static void compute(const struct switch_link *link, const struct asic *asic, uint32_t gearbox_ns,
                    uint32_t response, struct headroom *headroom)
{
    double delay_ns = 2 * link->cable_length / METRES_PER_NS + 2 * gearbox_ns +
                      (link->macsec ? 2 * MACSEC_NS : 0) + asic->tile_ns;
    double in_flight = delay_ns * link->gbps / 8 + link->mtu + PAUSE_QUANTUM * response;

    /* The worst packets are either the smallest, or one byte longer than a cell. */
    double cell = asic->cell;
    double waste = MAX(2 * cell / (cell + 1), cell / SMALLEST_PACKET);

    bool fastest = link->gbps >= 400;
    uint32_t peer_mtu = link->peer_mtu ? link->peer_mtu : link->mtu;
    headroom->cell = asic->cell;
    headroom->xon = fastest ? 2 * PIPELINE_BYTES : PIPELINE_BYTES;
    headroom->xoff = headroom->xon + (fastest ? link->mtu : 0);
    headroom->size = (uint32_t)(headroom->xoff + peer_mtu + waste * in_flight);

    /* mlxsw takes no threshold: it pauses at two MTUs, which may be later than `xoff`. */
    uint32_t driver_xoff = 2 * ROUND_UP(link->mtu, asic->cell);
    uint32_t late = MAX(driver_xoff, headroom->xoff) - headroom->xoff;
    headroom->buffer = ROUND_UP(headroom->size + late, asic->cell);
}

int headroom_compute(const struct switch_link *link, struct headroom *headroom)
{
    size_t asic = 0;
    size_t gearbox = 0;
    size_t rate = 0;
    while (asic < COUNT_OF(asics) && strcasecmp(asics[asic].name, link->asic) != 0)
        asic++;
    while (gearbox < COUNT_OF(gearboxes) && strcasecmp(gearboxes[gearbox].name, link->gearbox) != 0)
        gearbox++;
    while (rate < COUNT_OF(rates) && rates[rate].gbps != link->gbps)
        rate++;

    if (asic == COUNT_OF(asics))
        return fail(-EINVAL, "the ASIC must be spc1, spc2, spc3 or spc4, not '%s'", link->asic);
    if (gearbox == COUNT_OF(gearboxes))
        return fail(-EINVAL, "the gearbox must be none, abir, amos or inphi, not '%s'",
                    link->gearbox);
    if (rate == COUNT_OF(rates))
        return fail(-EINVAL,
                    "the line rate must be 10G, 25G, 40G, 50G, 100G, 200G, 400G or 800G, not %uG",
                    link->gbps);
    if (!(link->cable_length >= 0 && link->cable_length <= CABLE_LENGTH_MAX))
        return fail(-EINVAL, "the cable length must be 0 to %d metres", CABLE_LENGTH_MAX);
    compute(link, &asics[asic], gearboxes[gearbox].ns, rates[rate].response, headroom);
    return 0;
}
