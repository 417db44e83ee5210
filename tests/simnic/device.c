/* The verbs that list, open and query devices. */
#include "simnic/internal.h"

#include <stdio.h>

#undef ibv_query_port

#define PHYSICAL_DISABLED 3
#define PHYSICAL_LINK_UP  5

static struct sim_device *device_of(struct ibv_device *verbs)
{
    return container_of(verbs, struct sim_device, verbs);
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    HOLD_FABRIC();
    if (sim_countdown(&sim.allocations_to_failure))
        return null_with_errno(ENOMEM);
    size_t count = 0;
    list_for_each (node, &sim.devices)
        count++;
    struct ibv_device **list = sim_alloc((count + 1) * sizeof(struct ibv_device *));
    count = 0;
    list_for_each (node, &sim.devices) {
        size_t place = sim_random() % (count + 1);
        list[count++] = list[place];
        list[place] = &container_of(node, struct sim_device, node)->verbs;
    }
    if (num_devices)
        *num_devices = (int)count;
    sim_count_made(NULL, SIMNIC_DEVICE_LIST);
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    HOLD_FABRIC();
    sim_count_gone(NULL, SIMNIC_DEVICE_LIST);
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

int ibv_get_device_index(struct ibv_device *device)
{
    return device_of(device)->index;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(0x020000fffe000100 + (uint64_t)device_of(device)->index);
}

/* The header's wrappers refuse every optional feature that the context has no function for. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    HOLD_FABRIC();
    struct sim_device *opened = device_of(device);
    if (opened->dead || opened->model.open_error)
        return null_with_errno(opened->dead ? EIO : opened->model.open_error);
    if (sim_countdown(&sim.allocations_to_failure))
        return null_with_errno(ENOMEM);
    struct sim_context *context = sim_alloc(sizeof(*context));
    int error = sim_queue_open(&context->async);
    if (error) {
        free(context);
        return null_with_errno(error);
    }
    context->verbs = (struct ibv_context){
        .device = device,
        .ops.poll_cq = sim_poll_cq,
        .ops.req_notify_cq = sim_req_notify_cq,
        .ops.post_send = sim_post_send,
        .ops.post_recv = sim_post_recv,
        .ops.post_srq_recv = sim_post_srq_recv,
        .cmd_fd = -1,
        .async_fd = context->async.fd,
        .num_comp_vectors = 4,
    };
    context->device = opened;
    if (opened->model.thread_domains) {
        context->verbs.abi_compat = __VERBS_ABI_IS_EXTENDED; // NOLINT(performance-no-int-to-ptr)
        context->extended.sz = sizeof(context->extended);
        context->extended.alloc_td = sim_alloc_td;
        context->extended.dealloc_td = sim_dealloc_td;
        context->extended.alloc_parent_domain = sim_alloc_parent_domain;
    }
    context->forks = sim.forks;
    list_append(&opened->contexts, &context->node);
    sim_count_made(NULL, SIMNIC_CONTEXT);
    return &context->verbs;
}

int ibv_close_device(struct ibv_context *context)
{
    HOLD_FABRIC();
    struct sim_context *closed = CONTEXT(context);
    errno = sim_check_process(context);
    if (!errno && closed->objects)
        errno = sim_violate(SIMNIC_RULE_LEAK, "ibv_close_device with %u objects still alive",
                            closed->objects);
    if (errno)
        return -1;
    sim_queue_close(&closed->async);
    list_remove(&closed->node);
    free(closed);
    return sim_count_gone(NULL, SIMNIC_CONTEXT);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    HOLD_FABRIC();
    int error = sim_check_context(context);
    if (error)
        return error;
    const struct simnic_model *model = model_of(context);
    *device_attr = (struct ibv_device_attr){
        .fw_ver = "simulated",
        .node_guid = ibv_get_device_guid(context->device),
        .sys_image_guid = ibv_get_device_guid(context->device),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = 4 * KIB | 2 * MIB | GIB,
        .vendor_id = model->vendor_id,
        .max_qp = model->max_qp,
        .max_qp_wr = (int)model->max_qp_wr,
        /* Windows are advertised and cannot be allocated, as on bnxt_re. */
        .device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW,
        .max_sge = (int)model->max_sge,
        .max_sge_rd = (int)model->max_sge,
        .max_cq = model->max_qp,
        .max_cqe = model->max_cqe,
        .max_mr = 1 << 20,
        .max_pd = 1 << 16,
        .max_qp_rd_atom = model->max_reads,
        .max_qp_init_rd_atom = model->max_reads,
        .max_ah = model->max_ah,
        .max_srq = model->max_srq,
        .max_srq_wr = (int)model->max_srq_wr,
        .max_srq_sge = (int)model->max_srq_sge,
        .max_pkeys = model->infiniband ? SIMNIC_PKEYS : 1,
        .phys_port_cnt = (uint8_t)CONTEXT(context)->device->port_count,
    };
    return 0;
}

