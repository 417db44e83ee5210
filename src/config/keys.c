#include "config/keys.h"

#include "base/error.h"
#include "config/values.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define FIELD(member)   offsetof(struct settings, member), sizeof(((struct settings *)0)->member)
#define RANGE(from, to) .min = (from), .max = (to)
#define WORDS(...)                                                                                 \
    .words = (const struct word[])                                                                 \
    {                                                                                              \
        __VA_ARGS__,                                                                               \
        {                                                                                          \
            NULL, 0, false                                                                         \
        }                                                                                          \
    }

/* clang-format off */
#define WORD(name, value)    {name, value, false}
#define SYNONYM(name, value) {name, value, true}
#define SWITCH(on, off) \
    WORD("yes", on), WORD("no", off), SYNONYM("on", on), SYNONYM("off", off), \
    SYNONYM("true", on), SYNONYM("false", off), SYNONYM("1", on), SYNONYM("0", off)
#define YES_OR_NO   WORDS(SWITCH(true, false))
#define HOST_SWITCH WORDS(SWITCH(HOST_ON, HOST_OFF), WORD("unchanged", HOST_UNCHANGED))

#define SESSIONS_MAX (1 << 20)
#define HOUR         (3600 * SECOND)
#define TIB          (1LL << 40)

const struct config_key config_keys[] = {
    {"device", FIELD(nic.device), &type_device, "auto",
     "The RDMA device, and optionally its port. With no NIC named, the only active port is used.",
     .flags = KEY_SELECTOR, .heading = "NIC"},
    {"ib_port", FIELD(nic.port), &type_count, "auto",
     "The port of the device, counting from 1.",
     RANGE(1, 255), WORDS(WORD("auto", 0))},
    {"port_index", FIELD(nic.port_index), &type_count, "auto",
     "The port by its place among the active ports of all devices, counting from 0 in natural "
     "name order. It shifts when a link drops.",
     RANGE(0, 1023), WORDS(WORD("auto", -1)), .flags = KEY_SELECTOR},
    {"netdev", FIELD(nic.netdev), &type_netdev, "auto",
     "The port and GID of this network interface, which may be a VLAN or a macvlan.",
     .flags = KEY_SELECTOR},
    {"subnet", FIELD(nic.subnet), &type_subnet, "auto",
     "The port and GID of an address in this prefix.",
     .flags = KEY_SELECTOR},
    {"rails", FIELD(rails), &type_rails, "none",
     "Several NICs, in place of device, port_index and netdev. Each is a device with an optional "
     ":PORT, an interface, a port index or a subnet, and may end in @GID_INDEX. all is every active "
     "port with an address that can talk to the first. ib_port, subnet, gid_index and pkey apply to "
     "each rail that has none of its own.",
     .flags = KEY_SELECTOR},
    {"gid_index", FIELD(nic.gid_index), &type_count, "auto",
     "The entry of the port's GID table to send from.",
     RANGE(0, 255), WORDS(WORD("auto", -1))},
    {"pkey", FIELD(nic.pkey), &type_pkey, "auto",
     "The InfiniBand partition, by value. auto is the first with full membership.",
     RANGE(1, 0xffff), WORDS(WORD("auto", -1))},

    {"tos", FIELD(session.tos), &type_tos, "106",
     "The whole TOS byte of every packet, both ways: DSCP times 4, plus the ECN bits. CE is "
     "refused.",
     RANGE(0, 255), .flags = KEY_SESSION, .heading = "Traffic class"},
    {"dscp", FIELD(session.tos), &type_dscp, "26",
     "Sets tos to this DSCP with ECT(0). Both keys also take a name: CS0 to CS7, AF11 to AF43, or "
     "EF. In one section they must agree.",
     RANGE(0, 63), .flags = KEY_SESSION | KEY_VIEW},
    {"service_level", FIELD(session.service_level), &type_count, "0",
     "The InfiniBand service level. On RoCE, some NICs take its low 3 bits as the VLAN priority.",
     RANGE(0, 15), .flags = KEY_SESSION},
    {"hop_limit", FIELD(session.hop_limit), &type_count, "64",
     "The hop limit, or TTL, of every packet. On RoCE, the kernel puts the route's in its place "
     "for RC, and on some NICs for UD.",
     RANGE(1, 255), .flags = KEY_SESSION},

    {"transports", FIELD(session.transports), &type_transports, "auto",
     "The transports that a session may use. auto is shm for a peer on this host; else rc and ud, or "
     "udp on a machine with no RDMA device when no NIC is named.",
     .flags = KEY_SESSION, .heading = "Transport"},
    {"expected_peers", FIELD(expected_peers), &type_count, "1",
     "How many peers the endpoint will have. Above rc_max_sessions, it prefers UD from the start.",
     RANGE(1, INT32_MAX)},
    {"rc_max_sessions", FIELD(rc_max_sessions), &type_count, "128",
     "The most sessions on RC. Further ones use UD where that is allowed.",
     RANGE(0, SESSIONS_MAX)},
    {"mtu", FIELD(session.mtu), &type_size, "auto",
     "The largest packet in bytes, Verve's headers included. RC and UD round it down to a power "
     "of two.",
     RANGE(256, 4096), WORDS(WORD("auto", 0)), .flags = KEY_SESSION},
    {"window", FIELD(session.window), &type_count, "128",
     "The most packets that a session has in flight.",
     RANGE(4, 1024), .flags = KEY_SESSION},
    {"congestion_control", FIELD(session.congestion_control), &type_choice, "yes",
     "Whether UD and UDP sessions slow down on network delay and ECN marks.",
     YES_OR_NO, .flags = KEY_SESSION},
    {"receive_ring", FIELD(receive_ring), &type_count, "auto",
     "The packets that the receive ring holds. On a NIC, auto posts more as sessions and calls grow.",
     RANGE(16, 16384), WORDS(WORD("auto", 0))},
    {"udp_port", FIELD(udp_port), &type_count, "0",
     "The port of the UDP transport's data socket. 0 picks a free one.",
     RANGE(0, 65535)},
    {"shm_dir", FIELD(shm_dir), &type_text, "",
     "A folder that containers share, so that shm works between their network namespaces.",
     .flags = 0},

    {"slots", FIELD(session.slots), &type_count, "32",
     "The most calls that a session has in flight. Further ones queue.",
     RANGE(1, 1024), .flags = KEY_SESSION, .heading = "Calls"},
    {"max_queued", FIELD(session.max_queued), &type_count, "65536",
     "The most calls that a session queues. Past it, verve_submit fails.",
     RANGE(1, INT32_MAX), .flags = KEY_SESSION},
    {"max_message", FIELD(session.max_message), &type_size, "64MiB",
     "The largest request or reply, data plus body.",
     RANGE(1, GIB), .flags = KEY_SESSION},
    {"call_timeout", FIELD(session.call_timeout), &type_time, "30s",
     "The timeout of a call that sets none of its own.",
     RANGE(MICROSECOND, 24 * HOUR), WORDS(WORD("none", VERVE_FOREVER)), .flags = KEY_SESSION},
    {"peer_timeout", FIELD(peer_timeout), &type_time, "5s",
     "How long a peer may be silent before its sessions fail.",
     RANGE(50 * MILLISECOND, 24 * HOUR)},

    {"workers", FIELD(workers), &type_count, "4",
     "The threads that run slow handlers.",
     RANGE(1, 1024), .heading = "Threads"},
    {"spin", FIELD(spin), &type_time, "50us",
     "How long verve_wait polls before it sleeps.",
     RANGE(0, HOUR)},
    {"endpoint_name", FIELD(endpoint_name), &type_text, "",
     "The name by which a client picks this endpoint among those that share an address.",
     .flags = 0},
    {"peer_endpoint", FIELD(session.peer_endpoint), &type_text, "",
     "The endpoint_name to connect to. If empty, the least loaded endpoint.",
     .flags = KEY_SESSION},

    {"hugepages", FIELD(pages.mode), &type_choice, "auto",
     "Whether rings and slots are in hugepages. auto falls back to ordinary pages and says so.",
     WORDS(WORD("auto", HUGEPAGES_AUTO), WORD("require", HUGEPAGES_REQUIRE),
           WORD("off", HUGEPAGES_OFF), SYNONYM("no", HUGEPAGES_OFF)),
     .heading = "Memory"},
    {"hugepage_size", FIELD(pages.hugepage_size), &type_page_size, "auto",
     "The size of those pages. auto is the system's default, or that of hugepage_dir.",
     RANGE(64 * KIB, 16 * GIB), WORDS(WORD("auto", 0))},
    {"hugepage_dir", FIELD(pages.directory), &type_text, "",
     "A hugetlbfs mount to take hugepages from, as containers have. If empty, MAP_HUGETLB.",
     .flags = 0},
    {"numa_node", FIELD(pages.numa_node), &type_count, "auto",
     "The NUMA node of rings and slots. auto is the NIC's.",
     RANGE(0, 1023), WORDS(WORD("auto", -1))},
    {"pinned_pool", FIELD(pinned_pool), &type_size, "256MiB",
     "The most memory that the library pins by itself for large messages.",
     RANGE(0, TIB)},
    {"max_reassembly", FIELD(max_reassembly), &type_size, "1GiB",
     "The most memory held by large or kept requests; copies of large replies get as much again.",
     RANGE(4 * KIB, TIB)},

    {"max_sessions", FIELD(max_sessions), &type_count, "32768",
     "The most sessions of an endpoint. Further ones are refused.",
     RANGE(1, SESSIONS_MAX), .heading = "Admission"},
    {"max_queue_delay", FIELD(max_queue_delay), &type_time, "none",
     "The longest that a request waits for its handler. Without it, only deadlines decide.",
     RANGE(MICROSECOND, 24 * HOUR), WORDS(WORD("none", VERVE_FOREVER))},
    {"reuse_port", FIELD(reuse_port), &type_choice, "no",
     "Whether this user's other processes may listen at the same address, as a successor does.",
     YES_OR_NO},
    {"max_handshakes", FIELD(max_handshakes), &type_count, "256",
     "The most handshakes in progress at once.",
     RANGE(1, 65536)},
    {"allow", FIELD(allow), &type_allow, "all",
     "The addresses that may connect.",
     .flags = 0},
    {"allow_tos", FIELD(allow_tos), &type_allow_tos, "all",
     "The TOS bytes that a peer may ask for.",
     .flags = 0},

    {"key_file", FIELD(credential.key_file), &type_text, "",
     "A file with a secret that both ends must hold. With neither this nor certificates, peers "
     "are not authenticated and calls are in the clear. "
     "Changes to any of these files are picked up within two seconds.",
     .heading = "Credentials"},
    {"accept_key_file", FIELD(credential.accept_key_file), &type_text, "",
     "A second key that clients may use, while key_file is being changed. It need not exist.",
     .flags = 0},
    {"cert_file", FIELD(credential.cert_file), &type_text, "",
     "This end's PEM certificate and its chain, in place of key_file. Both ends need one.",
     .flags = 0},
    {"cert_key_file", FIELD(credential.cert_key_file), &type_text, "",
     "The certificate's private key, as PEM with no passphrase.",
     .flags = 0},
    {"ca_file", FIELD(credential.ca_file), &type_text, "",
     "The PEM certificates of the authorities that may vouch for a peer.",
     .flags = 0},
    {"encrypt", FIELD(credential.encrypt), &type_choice, "auto",
     "Whether calls are encrypted and authenticated. auto is yes with a key or certificates. no "
     "keeps only the handshake, for a network that has IPsec or MACsec. Both ends must agree.",
     WORDS(WORD("auto", ENCRYPT_AUTO), SWITCH(ENCRYPT_YES, ENCRYPT_NO))},
    {"allow_identities", FIELD(credential.allow_identities), &type_text, "",
     "Shell patterns, between commas, for the identities that may connect. An identity is the "
     "first URI in a certificate, or else its first DNS name. If empty, all that ca_file vouches "
     "for.",
     .flags = 0},
    {"peer_identity", FIELD(session.peer_identity), &type_text, "",
     "The URI, DNS name or IP address that the server's certificate must have. If empty, the host "
     "that the session connects to.",
     .flags = KEY_SESSION},

    {"roce_mode", FIELD(host.roce_mode), &type_choice, "semi-lossless",
     "lossless is PFC on the priority of tos; lossy is the NIC's lossy accelerations; "
     "semi-lossless is both.",
     WORDS(WORD("lossless", ROCE_LOSSLESS), WORD("lossy", ROCE_LOSSY),
           WORD("semi-lossless", ROCE_SEMI_LOSSLESS), SYNONYM("semi_lossless", ROCE_SEMI_LOSSLESS)),
     .heading = "Host set-up, read by verve-roce"},
    {"link_mtu", FIELD(host.link_mtu), &type_size, "unchanged",
     "The Ethernet MTU. Packets of 4096 bytes need 4200.",
     RANGE(576, 65535), WORDS(WORD("unchanged", 0))},
    {"force_tclass", FIELD(host.force_tclass), &type_choice, "no",
     "Whether to set the driver's global traffic class, which overrides each queue pair's own.",
     YES_OR_NO},
    {"selective_repeat", FIELD(host.selective_repeat), &type_choice, "unchanged",
     "The NIC's selective repeat for RC.",
     HOST_SWITCH},
    {"rttcc", FIELD(host.rttcc), &type_choice, "unchanged",
     "The NIC's ZTR-RTTCC congestion control.",
     HOST_SWITCH},
    {"ecn", FIELD(host.ecn), &type_choice, "yes",
     "Whether the NIC reports and reacts to ECN marks on the priority of tos.",
     HOST_SWITCH},
    {"cnp_dscp", FIELD(host.cnp_dscp), &type_count, "48",
     "The DSCP of congestion notification packets.",
     RANGE(0, 63)},
    {"cnp_priority", FIELD(host.cnp_priority), &type_count, "6",
     "The priority of congestion notification packets.",
     RANGE(0, 7)},
    {"roce_version", FIELD(host.roce_version), &type_count, "2",
     "The default RoCE version of rdma_cm, for other programs on the host.",
     RANGE(1, 2), WORDS(WORD("unchanged", 0), SYNONYM("1", 1), SYNONYM("2", 2), SYNONYM("v1", 1),
                        SYNONYM("v2", 2))},
    {"reserve_hugepages", FIELD(host.reserve_hugepages), &type_size, "unchanged",
     "The bytes of hugepages to reserve on the NIC's NUMA node.",
     RANGE(MIB, 64 * TIB), WORDS(WORD("unchanged", 0))},
    {"nccl", FIELD(host.nccl), &type_choice, "no",
     "Whether to write the TOS and GID index to NCCL's configuration.",
     YES_OR_NO},
};
/* clang-format on */

