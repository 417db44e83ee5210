/* IP addresses and prefixes. IPv4 is held as ::ffff:a.b.c.d, the form it has in a GID. */
#ifndef VERVE_BASE_PREFIX_H
#define VERVE_BASE_PREFIX_H

#include <netinet/in.h>
#include <stdbool.h>

#define IP_TEXT_SIZE        48
#define IP_PREFIX_TEXT_SIZE 64

struct ip_prefix {
    struct in6_addr address;
    unsigned length; /* bits of the 128, so 96 + n for IPv4 */
};

/* "10.0.0.0/8", "fd00::/16", or a bare address for one host. */
int ip_prefix_parse(struct ip_prefix *prefix, const char *text);
bool ip_prefix_contains(const struct ip_prefix *prefix, const struct in6_addr *address);

/* These return `text`. IPv4 comes out dotted. */
const char *ip_format(const struct in6_addr *address, char text[IP_TEXT_SIZE]);
const char *ip_prefix_format(const struct ip_prefix *prefix, char text[IP_PREFIX_TEXT_SIZE]);

#endif
