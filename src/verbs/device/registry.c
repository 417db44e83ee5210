/* Pinning can take seconds, and a loop registers when its heap grows. So no lock that keeps a
 * registration waiting is held while pinning. */
#include "verbs/device/registry.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/events.h"
#include "verbs/device/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Written to change any hca->devices, and read while pinning in them or unpinning. */
static pthread_rwlock_t devices_lock = PTHREAD_RWLOCK_INITIALIZER;

/* For every hca->records, and so that the tables of regions follow them in one order. */
static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t replayed = PTHREAD_COND_INITIALIZER;

struct record {
    struct list node;
    struct memory_range range; /* with its own copy of the descriptor */
    struct hca *hca;
    struct pin *pins; /* until the devices' tables take them */
    bool read_only;
    bool replaying;
    uint8_t distance;
};

static struct record *record_at(struct list *node)
{
    return container_of(node, struct record, node);
}

static struct device *device_at(struct list *node)
{
    return container_of(node, struct device, node);
}

static void record_free(struct record *record)
{
    for (struct pin *pin = record->pins, *next; pin; pin = next) {
        next = pin->next;
        pin_release(pin);
    }
    if (record->range.dmabuf_fd >= 0)
        close(record->range.dmabuf_fd);
    free(record);
}

static struct registration registration_of(struct pin *pin)
{
    if (!pin)
        return (struct registration){0};
    return (struct registration){.handle = pin, .key = pin->mr->lkey, .read_only = pin->read_only};
}

/* For hca->regions. */
static struct registration traits_of(const struct record *record)
{
    if (record->read_only)
        record->hca->has_read_only = true;
    return (struct registration){.read_only = record->read_only, .distance = record->distance};
}

static enum distance distance_of(const struct hca *hca, const struct memory_range *range)
{
    if (!range->owner)
        return distance_to_page(hca->numa_node, (char *)range->base + range->len / 2);
    if (!range->pci_address[0])
        return DISTANCE_SAME_NODE;
    char function[sizeof(PCI_FOLDER "/") + PCI_ADDRESS_SIZE];
    snprintf(function, sizeof(function), PCI_FOLDER "/%s", range->pci_address);
    return distance_between(hca->function, function);
}

/* ---- Registering ---- */

static int pin_everywhere(struct record *record)
{
    const struct memory_range *range = &record->range;
    list_for_each (node, &record->hca->devices) {
        struct device *device = device_at(node);
        if (device->dead)
            continue;
        if (!range->owner) /* other endpoints may be moving bodies in device memory there */
            regions_make_way(&device->regions, range->base, range->len);
        struct pin *pin;
        int error = pin_range(&pin, device, range);
        if (error && device->dead)
            continue;
        if (error)
            return error;
        pin->next = record->pins;
        record->pins = pin;
        record->read_only |= pin->read_only;
    }
    record->distance = distance_of(record->hca, range);
    return 0;
}

/* Appends to `records`, also if it then fails. */
static int prepare(struct list *records, struct hca *hca, const struct memory_range *range)
{
    struct record *record = malloc(sizeof(*record));
    if (!record)
        return fail(-ENOMEM, "out of memory for a registration");
    *record = (struct record){.range = *range, .hca = hca};
    list_append(records, &record->node);
    if (range->dmabuf_fd >= 0) {
        record->range.dmabuf_fd = fcntl(range->dmabuf_fd, F_DUPFD_CLOEXEC, 0);
        if (record->range.dmabuf_fd < 0)
            return fail_errno("cannot keep dma-buf descriptor %d", range->dmabuf_fd);
    }
    return pin_everywhere(record); /* NOLINT(clang-analyzer-unix.Malloc): the list has it */
}

static int make_room(struct hca *hca)
{
    int error = regions_reserve(&hca->regions);
    list_for_each (node, &hca->devices)
        error = error ? error : regions_reserve(&device_at(node)->regions);
    return error;
}

static struct pin *take_pin(struct record *record, const struct device *device)
{
    struct pin **link = &record->pins;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    struct pin *pin = *link;
    if (pin)
        *link = pin->next;
    return pin;
}

/* After make_room, nothing here fails. */
static void commit(struct record *record)
{
    const struct memory_range *range = &record->range;
    struct hca *hca = record->hca;
    regions_add(&hca->regions, range->base, range->len, traits_of(record));
    list_for_each (node, &hca->devices)
        regions_add(&device_at(node)->regions, range->base, range->len,
                    registration_of(take_pin(record, device_at(node))));
    list_unlink(&record->node);
    list_append(&hca->records, &record->node);
}

static bool is_first_on_its_hca(struct nic *const *nics, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (nics[i]->hca == nics[index]->hca)
            return false;
    return true;
}

int nics_register(struct nic *const *nics, size_t count, const struct memory_range *range)
{
    if (!range->base || !range->len || range->len > UINTPTR_MAX - (uintptr_t)range->base)
        return fail(-EINVAL, "cannot register %zu bytes at %p", range->len, range->base);
    if (!count)
        return 0;
    struct list records;
    list_init(&records);
    int error = 0;
    pthread_rwlock_rdlock(&devices_lock);
    for (size_t i = 0; i < count && !error; i++)
        if (is_first_on_its_hca(nics, i))
            error = prepare(&records, nics[i]->hca, range);

    pthread_mutex_lock(&records_lock);
    list_for_each (node, &records)
        error = error ? error : make_room(record_at(node)->hca);
    list_for_each (node, &records)
        if (!error)
            commit(record_at(node));
    pthread_mutex_unlock(&records_lock);

    list_for_each (node, &records)
        record_free(record_at(node));
    pthread_rwlock_unlock(&devices_lock);
    return error;
}

