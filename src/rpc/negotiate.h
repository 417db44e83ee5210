/* What the two ends of a session ask for and agree on. */
#ifndef VERVE_RPC_NEGOTIATE_H
#define VERVE_RPC_NEGOTIATE_H

#include "config/settings.h"
#include "link/link.h"

enum parameter_flag {
    PARAMETER_PREFERS_RC = 1,
    PARAMETER_RC_FULL = 2,  /* it is at rc_max_sessions */
    PARAMETER_BULK_QPS = 4, /* agreed: large parts may go by queue pairs of their own */
};

struct parameters {
    uint8_t transports; /* TRANSPORT_BITs: those allowed, and then the one chosen */
    uint8_t flags;
    uint8_t tos, service_level, hop_limit;
    uint32_t mtu; /* cap in bytes; 0: none */
    uint32_t slots, window, max_message;
    uint64_t host; /* shm_host_hint; 0: unknown */
};

/* What an end with these settings asks for, while it has `rc_sessions` on RC. */
struct parameters parameters_wanted(const struct session_settings *session,
                                    const struct settings *settings, unsigned transports,
                                    uint32_t rc_sessions);

/* The server's answer to a client; or why it refuses. */
int parameters_negotiate(const struct parameters *client, const struct parameters *server,
                         const uint64_t allow_tos[4], struct parameters *agreed);

/* Whether an answer keeps within what was asked or offered. */
bool parameters_within(const struct parameters *answer, const struct parameters *asked);

enum verve_transport parameters_transport(const struct parameters *agreed);

#endif
