/* What the kernel says of a device, its ports and their GIDs. */
#include "fake-nic/fake.h"

#include <rdma/ib_user_ioctl_cmds.h>

int fake_query_device(struct fake_context *context, struct ib_uverbs_query_device_resp *reply)
{
    struct ibv_device_attr attr;
    int error = ibv_query_device(context->model, &attr);
    if (error)
        return error;
#define SAME(field) .field = attr.field
    *reply = (struct ib_uverbs_query_device_resp){
        SAME(node_guid),     SAME(sys_image_guid), SAME(max_mr_size),
        SAME(page_size_cap), SAME(vendor_id),      SAME(max_qp),
        SAME(max_qp_wr),     SAME(max_sge),        SAME(device_cap_flags),
        SAME(max_sge_rd),    SAME(max_cq),         SAME(max_cqe),
        SAME(max_mr),        SAME(max_pd),         SAME(max_qp_rd_atom),
        SAME(max_ah),        SAME(max_srq),        SAME(max_qp_init_rd_atom),
        SAME(max_srq_wr),    SAME(max_srq_sge),    SAME(max_pkeys),
        SAME(phys_port_cnt),
    };
    return 0;
}

int fake_query_port(struct fake_context *context, uint8_t port,
                    struct ib_uverbs_query_port_resp *reply)
{
    struct ibv_port_attr attr;
    int error = ibv_query_port(context->model, port, &attr);
    if (error)
        return error;
    *reply = (struct ib_uverbs_query_port_resp){
        SAME(port_cap_flags), SAME(max_msg_sz),   SAME(gid_tbl_len),
        SAME(pkey_tbl_len),   SAME(lid),          SAME(state),
        SAME(max_mtu),        SAME(active_mtu),   SAME(active_width),
        SAME(phys_state),     SAME(active_speed), SAME(link_layer),
        SAME(flags),
    };
    return 0;
}

static int query_gid(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header)
{
    uint64_t port = fake_attribute(header, UVERBS_ATTR_QUERY_GID_ENTRY_PORT)->data;
    uint64_t index = fake_attribute(header, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX)->data;
    uint64_t entry = fake_attribute(header, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY)->data;
    return ibv_query_gid_ex(context->model, (uint32_t)port, (uint32_t)index, fake_pointer(entry),
                            0);
}

static int reg_dmabuf(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header)
{
#define VALUE(name) fake_attribute(header, UVERBS_ATTR_REG_DMABUF_MR_##name)->data
    struct fake_object *pd = fake_object_find(context, (uint32_t)VALUE(PD_HANDLE), SIMNIC_PD);
    struct ibv_mr *mr = ibv_reg_dmabuf_mr(pd->model, VALUE(OFFSET), VALUE(LENGTH), VALUE(IOVA),
                                          (int)VALUE(FD), (int)VALUE(ACCESS_FLAGS));
    if (!mr)
        return errno;
    struct fake_object *object = sim_alloc(sizeof(*object));
    fake_object_add(object, context, SIMNIC_MR, mr);
    VALUE(HANDLE) = object->handle;
    *(uint32_t *)fake_pointer(VALUE(RESP_LKEY)) = mr->lkey;
    *(uint32_t *)fake_pointer(VALUE(RESP_RKEY)) = mr->lkey;
    return 0;
}

/* EPROTONOSUPPORT sends libibverbs to the older command, written to the descriptor. */
int fake_ioctl(struct fake_context *context, struct ib_uverbs_ioctl_hdr *header)
{
    if (header->object_id == UVERBS_OBJECT_DEVICE &&
        header->method_id == UVERBS_METHOD_QUERY_GID_ENTRY)
        return query_gid(context, header);
    if (header->object_id == UVERBS_OBJECT_MR && header->method_id == UVERBS_METHOD_REG_DMABUF_MR)
        return reg_dmabuf(context, header);
    return context->driver->ioctl ? context->driver->ioctl(context, header) : EPROTONOSUPPORT;
}