int nic_register(struct nic *nic, void *memory, size_t len)
{
    return nics_register(&nic, 1, &HOST_MEMORY(memory, len));
}

/* ---- Unregistering ---- */

static struct record *oldest_at(struct hca *hca, const void *base, const void *owner)
{
    list_for_each (node, &hca->records)
        if (record_at(node)->range.base == base && record_at(node)->range.owner == owner)
            return record_at(node);
    return NULL;
}

static bool withdraw(struct hca *hca, const void *base, const void *owner)
{
    struct record *record;
    pthread_mutex_lock(&records_lock);
    while ((record = oldest_at(hca, base, owner)) && record->replaying)
        pthread_cond_wait(&replayed, &records_lock);
    if (record)
        list_unlink(&record->node);
    pthread_mutex_unlock(&records_lock);
    if (!record)
        return false;
    regions_remove(&hca->regions, base, record->range.len);
    list_for_each (node, &hca->devices)
        regions_remove(&device_at(node)->regions, base, record->range.len);
    record_free(record);
    return true;
}

int nics_unregister(struct nic *const *nics, size_t count, void *memory, const void *owner)
{
    if (!count)
        return 0;
    bool found = false;
    pthread_rwlock_rdlock(&devices_lock);
    for (size_t i = 0; i < count; i++)
        if (is_first_on_its_hca(nics, i))
            found |= withdraw(nics[i]->hca, memory, owner);
    pthread_rwlock_unlock(&devices_lock);
    if (!found)
        return fail(-ENOENT, "no registration on %s starts at %p", nics[0]->hca->name, memory);
    return 0;
}

int nic_unregister(struct nic *nic, void *memory)
{
    return nics_unregister(&nic, 1, memory, NULL);
}

/* ---- Questions ---- */

int nic_check_destination(struct nic *nic, const struct iovec *place, int count)
{
    if (!nic || !place || !nic->hca->has_read_only)
        return 0;
    for (int i = 0; i < count; i++)
        if (regions_any_read_only(&nic->hca->regions, place[i].iov_base, place[i].iov_len))
            return fail(-EFAULT,
                        "cannot receive into the %zu bytes at %p: they were read-only when they "
                        "were registered, and so serve only for sending",
                        place[i].iov_len, place[i].iov_base);
    return 0;
}

unsigned nic_distance(struct nic *nic, const void *address)
{
    return regions_distance(&nic->hca->regions, address, DISTANCE_SAME_NODE);
}

/* ---- Devices that come and go ---- */

static void replay(struct device *device, struct record *record)
{
    const struct memory_range *range = &record->range;
    struct pin *pin;
    if (device->dead || !regions_lacks_key(&device->regions, range->base, range->len))
        return;
    if (pin_range(&pin, device, range)) {
        log_warning("%s cannot use %zu registered bytes at %p: %s", device->name, range->len,
                    range->base, verve_errmsg());
        return;
    }
    if (pin->read_only && !record->read_only) {
        record->read_only = true;
        regions_supply(&device->hca->regions, range->base, range->len, traits_of(record));
    }
    regions_supply(&device->regions, range->base, range->len, registration_of(pin));
}

int registry_join(struct device *device)
{
    struct hca *hca = device->hca;
    int error = 0;
    regions_init(&device->regions, pin_release);
    pthread_rwlock_wrlock(&devices_lock);
    list_append(&hca->devices, &device->node);
    list_for_each (node, &hca->records) {
        const struct memory_range *range = &record_at(node)->range;
        if (!error)
            error = regions_add(&device->regions, range->base, range->len, registration_of(NULL));
    }
    pthread_rwlock_unlock(&devices_lock);
    if (error) {
        registry_leave(device);
        return error;
    }

    /* Of equal ranges only the newest is pinned. */
    pthread_mutex_lock(&records_lock);
    for (struct list *node = hca->records.prev; node != &hca->records; node = node->prev) {
        record_at(node)->replaying = true;
        pthread_mutex_unlock(&records_lock);
        replay(device, record_at(node));
        pthread_mutex_lock(&records_lock);
        record_at(node)->replaying = false;
        pthread_cond_broadcast(&replayed);
    }
    pthread_mutex_unlock(&records_lock);
    return 0;
}

/* Unpins under the lock, so that nothing is left pinned when nics_unregister returns; but the last
 * live device has nobody left to call that. */
void registry_leave(struct device *device)
{
    pthread_rwlock_wrlock(&devices_lock);
    list_remove(&device->node);
    bool in_use = device->dead || !list_empty(&device->hca->devices);
    if (in_use)
        regions_destroy(&device->regions);
    pthread_rwlock_unlock(&devices_lock);
    if (!in_use)
        regions_destroy(&device->regions);
}

void registry_init(struct hca *hca)
{
    list_init(&hca->devices);
    list_init(&hca->records);
    regions_init(&hca->regions, NULL);
}

void registry_destroy(struct hca *hca)
{
    list_for_each (node, &hca->records)
        record_free(record_at(node));
    regions_destroy(&hca->regions);
}

void registry_after_fork(void)
{
    pthread_rwlock_init(&devices_lock, NULL);
    pthread_mutex_init(&records_lock, NULL);
    pthread_cond_init(&replayed, NULL);
}
