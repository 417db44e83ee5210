#include "rpc/negotiate.h"

#include "base/error.h"
#include "shm/shm.h"

#include <errno.h>

#define RC  TRANSPORT_BIT(VERVE_TRANSPORT_RC)
#define UD  TRANSPORT_BIT(VERVE_TRANSPORT_UD)
#define DC  TRANSPORT_BIT(VERVE_TRANSPORT_DC)
#define UDP TRANSPORT_BIT(VERVE_TRANSPORT_UDP)

#define LEAST_WINDOW 2
#define ECN_CE       3

struct parameters parameters_wanted(const struct session_settings *session,
                                    const struct settings *settings, unsigned transports,
                                    uint32_t rc_sessions)
{
    bool prefers_rc = transport_preferred(transports, settings, rc_sessions) == VERVE_TRANSPORT_RC;
    return (struct parameters){
        .transports = (uint8_t)transports,
        .flags = (prefers_rc ? PARAMETER_PREFERS_RC : 0) |
                 (rc_sessions >= settings->rc_max_sessions ? PARAMETER_RC_FULL : 0),
        .tos = (uint8_t)session->tos,
        .service_level = (uint8_t)session->service_level,
        .hop_limit = (uint8_t)session->hop_limit,
        .host = transports & TRANSPORTS_SHM ? shm_host_hint() : 0,
        .mtu = session->mtu,
        .slots = session->slots,
        .window = session->window,
        .max_message = (uint32_t)session->max_message,
    };
}

/* Returns the TRANSPORT_BIT. Running out of RC never leads to UDP. */
static int choose_transport(const struct parameters *client, const struct parameters *server)
{
    unsigned common = client->transports & server->transports;
    unsigned either = client->flags | server->flags;
    bool both_prefer_rc = client->flags & server->flags & PARAMETER_PREFERS_RC;
    char lists[2][TRANSPORTS_TEXT_SIZE];
    bool may_be_local = !client->host || !server->host || client->host == server->host;
    if (common & TRANSPORTS_SHM && may_be_local)
        return TRANSPORTS_SHM;
    if (common & (UD | DC) && !(common & RC && both_prefer_rc && !(either & PARAMETER_RC_FULL)))
        return common & DC ? DC : UD;
    if (common & RC && either & PARAMETER_RC_FULL)
        return fail(-EUSERS,
                    "the %s has reached rc_max_sessions, and ud is not allowed at both ends; raise "
                    "the limit or allow ud",
                    client->flags & PARAMETER_RC_FULL ? "client" : "server");
    if (common & (RC | UDP))
        return common & RC ? RC : UDP;
    if (common & TRANSPORTS_SHM)
        return fail(-EPROTONOSUPPORT, "the two ends have only shm in common, and are on different "
                                      "hosts; see the transports setting");
    return fail(-EPROTONOSUPPORT,
                "no transport in common: the client allows [%s] and the server [%s]; see the "
                "transports setting",
                transports_format(client->transports, lists[0]),
                transports_format(server->transports, lists[1]));
}

static bool is_sane(const struct parameters *asked)
{
    return asked->slots && asked->window >= LEAST_WINDOW &&
           (!asked->mtu || asked->mtu >= LINK_MTU_MIN) && asked->service_level <= 15 &&
           asked->hop_limit && (asked->tos & ECN_CE) != ECN_CE;
}

/* UD borrows RC's. */
static bool has_bulk_qps(unsigned transport, unsigned allowed)
{
    return transport & (RC | DC) || (transport == UD && allowed & RC);
}

int parameters_negotiate(const struct parameters *client, const struct parameters *server,
                         const uint64_t allow_tos[4], struct parameters *agreed)
{
    if (!is_sane(client))
        return fail(-EPROTO, "the client asks for parameters that no version of Verve has");
    if (!(allow_tos[client->tos / 64] >> client->tos % 64 & 1))
        return fail(-EACCES, "tos %u is not in the server's allow_tos", client->tos);
    int transport = choose_transport(client, server);
    if (transport < 0)
        return transport;
    *agreed = (struct parameters){
        .transports = (uint8_t)transport,
        .flags = has_bulk_qps((unsigned)transport, client->transports & server->transports)
                     ? PARAMETER_BULK_QPS
                     : 0,
        .tos = client->tos,
        .service_level = client->service_level,
        .hop_limit = client->hop_limit,
        .mtu =
            client->mtu && server->mtu ? MIN(client->mtu, server->mtu) : client->mtu | server->mtu,
        .slots = MIN(client->slots, server->slots),
        .window = MIN(client->window, server->window),
        .max_message = MIN(client->max_message, server->max_message),
    };
    return 0;
}

bool parameters_within(const struct parameters *answer, const struct parameters *asked)
{
    return is_sane(answer) && __builtin_popcount(answer->transports) == 1 &&
           answer->transports & asked->transports && answer->tos == asked->tos &&
           answer->service_level == asked->service_level && answer->hop_limit == asked->hop_limit &&
           (!(answer->flags & ~asked->flags & PARAMETER_BULK_QPS) ||
            has_bulk_qps(answer->transports, asked->transports)) &&
           answer->slots <= asked->slots && answer->window <= asked->window &&
           answer->max_message <= asked->max_message &&
           (!asked->mtu || (answer->mtu && answer->mtu <= asked->mtu));
}

enum verve_transport parameters_transport(const struct parameters *agreed)
{
    return (enum verve_transport)__builtin_ctz(agreed->transports);
}
