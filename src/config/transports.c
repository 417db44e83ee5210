/* From the `transports` key to the transport of a session. */
#include "base/compiler.h"
#include "config/settings.h"

#include <stdio.h>

#define RC  TRANSPORT_BIT(VERVE_TRANSPORT_RC)
#define UD  TRANSPORT_BIT(VERVE_TRANSPORT_UD)
#define DC  TRANSPORT_BIT(VERVE_TRANSPORT_DC)
#define UDP TRANSPORT_BIT(VERVE_TRANSPORT_UDP)

unsigned transports_allowed(unsigned transports, const struct nic_request *nic, bool rdma_present)
{
    /* A NIC that is named but missing must end in an error, so verbs stay allowed. */
    bool without_rdma = !rdma_present && nic->by == NIC_BY_DEFAULT;
    if (transports == TRANSPORTS_AUTO)
        return without_rdma ? UDP : TRANSPORTS_VERBS;
    unsigned network = TRANSPORTS_OF_ANY_KIND(transports) & ~TRANSPORTS_SHM;
    if (without_rdma && transports & (UDP | TRANSPORTS_SHM))
        network &= UDP;
    return network ? network : TRANSPORTS_SHM;
}

enum verve_transport transport_preferred(unsigned allowed, const struct settings *settings,
                                         uint32_t rc_sessions)
{
    bool rc_suits = settings->expected_peers <= settings->rc_max_sessions &&
                    rc_sessions < settings->rc_max_sessions;
    if ((allowed & RC) && (rc_suits || !(allowed & (UD | DC))))
        return VERVE_TRANSPORT_RC;
    if (allowed & DC)
        return VERVE_TRANSPORT_DC;
    if (allowed & UD)
        return VERVE_TRANSPORT_UD;
    if (allowed & UDP)
        return VERVE_TRANSPORT_UDP;
    return allowed & TRANSPORTS_SHM ? VERVE_TRANSPORT_SHM : VERVE_TRANSPORT_NONE;
}

const char *transports_format(unsigned allowed, char text[TRANSPORTS_TEXT_SIZE])
{
    static const struct {
        unsigned bit;
        const char *name;
    } names[] = {{RC, "rc"}, {UD, "ud"}, {DC, "dc"}, {UDP, "udp"}, {TRANSPORTS_SHM, "shm"}};
    int len = 0;
    snprintf(text, TRANSPORTS_TEXT_SIZE, "none");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *kind = allowed & TRANSPORTS_ONLY_DIRECT(names[i].bit) ? "_x" : "";
        if (allowed & TRANSPORTS_ONLY_VERBS(names[i].bit))
            kind = "_v";
        if (allowed & names[i].bit)
            len += snprintf(text + len, (size_t)(TRANSPORTS_TEXT_SIZE - len), "%s%s%s",
                            len ? ", " : "", names[i].name, kind);
    }
    return text;
}

const char *verve_transport_name(enum verve_transport transport)
{
    static const char *const names[] = {"none", "rc", "ud", "udp", "shm", "dc"};
    return names[(unsigned)transport < COUNT_OF(names) ? transport : VERVE_TRANSPORT_NONE];
}
