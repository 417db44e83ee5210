/* What the two ends of a session ask for and settle on. Pure: no I/O and no state. */
#ifndef VERVE_RPC_TERMS_H
#define VERVE_RPC_TERMS_H

#include "config/settings.h"
#include "link/link.h"

#define PROTOCOL_VERSION 1

enum terms_flag {
    TERMS_PREFERS_RC = 1,
    TERMS_RC_FULL = 2, /* it is at rc_max_sessions */
};

/* The body of HELLO, CHOICE and ADDRESS. Little-endian; a later version may add to the end. */
struct terms {
    uint8_t type;       /* enum channel_message */
    uint8_t version;    /* HELLO: the highest that the client speaks; then the one in use */
    uint8_t transports; /* TRANSPORT_BITs. HELLO: those allowed; then the one chosen */
    uint8_t flags;
    uint8_t tos, service_level, hop_limit, unused;
    uint32_t mtu; /* cap in bytes; 0: none */
    uint32_t slots, window, max_message;
    uint64_t route;              /* the sender's */
    struct link_address address; /* the sender's; not in HELLO */
};

_Static_assert(sizeof(struct terms) == 96, "no padding");

/* What an end with these settings asks for, while it has `rc_sessions` on RC. */
struct terms terms_wanted(const struct session_settings *session, const struct settings *settings,
                          unsigned transports, uint32_t rc_sessions);

/* The server's answer to a HELLO, less its route and address; or why it refuses. */
int terms_settle(const struct terms *client, const struct terms *server,
                 const uint64_t allow_tos[4], struct terms *settled);

/* Whether an answer keeps within what was asked or offered. */
bool terms_within(const struct terms *answer, const struct terms *asked);

enum verve_transport terms_transport(const struct terms *settled);

#endif
