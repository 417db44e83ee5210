#include "host/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <libmnl/libmnl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

static int close_keeping_errno(int fd, int result)
{
    int error = errno;
    close(fd);
    errno = error;
    return result;
}

const char *kernel_root(void)
{
    return "";
}

int kernel_store(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    return close_keeping_errno(fd, write(fd, text, strlen(text)) < 0 ? -1 : 0);
}

int kernel_configfs_mkdir(const char *path)
{
    return mkdir(path, 0755);
}

int kernel_configfs_rmdir(const char *path)
{
    return rmdir(path);
}

int kernel_configfs_mount(const char *path)
{
    return mount("configfs", path, "configfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

int kernel_ioctl(unsigned long request, struct ifreq *interface)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    return close_keeping_errno(fd, ioctl(fd, request, interface));
}

ssize_t kernel_netlink(const struct nlmsghdr *request, void *answer, size_t size)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (!socket)
        return -1;
    ssize_t len = mnl_socket_sendto(socket, request, request->nlmsg_len);
    if (len >= 0)
        len = mnl_socket_recvfrom(socket, answer, size);
    int error = errno;
    mnl_socket_close(socket);
    errno = error;
    return len;
}

int kernel_each_address(int (*visit)(const struct ifaddrs *address, void *arg), void *arg)
{
    struct ifaddrs *list;
    if (getifaddrs(&list))
        return -1;
    int result = 0;
    for (const struct ifaddrs *entry = list; entry && !result; entry = entry->ifa_next)
        result = entry->ifa_addr ? visit(entry, arg) : 0;
    freeifaddrs(list);
    return result;
}
