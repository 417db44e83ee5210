#include "control/address.h"

#include "base/error.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IPV4_AT 12 /* bytes before a mapped IPv4 address */

static int malformed(const char *address, const char *why)
{
    return fail(-EINVAL,
                "'%.300s' is not an address: %s; write host:port, as in 10.0.0.1:7000 or "
                "[fd00::1]:7000",
                address, why);
}

static bool parse_port(const char *text, uint16_t *port)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    *port = (uint16_t)value;
    return isdigit((unsigned char)*text) && !*end && value <= UINT16_MAX;
}

int address_parse(struct host_port *parsed, const char *address)
{
    if (!address)
        return malformed("", "it is NULL");
    const char *colon = strrchr(address, ':');
    if (!colon || strchr(colon, ']'))
        return malformed(address, "it has no port");
    if (!parse_port(colon + 1, &parsed->port))
        return malformed(address, "the port must be a number from 0 to 65535");

    const char *host = address;
    size_t len = (size_t)(colon - address);
    if (len > 2 && host[0] == '[' && host[len - 1] == ']') {
        host++;
        len -= 2;
    } else if (memchr(host, ':', len)) {
        return malformed(address, "an IPv6 host needs brackets");
    }
    if (len >= HOST_SIZE)
        return malformed(address, "the host is too long");
    for (size_t i = 0; i < len; i++)
        if (host[i] <= ' ' || host[i] > '~' || strchr("[]/", host[i]))
            return malformed(address, "the host has a character that no name has");
    memcpy(parsed->host, host, len);
    parsed->host[len] = '\0';
    return 0;
}

int address_check(const char *address)
{
    struct host_port parsed;
    return address_parse(&parsed, address);
}

bool address_equal(const struct sockaddr_in6 *a, const struct sockaddr_in6 *b)
{
    return a->sin6_port == b->sin6_port && a->sin6_scope_id == b->sin6_scope_id &&
           IN6_ARE_ADDR_EQUAL(&a->sin6_addr, &b->sin6_addr);
}

static void add_address(struct address_list *list, const struct sockaddr *native, uint16_t port)
{
    struct sockaddr_in6 address = address_from_native(native);
    address.sin6_port = htons(port);
    for (unsigned i = 0; i < list->count; i++)
        if (address_equal(&list->at[i], &address))
            return;
    if (list->count < ADDRESSES_MAX)
        list->at[list->count++] = address;
}

/* Returns getaddrinfo's result. */
static int look_up(const struct host_port *address, int flags, struct address_list *list)
{
    list->count = 0;
    if (!address->host[0]) {
        add_address(list, &(union native_address){.v6.sin6_family = AF_INET6}.any, address->port);
        add_address(list, &(union native_address){.v4.sin_family = AF_INET}.any, address->port);
        return 0;
    }
    struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    int result = getaddrinfo(address->host, NULL, &hints, &found);
    if (result)
        return result;
    for (const struct addrinfo *entry = found; entry; entry = entry->ai_next)
        add_address(list, entry->ai_addr, address->port);
    freeaddrinfo(found);
    return 0;
}

bool address_numeric(const struct host_port *address, struct address_list *list)
{
    return look_up(address, AI_NUMERICHOST, list) == 0;
}

int address_resolve(const struct host_port *address, struct address_list *list)
{
    int result = look_up(address, 0, list);
    if (result == EAI_SYSTEM)
        return fail_errno("cannot resolve the name '%s'", address->host);
    if (result)
        return fail(result == EAI_MEMORY ? -ENOMEM : -EHOSTUNREACH,
                    "cannot resolve the name '%s': %s", address->host, gai_strerror(result));
    return 0;
}

socklen_t address_to_native(const struct sockaddr_in6 *address, union native_address *native)
{
    if (!IN6_IS_ADDR_V4MAPPED(&address->sin6_addr)) {
        native->v6 = *address;
        return sizeof(native->v6);
    }
    native->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = address->sin6_port};
    memcpy(&native->v4.sin_addr, &address->sin6_addr.s6_addr[IPV4_AT], sizeof(struct in_addr));
    return sizeof(native->v4);
}

struct sockaddr_in6 address_from_native(const struct sockaddr *native)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6,
                                   .sin6_addr.s6_addr = {[10] = 0xff, [11] = 0xff}};
    if (native->sa_family == AF_INET6) {
        memcpy(&address, native, sizeof(address));
        return address;
    }
    struct sockaddr_in v4;
    memcpy(&v4, native, sizeof(v4));
    address.sin6_port = v4.sin_port;
    memcpy(&address.sin6_addr.s6_addr[IPV4_AT], &v4.sin_addr, sizeof(v4.sin_addr));
    return address;
}

struct sockaddr_in6 address_of_socket(int fd)
{
    union native_address native = {.v6.sin6_family = AF_INET6};
    getsockname(fd, &native.any, &(socklen_t){sizeof(native)});
    return address_from_native(&native.any);
}

const char *address_format(const struct sockaddr_in6 *address, char text[ADDRESS_TEXT_SIZE])
{
    char buffer[IP_TEXT_SIZE];
    const char *host = ip_format(&address->sin6_addr, buffer);
    unsigned port = ntohs(address->sin6_port);
    if (IN6_IS_ADDR_V4MAPPED(&address->sin6_addr))
        snprintf(text, ADDRESS_TEXT_SIZE, "%s:%u", host, port);
    else if (address->sin6_scope_id)
        snprintf(text, ADDRESS_TEXT_SIZE, "[%.39s%%%u]:%u", host, address->sin6_scope_id, port);
    else
        snprintf(text, ADDRESS_TEXT_SIZE, "[%s]:%u", host, port);
    return text;
}
