/* "host:port" as text, and socket addresses. Every address is held as IPv6, with IPv4 mapped. */
#ifndef VERVE_CONTROL_ADDRESS_H
#define VERVE_CONTROL_ADDRESS_H

#include "control/control.h"

#define HOST_SIZE     256
#define ADDRESSES_MAX 16

struct host_port {
    char host[HOST_SIZE]; /* without brackets; may be empty */
    uint16_t port;
};

struct address_list {
    unsigned count;
    struct sockaddr_in6 at[ADDRESSES_MAX];
};

int address_parse(struct host_port *parsed, const char *address);

/* Never blocks. False if the host is a name. An empty host gives [::] and then 0.0.0.0. */
bool address_numeric(const struct host_port *address, struct address_list *list);

/* Blocks for as long as the resolver does. */
int address_resolve(const struct host_port *address, struct address_list *list);

bool address_equal(const struct sockaddr_in6 *a, const struct sockaddr_in6 *b);

/* An address in its own family, as system calls want it, so that a kernel without IPv6 works. */
union native_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

socklen_t address_to_native(const struct sockaddr_in6 *address, union native_address *native);
struct sockaddr_in6 address_from_native(const struct sockaddr *native);

/* The address that `fd` is bound to. */
struct sockaddr_in6 address_of_socket(int fd);

#endif
