#include "verbs/device/watch.h"

#include <sys/eventfd.h>

/* One for the process, since a nic may change its device. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct nic *nic_at(struct list *node)
{
    return container_of(node, struct nic, node);
}

static void set_state(struct nic *nic, enum nic_state state)
{
    nic->state = nic->device->dead ? NIC_DEAD : state;
    nic->untold = true;
    if (!atomic_exchange(&nic->device->has_untold, true))
        eventfd_write(nic->device->wake_fd, 1);
}

bool nic_is_usable(struct nic *nic)
{
    return nic->state == NIC_USABLE;
}

bool nic_is_dead(struct nic *nic)
{
    return nic->state == NIC_DEAD;
}

void nic_watch(struct nic *nic, void (*changed)(void *arg), void *arg)
{
    pthread_mutex_lock(&lock);
    nic->changed = changed;
    nic->changed_arg = arg;
    pthread_mutex_unlock(&lock);
}

void watch_attach(struct nic *nic)
{
    pthread_mutex_lock(&lock);
    list_append(&nic->device->nics, &nic->node);
    pthread_mutex_unlock(&lock);
}

void watch_detach(struct nic *nic)
{
    pthread_mutex_lock(&lock);
    list_remove(&nic->node);
    if (nic->device->dead)
        nic->state = NIC_DEAD;
    pthread_mutex_unlock(&lock);
}

void watch_set_usable(struct nic *nic, bool usable, unsigned downs)
{
    pthread_mutex_lock(&lock);
    set_state(nic, usable && downs == nic->downs ? NIC_USABLE : NIC_DOWN);
    pthread_mutex_unlock(&lock);
}

void watch_device_died(struct device *device)
{
    pthread_mutex_lock(&lock);
    list_for_each (node, &device->nics)
        set_state(nic_at(node), NIC_DEAD);
    pthread_mutex_unlock(&lock);
}

void watch_port_down(struct device *device, int port)
{
    pthread_mutex_lock(&lock);
    list_for_each (node, &device->nics) {
        if (nic_at(node)->port == port) {
            nic_at(node)->downs++;
            set_state(nic_at(node), NIC_DOWN);
        }
    }
    pthread_mutex_unlock(&lock);
}

void watch_tell(struct device *device)
{
    if (!atomic_exchange(&device->has_untold, false))
        return;
    pthread_mutex_lock(&lock);
    list_for_each (node, &device->nics) {
        struct nic *nic = nic_at(node);
        if (nic->untold && nic->changed)
            nic->changed(nic->changed_arg);
        nic->untold = false;
    }
    pthread_mutex_unlock(&lock);
}

void watch_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
}