const size_t config_key_count = COUNT_OF(config_keys);

_Static_assert(COUNT_OF(config_keys) <= CONFIG_KEYS_MAX, "raise CONFIG_KEYS_MAX");

static bool is_named(const struct config_key *key, const char *typed)
{
    const char *name = key->name;
    while (*name && *name == (*typed == '-' ? '_' : tolower((unsigned char)*typed))) {
        name++;
        typed++;
    }
    return !*name && !*typed;
}

/* What perftest, NCCL, UCX and eRPC call a key is nearer to it than any spelling. */
static const char *nearest_key(const char *typed)
{
    static const char *const elsewhere[][2] = {
        {"tclass", "tos"},       {"traffic_class", "tos"},   {"tc", "tos"},
        {"sl", "service_level"}, {"ttl", "hop_limit"},       {"port", "ib_port"},
        {"hca", "device"},       {"nic", "device"},          {"ib_dev", "device"},
        {"interface", "netdev"}, {"phy_port", "port_index"}, {"tls", "transports"},
        {"devices", "rails"},    {"net_devices", "rails"},
    };
    for (size_t i = 0; i < COUNT_OF(elsewhere); i++)
        if (strcasecmp(typed, elsewhere[i][0]) == 0)
            return elsewhere[i][1];
    struct nearest nearest = {.typed = typed};
    for (size_t i = 0; i < config_key_count; i++)
        nearest_offer(&nearest, config_keys[i].name);
    return nearest.name;
}

