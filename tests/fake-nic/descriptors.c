/* Which descriptors are the kernel's. */
#include "fake-nic/fake.h"

static struct fake_descriptor descriptors[65536];

struct fake_descriptor *fake_descriptor(int fd)
{
    return fd >= 0 && (size_t)fd < COUNT_OF(descriptors) && descriptors[fd].role ? &descriptors[fd]
                                                                                 : NULL;
}

void fake_descriptor_add(int fd, enum fake_role role, struct fake_context *context,
                         struct fake_object *channel)
{
    if ((size_t)fd >= COUNT_OF(descriptors))
        sim_misuse("the fake NIC takes descriptors below %zu", COUNT_OF(descriptors));
    descriptors[fd].context = context;
    descriptors[fd].channel = channel;
    descriptors[fd].role = role;
}
