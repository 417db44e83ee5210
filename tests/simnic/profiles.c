/* The kinds of NIC, and the awkward fabric that each starts with. */
#include "simnic/internal.h"

#include <stdio.h>

#define MLX5                                                                                       \
    .name_prefix = "mlx5_", .vendor_id = 0x02c9, .inline_ud = 956, .inline_rc = 828,               \
    .max_sge = 30, .max_srq_sge = 31, .max_qp_wr = 32768, .max_srq_wr = 32767,                     \
    .max_message = 1U << 30, .max_qp = 131072, .max_ah = INT32_MAX, .max_srq = 1 << 23,            \
    .max_cqe = (1 << 22) - 1, .max_reads = 16, .timeout_floor = 16, .arm_needs_event = true,       \
    .thread_domains = true

const char *const simnic_profiles[] = {"mlx5-roce", "mlx5-ib", "bnxt_re", "irdma", "rxe", NULL};

static const struct simnic_model models[] = {
    {.profile = "mlx5-roce", MLX5, .roce_v1 = true, .gid_slots = 255},
    {.profile = "mlx5-ib", MLX5, .infiniband = true, .gid_slots = 8},
    {
        .profile = "bnxt_re",
        .name_prefix = "bnxt_re",
        .vendor_id = 0x14e4,
        .roce_v1 = true,
        .gid_slots = 256,
        .inline_ud = 96,
        .inline_rc = 96,
        .max_sge = 6,
        .max_srq_sge = 6,
        .max_qp_wr = 65407,
        .max_srq_wr = 65534,
        .max_message = 1U << 30,
        .max_qp = 65536,
        .max_ah = 65536,
        .max_srq = 8192,
        .max_cqe = (1 << 20) - 1,
        .max_reads = 126,
        .corrupts_src_qp = true,
        .no_cq_resize = true,
        .short_cqes = true,
        .vlan_in_ud_length = true,
        .reset_mixes_up_ids = true,
        .fixed_ud_mtu = true,
        .doorbell_per_receive = true,
        .numa_node = -1,
    },
    {
        .profile = "irdma",
        .name_prefix = "irdma",
        .vendor_id = 0x8086,
        .gid_slots = 32,
        .inline_ud = 101,
        .inline_rc = 101,
        .max_sge = 13,
        .max_qp_wr = 4063,
        .max_message = INT32_MAX,
        .max_qp = 16381,
        .max_ah = 65536,
        .max_cqe = (1 << 20) - 2,
        .max_reads = 127,
        .reset_means_error = true,
        .priority_from_tos = true,
        .fixed_ud_mtu = true,
    },
    {
        .profile = "rxe",
        .name_prefix = "rxe",
        .vendor_id = 0xffffff,
        .gid_slots = 1024,
        .inline_ud = 512,
        .inline_rc = 512,
        .max_sge = 32,
        .max_srq_sge = 27,
        .max_qp_wr = 1 << 20,
        .max_srq_wr = 1 << 20,
        .max_message = 8 << 20,
        .max_qp = (1 << 20) - 16,
        .max_ah = 32767,
        .max_srq = 917503,
        .max_cqe = 32767,
        .max_reads = 128,
        .software = true,
        .keeps_completions_of_destroyed_qp = true,
        .no_last_wqe_event = true,
        .numa_node = -2,
    },
};

const struct simnic_model *sim_find_model(const char *profile)
{
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        if (strcmp(models[i].profile, profile) == 0)
            return &models[i];
    }
    sim_misuse("no profile \"%s\"; use mlx5-roce, mlx5-ib, bnxt_re, irdma or rxe", profile);
}

struct simnic_model simnic_model(const char *profile)
{
    HOLD_FABRIC();
    return profile ? *sim_find_model(profile) : sim.model;
}

static struct simnic_port *add_default_port(const struct simnic_model *model, int device_number,
                                            enum ibv_port_state state)
{
    char name[IBV_SYSFS_NAME_MAX];
    snprintf(name, sizeof(name), "%s%d", model->name_prefix, device_number);
    struct simnic_port *port = sim_add_port(name, model);
    port->attr.state = state;
    sim_sysfs_update_port(port);
    if (!model->infiniband)
        sim_add_link_local(port);
    return port;
}

void sim_build_default_fabric(void)
{
    add_default_port(&sim.model, 0, IBV_PORT_DOWN);
    if (!sim.model.software)
        add_default_port(&sim.model, 1, IBV_PORT_DOWN);
    struct simnic_port *active = add_default_port(&sim.model, 1, IBV_PORT_ACTIVE);
    if (sim.model.infiniband) {
        sim_set_ipoib(active, "192.0.2.1/24");
    } else {
        sim_add_address(active, 4,
                        (struct simnic_gid){.address = "198.51.100.7/24", .foreign = true});
        sim_add_address(active, 8, (struct simnic_gid){.address = "192.0.2.1/24"});
    }

    /* Cabled, but no subnet manager has configured it. */
    add_default_port(sim_find_model("mlx5-ib"), 10, IBV_PORT_INIT)->attr.lid = 0;

    struct simnic_model iwarp = *sim_find_model("irdma");
    iwarp.iwarp = true;
    add_default_port(&iwarp, 9, IBV_PORT_DOWN);
}