const struct config_key *key_find(const char *name)
{
    for (size_t i = 0; i < config_key_count; i++)
        if (is_named(&config_keys[i], name))
            return &config_keys[i];
    error_set("unknown key '%.64s'; did you mean '%s'?", name, nearest_key(name));
    return NULL;
}

int key_parse(const struct config_key *key, const char *text, struct settings *settings)
{
    char copy[TEXT_SIZE];
    size_t len = strlen(text);
    if (len >= sizeof(copy))
        return fail(-EINVAL, "%s: the value has %zu characters; the limit is %zu", key->name, len,
                    sizeof(copy) - 1);
    memcpy(copy, text, len + 1);
    int error = key->type->parse(key, trim_blanks(copy), (char *)settings + key->offset);
    return error ? fail(error, "%s: %s", key->name, verve_errmsg()) : 0;
}

void key_format(const struct config_key *key, const struct settings *settings, struct text *out)
{
    key->type->format(key, (const char *)settings + key->offset, out);
}

void key_format_line(const struct config_key *key, const struct settings *settings,
                     struct text *out)
{
    struct text value = {0};
    key_format(key, settings, &value);
    bool unused = (key->flags & KEY_SELECTOR) && settings->nic.by != NIC_BY_DEFAULT &&
                  strcmp(value.chars, key->initial) == 0;
    const char *quote = "";
    if (!value.len || strpbrk(value.chars, "#;'\""))
        quote = strchr(value.chars, '"') ? "'" : "\"";
    text_add(out, "%s%s = %s%s%s", unused || (key->flags & KEY_VIEW) ? "# " : "", key->name, quote,
             value.chars, quote);
}
