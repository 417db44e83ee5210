#include "control/inherited.h"

#include "base/error.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_FD 3
#define MOST_FDS 1024

static long variable(const char *name)
{
    const char *text = secure_getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static int socket_option(int fd, int option)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)});
    return value;
}

static bool listens_at(int fd, const struct address_list *addresses)
{
    if (!socket_option(fd, SO_ACCEPTCONN) || socket_option(fd, SO_PROTOCOL) != IPPROTO_TCP)
        return false;
    struct sockaddr_in6 bound = address_of_socket(fd);
    for (unsigned i = 0; i < addresses->count; i++)
        if (address_equal(&bound, &addresses->at[i]))
            return true;
    return false;
}

int inherited_socket(const struct address_list *addresses)
{
    long count = variable("LISTEN_PID") == getpid() ? variable("LISTEN_FDS") : 0;
    for (int fd = FIRST_FD; fd < FIRST_FD + MIN(count, MOST_FDS); fd++) {
        if (!listens_at(fd, addresses))
            continue;
        int copy = fcntl(fd, F_SETFL, O_NONBLOCK) ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
        return copy < 0 ? fail_errno("cannot use the inherited socket %d", fd) : copy;
    }
    return -EADDRNOTAVAIL;
}
