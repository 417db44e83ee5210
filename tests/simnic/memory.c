/* Protection domains, registrations and the memlock limit. */
#include "simnic/internal.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#undef ibv_reg_mr

#define RING_ENTRY_SIZE 64
#define KEY_TAG_BITS    8
#define FIRST_KEY_INDEX 2 /* on mlx5, key 0x100 ends a list */

struct page_range {
    void *base;
    size_t len;
};

static struct page_range pages_of(void *address, size_t len)
{
    size_t page = (size_t)getpagesize();
    size_t offset = (uintptr_t)address % page;
    return (struct page_range){(char *)address - offset, ROUND_UP(offset + len, page)};
}

static bool is_mapped(struct page_range range)
{
    return msync(range.base, range.len, MS_ASYNC) == 0;
}

/* Tries the first page only, since faulting in a whole registration would be slow. */
static bool is_read_only(struct page_range range)
{
    return madvise(range.base, 1, MADV_POPULATE_WRITE) != 0 &&
           madvise(range.base, 1, MADV_POPULATE_READ) == 0;
}

/* The kernel reads the signal set before it refuses the operation. */
static bool is_unreadable(struct page_range range)
{
    return syscall(SYS_rt_sigprocmask, -1, range.base, NULL, sizeof(uint64_t)) && errno == EFAULT;
}

static int pin(size_t bytes)
{
    size_t limit = sim.faults.memlock;
    if (bytes > limit || sim.counters.locked_bytes > limit - bytes)
        return limit ? ENOMEM : EPERM;
    sim.counters.locked_bytes += bytes;
    return 0;
}

static size_t ring_bytes(struct ibv_context *context, size_t entries)
{
    return model_of(context)->software ? 0 : pages_of(NULL, entries * RING_ENTRY_SIZE).len;
}

int sim_pin_ring(struct ibv_context *context, size_t entries)
{
    size_t bytes = ring_bytes(context, entries);
    return bytes ? pin(bytes) : 0;
}

void sim_unpin_ring(struct ibv_context *context, size_t entries)
{
    sim.counters.locked_bytes -= ring_bytes(context, entries);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    HOLD_FABRIC();
    int error = sim_may_make(context);
    if (error)
        return null_with_errno(error);
    struct sim_pd *pd = sim_alloc(sizeof(*pd));
    pd->verbs.context = context;
    pd->protection = &pd->verbs;
    sim_count_made(context, SIMNIC_PD);
    return &pd->verbs;
}

struct ibv_td *sim_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    HOLD_FABRIC();
    int error = attr->comp_mask ? EINVAL : sim_may_make(context);
    if (error)
        return null_with_errno(error);
    struct sim_td *td = sim_alloc(sizeof(*td));
    td->verbs.context = context;
    sim_count_made(context, SIMNIC_TD);
    return &td->verbs;
}

int sim_dealloc_td(struct ibv_td *td)
{
    HOLD_FABRIC();
    struct sim_td *domain = container_of(td, struct sim_td, verbs);
    if (sim_check_process(td->context))
        return EINVAL;
    if (domain->users) {
        sim_violate(SIMNIC_RULE_TEARDOWN, "ibv_dealloc_td before its parent domain");
        return EBUSY;
    }
    sim_count_gone(td->context, SIMNIC_TD);
    free(domain);
    return 0;
}

struct ibv_pd *sim_alloc_parent_domain(struct ibv_context *context,
                                       struct ibv_parent_domain_init_attr *attr)
{
    if (attr->comp_mask || !attr->pd || !attr->td)
        return null_with_errno(EINVAL);
    struct ibv_pd *parent = ibv_alloc_pd(context);
    if (!parent)
        return NULL;
    HOLD_FABRIC();
    PD(parent)->protection = attr->pd;
    PD(parent)->td = container_of(attr->td, struct sim_td, verbs);
    PD(parent)->td->users++;
    PD(attr->pd)->users++;
    return parent;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    HOLD_FABRIC();
    struct ibv_context *context = pd->context;
    if (sim_check_process(context))
        return EINVAL;
    if (PD(pd)->users) {
        sim_violate(SIMNIC_RULE_TEARDOWN, "ibv_dealloc_pd while %u objects use it", PD(pd)->users);
        return EBUSY;
    }
    if (PD(pd)->td) {
        PD(pd)->td->users--;
        PD(PD(pd)->protection)->users--;
    }
    free(PD(pd));
    return sim_count_gone(context, SIMNIC_PD);
}

static int check_registration(struct ibv_pd *pd, uint64_t iova, size_t len, unsigned access)
{
    int error = sim_may_make(pd->context);
    if (error)
        return error;
    if (access & REMOTE_ACCESS)
        return sim_violate(SIMNIC_RULE_REMOTE_ACCESS, "a registration has access %#x", access);
    if (access & ~(unsigned)(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_OPTIONAL_RANGE))
        return sim_violate(SIMNIC_RULE_UNSUPPORTED, "a registration with access %#x", access);
    return len == 0 || len > SIZE_MAX / 2 || iova + len < len ? EINVAL : 0;
}

static int pin_host(void *address, size_t len, unsigned access)
{
    struct page_range pages = pages_of(address, len);
    if (!is_mapped(pages) || is_unreadable(pages) ||
        ((access & IBV_ACCESS_LOCAL_WRITE) && is_read_only(pages)))
        return EFAULT;
    return pin(pages.len);
}

