#include "base/prefix.h"

#include "base/error.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IPV4_AT 12 /* bytes before a mapped IPv4 address */

/* Returns the address's own width in bits, or 0 if it is none. */
static unsigned parse_address(struct in6_addr *address, const char *text)
{
    if (inet_pton(AF_INET6, text, address) == 1)
        return 128;
    *address = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
    return inet_pton(AF_INET, text, &address->s6_addr[IPV4_AT]) == 1 ? 32 : 0;
}

int ip_prefix_parse(struct ip_prefix *prefix, const char *text)
{
    char host[IP_TEXT_SIZE];
    size_t host_len = strcspn(text, "/");
    snprintf(host, sizeof(host), "%.*s", (int)host_len, text);
    unsigned width = host_len < sizeof(host) ? parse_address(&prefix->address, host) : 0;
    if (!width)
        return fail(-EINVAL, "'%s' is not an IP address or a prefix such as 10.0.0.0/8", text);

    unsigned long length = width;
    if (text[host_len]) {
        const char *digits = text + host_len + 1;
        char *end;
        length = strtoul(digits, &end, 10);
        if (!isdigit((unsigned char)*digits) || *end || length > width)
            return fail(-EINVAL, "the prefix length in '%s' must be 0 to %u", text, width);
    }
    prefix->length = 128 - width + (unsigned)length;
    return 0;
}

bool ip_prefix_contains(const struct ip_prefix *prefix, const struct in6_addr *address)
{
    unsigned whole = prefix->length / 8;
    unsigned rest = prefix->length % 8;
    if (memcmp(&prefix->address, address, whole) != 0)
        return false;
    return !rest || !((prefix->address.s6_addr[whole] ^ address->s6_addr[whole]) >> (8 - rest));
}

const char *ip_format(const struct in6_addr *address, char text[IP_TEXT_SIZE])
{
    if (IN6_IS_ADDR_V4MAPPED(address))
        return inet_ntop(AF_INET, &address->s6_addr[IPV4_AT], text, IP_TEXT_SIZE);
    return inet_ntop(AF_INET6, address, text, IP_TEXT_SIZE);
}

const char *ip_prefix_format(const struct ip_prefix *prefix, char text[IP_PREFIX_TEXT_SIZE])
{
    char address[IP_TEXT_SIZE];
    if (IN6_IS_ADDR_V4MAPPED(&prefix->address) && prefix->length >= IPV4_AT * 8)
        snprintf(text, IP_PREFIX_TEXT_SIZE, "%s/%u", ip_format(&prefix->address, address),
                 prefix->length - IPV4_AT * 8);
    else
        snprintf(text, IP_PREFIX_TEXT_SIZE, "%s/%u",
                 inet_ntop(AF_INET6, &prefix->address, address, sizeof(address)), prefix->length);
    return text;
}