static int find_port(struct simnic_port **port, struct ibv_context *context, uint32_t number)
{
    *port = sim_port(context, number);
    int error = sim_check_context(context);
    return !error && !*port ? EINVAL : error;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct simnic_port *port;
    int error = find_port(&port, context, port_num);
    if (error)
        return error;
    const struct simnic_model *model = model_of(context);
    struct ibv_port_attr attr = {
        .state = port->attr.state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = (enum ibv_mtu)__builtin_ctz(port->attr.mtu / 128),
        .gid_tbl_len = model->gid_slots,
        .port_cap_flags = model->infiniband ? 0 : IBV_PORT_IP_BASED_GIDS,
        .max_msg_sz = model->max_message,
        .pkey_tbl_len = model->infiniband ? SIMNIC_PKEYS : 1,
        .lid = port->attr.lid,
        .active_width = port->attr.width,
        .active_speed = port->attr.speed,
        .phys_state = port->attr.state == IBV_PORT_DOWN ? PHYSICAL_DISABLED : PHYSICAL_LINK_UP,
        .link_layer = model->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = port->attr.grh_required || !model->infiniband ? IBV_QPF_GRH_REQUIRED : 0,
    };
    if (model->efa)
        attr.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
    /* The old structure that this symbol takes ends here. */
    memcpy(port_attr, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

static struct ibv_gid_entry describe_gid(const struct simnic_port *port, uint32_t index)
{
    const struct sim_gid *gid = &port->gids[index];
    const struct simnic_model *model = &port->device->model;
    struct ibv_gid_entry entry = {.gid_index = index, .port_num = port->number};
    memcpy(&entry.gid, &gid->address, sizeof(entry.gid));
    if (gid->serial && !model->infiniband) {
        entry.ndev_ifindex = gid->netdev->index;
        if (!model->iwarp)
            entry.gid_type = gid->roce_v1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    }
    return entry;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    HOLD_FABRIC();
    struct simnic_port *port;
    int error = find_port(&port, context, port_num);
    if (error)
        return error;
    if (flags || entry_size != sizeof(*entry) ||
        gid_index >= (uint32_t)model_of(context)->gid_slots)
        return EINVAL;
    if (!port->gids[gid_index].serial)
        return ENODATA;
    *entry = describe_gid(port, gid_index);
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry = {0};
    int error = ibv_query_gid_ex(context, port_num, (uint32_t)index, &entry, 0);
    if (error && error != ENODATA) {
        errno = error;
        return -1;
    }
    *gid = entry.gid;
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    HOLD_FABRIC();
    int error = sim_check_context(context);
    if (error || flags || entry_size != sizeof(*entries))
        return error ? -error : -EINVAL;
    size_t count = 0;
    const struct simnic_port *port;
    for (uint32_t number = 1; (port = sim_port(context, number)); number++) {
        for (int i = 0; i < port->gids_used; i++) {
            if (!port->gids[i].serial)
                continue;
            if (count == max_entries)
                return -EINVAL;
            entries[count++] = describe_gid(port, (uint32_t)i);
        }
    }
    return (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    HOLD_FABRIC();
    struct simnic_port *port;
    int error = find_port(&port, context, port_num);
    if (error || index < 0 || index >= (model_of(context)->infiniband ? SIMNIC_PKEYS : 1)) {
        errno = error ? error : ENOENT;
        return -1;
    }
    *pkey = htobe16(port->attr.pkeys[index]);
    return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    __be16 found;
    for (int index = 0; ibv_query_pkey(context, port_num, index, &found) == 0; index++) {
        if (found == pkey)
            return index;
    }
    return -1;
}

int ibv_fork_init(void)
{
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}
