/* A configuration as typed values. keys.c declares the key, default and range behind each. */
#ifndef VERVE_CONFIG_SETTINGS_H
#define VERVE_CONFIG_SETTINGS_H

#include "config/nic_request.h"
#include "memory/pages.h"
#include "verve.h"

#define ENDPOINT_NAME_SIZE 64
#define IDENTITY_SIZE      256
#define IDENTITY_LIST_SIZE 1024
#define ALLOW_MAX          32

#define TRANSPORT_BIT(transport) (1u << (transport))
#define TRANSPORTS_SHM           TRANSPORT_BIT(VERVE_TRANSPORT_SHM)
#define TRANSPORTS_AUTO          0u
#define TRANSPORTS_VERBS         (TRANSPORT_BIT(VERVE_TRANSPORT_RC) | TRANSPORT_BIT(VERVE_TRANSPORT_UD))
#define TRANSPORTS_ON_NIC        (TRANSPORTS_VERBS | TRANSPORT_BIT(VERVE_TRANSPORT_DC))

/* Beside a verbs transport's own bit: only its direct path will do, or only plain verbs. */
#define TRANSPORTS_ONLY_DIRECT(bits) ((bits) << 8)
#define TRANSPORTS_ONLY_VERBS(bits)  ((bits) << 16)
#define TRANSPORTS_OF_ANY_KIND(set)  ((set)&0xffu)

#define TRANSPORTS_TEXT_SIZE 40

/* The keys that verve_connect's overrides may set. Times are in ns, sizes in bytes. */
struct session_settings {
    unsigned transports; /* TRANSPORT_BITs with their kinds, or TRANSPORTS_AUTO */
    uint32_t tos, service_level, hop_limit;
    uint32_t mtu; /* 0: the link's */
    uint32_t slots;
    uint32_t window; /* packets */
    uint32_t max_queued;
    uint64_t max_message;
    int64_t call_timeout; /* VERVE_FOREVER: none */
    bool congestion_control;
    char peer_endpoint[ENDPOINT_NAME_SIZE]; /* empty: the least loaded */
    char peer_identity[IDENTITY_SIZE];      /* empty: the host of the address */
};

enum roce_mode {
    ROCE_SEMI_LOSSLESS,
    ROCE_LOSSLESS,
    ROCE_LOSSY,
};

/* For a setting of the host that is left alone unless the configuration speaks. */
enum host_switch {
    HOST_UNCHANGED,
    HOST_ON,
    HOST_OFF,
};

/* Read by verve-roce only. */
struct host_settings {
    enum roce_mode roce_mode;
    uint32_t link_mtu; /* 0: unchanged */
    bool force_tclass;
    enum host_switch selective_repeat, rttcc, ecn;
    uint32_t cnp_dscp, cnp_priority;
    uint32_t roce_version;      /* rdma_cm's default, 1 or 2; 0: unchanged */
    uint64_t reserve_hugepages; /* bytes on the NIC's node; 0: unchanged */
    bool nccl;                  /* write NCCL's class and GID index */
};

enum encrypt {
    ENCRYPT_AUTO,
    ENCRYPT_YES,
    ENCRYPT_NO,
};

/* An empty text is not set. */
struct credential_settings {
    char key_file[256], accept_key_file[256];
    char cert_file[256], cert_key_file[256], ca_file[256];
    char allow_identities[IDENTITY_LIST_SIZE];
    enum encrypt encrypt;
};

static inline bool has_credential(const struct credential_settings *settings)
{
    return *settings->key_file || *settings->cert_file;
}

static inline bool seals_calls(const struct credential_settings *settings)
{
    return has_credential(settings) && settings->encrypt != ENCRYPT_NO;
}

struct settings {
    struct nic_request nic;
    struct rail_list rails;
    struct page_policy pages; /* numa_node -1: the NIC's */
    struct session_settings session;
    struct host_settings host;

    char endpoint_name[ENDPOINT_NAME_SIZE];
    uint32_t expected_peers, rc_max_sessions;
    uint32_t receive_ring; /* packets; 0: automatic */
    uint32_t udp_port;
    char shm_dir[256];
    uint32_t workers;
    int64_t peer_timeout;
    int64_t spin; /* how long verve_wait polls before it sleeps */

    uint32_t max_sessions, max_handshakes;
    int64_t max_queue_delay; /* VERVE_FOREVER: none */
    bool reuse_port;
    uint64_t max_reassembly;
    uint64_t pinned_pool; /* the most that the library pins by itself for large messages */

    struct credential_settings credential;
    struct ip_prefix allow[ALLOW_MAX];
    uint32_t allow_count;  /* 0: every address */
    uint64_t allow_tos[4]; /* a bit for each TOS byte; all set by default */
};

/* Valid until `config` is changed or freed. */
const struct settings *config_settings(const verve_config *config);

/* Lays the keys that were set in `overrides` over `session`. -EINVAL, naming the key, if one that
 * is not per-session was set. */
int config_override_session(const verve_config *overrides, struct session_settings *session);

/* Calls `visit` with the name of each [profile] of the file that verve_config_load(path) reads,
 * and stops at the first non-zero result, which it returns. */
int config_each_profile(const char *path, int (*visit)(const char *name, void *arg), void *arg);

/* An entry of `rails`, with the keys that apply to every rail. */
struct nic_request rail_request(const struct settings *settings, uint32_t index);

/* An entry as it is written. */
struct text;
void rail_format(const struct nic_request *rail, struct text *out);

/* The TRANSPORT_BITs that `transports` stands for on this machine. */
unsigned transports_allowed(unsigned transports, const struct nic_request *nic, bool rdma_present);

/* Which of `allowed` an endpoint would choose alone, while it has `rc_sessions` on RC. */
enum verve_transport transport_preferred(unsigned allowed, const struct settings *settings,
                                         uint32_t rc_sessions);

/* "rc_x, ud". Returns `text`. */
const char *transports_format(unsigned allowed, char text[TRANSPORTS_TEXT_SIZE]);

#endif
