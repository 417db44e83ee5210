/* The C library's calls through which libibverbs reaches the kernel. Others pass through. */
#undef _FORTIFY_SOURCE /* which defines some of these inline */
#include "fake-nic/fake.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

static const char device_folder[] = "/dev/infiniband/";
static const char stand_in[] = "/dev/null"; /* libibverbs wants a character device */

static int result_of(int error, int result)
{
    if (error)
        errno = error;
    return error ? -1 : result;
}

static bool is_device(const char *path)
{
    return strncmp(path, device_folder, strlen(device_folder)) == 0;
}

/* Each listing of the devices tries netlink first, and then reads sysfs. */
int socket(int domain, int type, int protocol)
{
    if (domain != AF_NETLINK || protocol != NETLINK_RDMA)
        return (int)syscall(SYS_socket, domain, type, protocol);
    HOLD_FABRIC();
    fake_sysfs_publish();
    return result_of(EPROTONOSUPPORT, 0);
}

int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, is_device(path) ? stand_in : path, status, 0);
}

static int open_context(struct sim_device *device)
{
    struct ibv_context *model = ibv_open_device(&device->verbs);
    if (!model)
        return -1;
    int fd = openat(AT_FDCWD, stand_in, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        ibv_close_device(model);
        return result_of(EMFILE, 0);
    }
    struct fake_context *context = sim_alloc(sizeof(*context));
    context->driver = fake_driver_of(device);
    context->model = model;
    list_init(&context->objects);
    list_init(&context->pages);
    fake_descriptor_add(fd, FAKE_COMMANDS, context, NULL);
    fake_descriptor_add(model->async_fd, FAKE_ASYNC_EVENTS, context, NULL);
    fake_device_start();
    return fd;
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    bool has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (!is_device(path))
        return openat(AT_FDCWD, path, flags, mode);
    HOLD_FABRIC();
    list_for_each (node, &sim.devices) {
        struct sim_device *device = container_of(node, struct sim_device, node);
        if (fake_driver_of(device) && !strcmp(path + strlen(device_folder), device->verbs.dev_name))
            return open_context(device);
    }
    return result_of(ENOENT, 0);
}

static struct fake_context *context_of(int fd)
{
    struct fake_descriptor *descriptor = fake_descriptor(fd);
    return descriptor && descriptor->role == FAKE_COMMANDS ? descriptor->context : NULL;
}

ssize_t write(int fd, const void *bytes, size_t len)
{
    if (!context_of(fd))
        return syscall(SYS_write, fd, bytes, len);
    HOLD_FABRIC();
    return result_of(fake_command(context_of(fd), bytes), (int)len);
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (!context_of(fd))
        return (int)syscall(SYS_ioctl, fd, request, argument);
    HOLD_FABRIC();
    return result_of(fake_ioctl(context_of(fd), argument), 0);
}

void *mmap(void *address, size_t len, int protection, int flags, int fd, off_t offset)
{
    struct fake_context *context = context_of(fd);
    if (!context)
        return fake_pointer(
            (uint64_t)syscall(SYS_mmap, address, len, protection, flags, fd, offset));
    HOLD_FABRIC();
    return context->driver->map(context, offset);
}

static int read_cq_event(struct ibv_comp_channel *channel, struct ib_uverbs_comp_event_desc *out)
{
    struct ibv_cq *cq;
    void *owner;
    if (ibv_get_cq_event(channel, &cq, &owner))
        return -1;
    ibv_ack_cq_events(cq, 1); /* libibverbs does the waiting, by the count */
    struct fake_object *object = owner;
    object->cq_events++;
    out->cq_handle = object->user_handle;
    return sizeof(*out);
}

static struct fake_object *object_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return event->element.cq->cq_context;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return event->element.srq->srq_context;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event->element.qp->qp_context;
    default:
        return event->event_type <= IBV_EVENT_PATH_MIG_ERR ? event->element.qp->qp_context : NULL;
    }
}

static int read_async_event(struct ibv_context *model, struct ib_uverbs_async_event_desc *out)
{
    struct ibv_async_event event;
    if (ibv_get_async_event(model, &event))
        return -1;
    ibv_ack_async_event(&event);
    struct fake_object *object = object_of(&event);
    *out = (struct ib_uverbs_async_event_desc){
        .element = object ? object->user_handle : (uint64_t)event.element.port_num,
        .event_type = event.event_type,
    };
    if (object)
        object->events++;
    if (event.event_type == IBV_EVENT_PKEY_CHANGE)
        fake_sysfs_publish();
    return sizeof(*out);
}

ssize_t read(int fd, void *bytes, size_t len)
{
    const struct fake_descriptor *descriptor = fake_descriptor(fd);
    size_t least = sizeof(struct ib_uverbs_comp_event_desc);
    if (!descriptor || descriptor->role == FAKE_COMMANDS || len < least)
        return syscall(SYS_read, fd, bytes, len);
    /* The model cannot let go of a nested lock to wait. */
    if (!(fcntl(fd, F_GETFL) & O_NONBLOCK) &&
        poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) < 0)
        return -1;
    HOLD_FABRIC();
    return descriptor->role == FAKE_CHANNEL ? read_cq_event(descriptor->channel->model, bytes)
                                            : read_async_event(descriptor->context->model, bytes);
}

static void close_context(struct fake_context *context)
{
    fake_pages_forget(context);
    ibv_close_device(context->model);
    free(context);
}

/* libibverbs closes the descriptor of asynchronous events last. The model closes its own. */
int close(int fd)
{
    struct fake_descriptor *descriptor = fake_descriptor(fd);
    if (!descriptor)
        return (int)syscall(SYS_close, fd);
    HOLD_FABRIC();
    enum fake_role role = atomic_exchange(&descriptor->role, 0);
    if (role == FAKE_COMMANDS || CONTEXT(descriptor->context->model)->forks != sim.forks)
        return (int)syscall(SYS_close, fd);
    fake_release_if_dead(descriptor->context);
    if (role == FAKE_CHANNEL)
        return result_of(fake_object_destroy(descriptor->channel), 0);
    close_context(descriptor->context);
    return 0;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
