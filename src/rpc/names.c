#include "rpc/endpoint.h"

const char *verve_version(void)
{
    return VERVE_VERSION;
}

const char *verve_transport_name(enum verve_transport transport)
{
    static const char *const names[TRANSPORT_COUNT] = {"none", "rc", "ud", "udp", "shm", "dc"};
    return names[(unsigned)transport < TRANSPORT_COUNT ? transport : VERVE_TRANSPORT_NONE];
}