static struct ibv_mr *add_registration(struct ibv_pd *pd, void *addr, size_t length,
                                       struct sim_mr made)
{
    struct sim_mr *mr = sim_alloc(sizeof(*mr));
    *mr = made;
    /* The tag tells a stale key from the one that now has its slot. */
    uint32_t key = (sim_table_add(&sim.mr_table, mr) + FIRST_KEY_INDEX) << KEY_TAG_BITS |
                   (uint8_t)sim.counters.made[SIMNIC_MR];
    mr->verbs = (struct ibv_mr){
        .context = pd->context, .pd = pd, .addr = addr, .length = length, .lkey = key};
    PD(pd)->users++;
    sim_count_made(pd->context, SIMNIC_MR);
    return &mr->verbs;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    int error = check_registration(pd, iova, length, access);
    if (!error && iova != (uintptr_t)addr)
        error = sim_violate(SIMNIC_RULE_UNSUPPORTED, "a registration with an iova");
    uint8_t *peer = sim.faults.no_peer_memory ? NULL : simnic_device_contents(addr, length);
    if (!error && !peer)
        error = pin_host(addr, length, access);
    if (error)
        return null_with_errno(error);
    return add_registration(pd, addr, length,
                            (struct sim_mr){.access = access,
                                            .iova = iova,
                                            .bytes = peer ? peer : addr,
                                            .kind = peer ? MR_PEER_MEMORY : MR_HOST});
}

/* As in libibverbs, mr->addr is the offset. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    if (model_of(pd->context)->software || sim.faults.no_dmabuf)
        return null_with_errno(EOPNOTSUPP);
    int error = check_registration(pd, iova, length, (unsigned)access);
    if (error)
        return null_with_errno(error);
    struct stat file;
    if (fstat(fd, &file))
        return NULL;
    size_t lead = offset % (size_t)getpagesize();
    if (iova % (size_t)getpagesize() != lead || offset > (uint64_t)file.st_size ||
        length > (uint64_t)file.st_size - offset)
        return null_with_errno(EINVAL);
    uint8_t *view =
        mmap(NULL, lead + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
    if (view == MAP_FAILED)
        return null_with_errno(EINVAL);
    return add_registration(
        pd, (void *)(uintptr_t)offset, length, // NOLINT(performance-no-int-to-ptr)
        (struct sim_mr){
            .access = (unsigned)access, .iova = iova, .bytes = view + lead, .kind = MR_DMABUF});
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

static uint32_t slot_of_key(uint32_t key)
{
    return (key >> KEY_TAG_BITS) - FIRST_KEY_INDEX;
}

/* On a dead device the registration may go first. Its requests then keep the structure alive. */
int ibv_dereg_mr(struct ibv_mr *mr)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct sim_mr *region = container_of(mr, struct sim_mr, verbs);
    struct ibv_context *context = mr->context;
    if (sim_check_process(context))
        return EINVAL;
    if (region->users && !CONTEXT(context)->dead) {
        sim_violate(SIMNIC_RULE_IN_USE, "ibv_dereg_mr of %p while %zu posted buffers lie in it",
                    mr->addr, region->users);
        return EBUSY;
    }
    struct page_range pages = pages_of(region->bytes, mr->length);
    if (!is_mapped(pages))
        sim_violate(SIMNIC_RULE_TEARDOWN, "%p was unmapped while still registered", mr->addr);
    if (region->kind == MR_HOST)
        sim.counters.locked_bytes -= pages.len;
    else if (region->kind == MR_DMABUF && !region->users)
        munmap(pages.base, pages.len);
    sim_table_remove(&sim.mr_table, slot_of_key(mr->lkey));
    PD(mr->pd)->users--;
    mr->pd = NULL;
    if (!region->users)
        free(region);
    return sim_count_gone(context, SIMNIC_MR);
}

static const char *fault_of_sge(const struct ibv_sge *sge, const struct sim_mr *mr,
                                struct ibv_pd *pd, bool written)
{
    if (sge->length == 0)
        return "is empty, which some NICs take as 2 GiB";
    if (!mr || mr->verbs.lkey != sge->lkey)
        return "has the key of no live registration";
    if (PD(mr->verbs.pd)->protection != PD(pd)->protection)
        return "has a key of another protection domain";
    uint64_t offset = sge->addr - mr->iova;
    if (offset > mr->verbs.length || sge->length > mr->verbs.length - offset)
        return "reaches outside its registration";
    if (written && !(mr->access & IBV_ACCESS_LOCAL_WRITE))
        return "is for a receive, in a registration without LOCAL_WRITE";
    return NULL;
}

struct sim_mr *sim_check_sge(const struct ibv_sge *sge, struct ibv_pd *pd, bool written)
{
    struct sim_mr *mr = sim_table_get(&sim.mr_table, slot_of_key(sge->lkey));
    const char *fault = fault_of_sge(sge, mr, pd, written);
    if (!fault)
        return mr;
    sim_violate(SIMNIC_RULE_SGE, "the SGE of %u bytes at %#llx with key %#x %s", sge->length,
                (unsigned long long)sge->addr, sge->lkey, fault);
    return NULL;
}
