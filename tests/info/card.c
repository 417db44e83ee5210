/* card.c, pcie.c and gpu.c, on a made-up tree: a NIC and a GPU under one PCIe switch. */
#include "info/rig.h"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <unistd.h>

#define ROOT_PORT "sys/devices/pci0000:10/0000:10:01.0"
#define UPSTREAM  ROOT_PORT "/0000:11:00.0"
#define NIC_PORT  UPSTREAM "/0000:12:00.0"
#define GPU_PORT  UPSTREAM "/0000:12:01.0"
#define NIC       NIC_PORT "/0000:13:00.0"
#define GPU       GPU_PORT "/0000:14:00.0"

static struct surveyed_port *port;

static const char *at(struct text *path, const char *name, const char *file)
{
    text_add(path, "%s/%s%s", port->path, name, file);
    return path->chars;
}

/* ACS comes after another capability. `size` is 64 for a reader who is not root. */
static void write_config(const char *bridge, uint16_t acs_control, size_t size)
{
    uint32_t space[PCI_CFG_SPACE_EXP_SIZE / 4] = {
        [0x100 / 4] = 0x148U << 20 | PCI_EXT_CAP_ID_ERR,
        [0x148 / 4] = PCI_EXT_CAP_ID_ACS,
        [0x14c / 4] = (uint32_t)acs_control << 16 | 0x5f,
    };
    int fd = open(at(&(struct text){0}, bridge, "/config"), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    cr_assert_eq(write(fd, space, size), (ssize_t)size);
    close(fd);
}

static void add_link(const char *name, const char *target)
{
    cr_assert_eq(symlink(at(&(struct text){0}, target, ""), at(&(struct text){0}, name, "")), 0);
}

static void set_up(void)
{
    static const char *const bridges[] = {ROOT_PORT, UPSTREAM, NIC_PORT, GPU_PORT};
    port = add_connectx("mlx5_0", 1, IBV_PORT_ACTIVE, ETHTOOL_NETDEV, "10.0.0.1");
    write_sysfs(port, "ports/1/rate", "400 Gb/sec (4X NDR)");
    for (size_t i = 0; i < COUNT_OF(bridges); i++) {
        struct text class = {0};
        text_add(&class, "%s/class", bridges[i]);
        write_sysfs(port, class.chars, "0x060400");
        write_config(bridges[i], i ? PCI_ACS_SV : 0x1d, PCI_CFG_SPACE_EXP_SIZE);
    }
    write_sysfs(port, NIC "/class", "0x020000");
    write_sysfs(port, GPU "/class", "0x030200");
    write_sysfs(port, GPU "/vendor", "0x10de");
    write_sysfs(port, "sys/bus/pci/devices/0000:03:00.0/class", "0x030000"); /* the BMC's */
    write_sysfs(port, "sys/bus/pci/devices/0000:03:00.0/vendor", "0x1a03");
    write_sysfs(port, "proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module");
    add_link("device", NIC);
    add_link("sys/bus/pci/devices/0000:14:00.0", GPU);
}

TestSuite(card, .init = set_up, .fini = made_up_down);

static void expect_report(const char *wanted)
{
    struct machine machine = {.survey = &host};
    gpus_find(&machine.gpus, port->path);
    json_t *report = json_pack("{s[] s[]}", "ports", "checks");
    for (size_t i = 0; i < host.count; i++) {
        json_t *json = report_port(&host.ports[i]);
        json_object_set_new(json, "selected", json_boolean(&host.ports[i] == port));
        json_array_append_new(json_object_get(report, "ports"), json);
    }
    cards_describe(report, json_object_get(report, "checks"), &machine);
    expect_json(report, wanted);
    json_decref(report);
    gpus_free(&machine.gpus);
}

Test(card, cards_describe__a_sound_gpu_host)
{
    expect_report("'checks':[]");
    expect_report("'gpus':{'count':1,'dma_buf':true,'peer_memory':null}");
    expect_report("'capable':{'speed_gbps':400.0,'width':4}");
    expect_report("'acs_redirects':[]");
}

Test(card, cards_describe__a_link_below_the_cards_speed_or_width)
{
    write_sysfs(port, "ports/1/rate", "100 Gb/sec (1X NDR)");
    expect_report("the link runs at 100 Gb/s, and the card can do 400 Gb/s");
    expect_report("!one lane");
    port->kind = PORT_INFINIBAND;
    expect_report("one lane");
    expect_report("'width':1}");
}

Test(card, cards_describe__acs_on_either_side_of_the_switch)
{
    write_config(GPU_PORT, 0x1d, PCI_CFG_SPACE_EXP_SIZE);
    expect_report("ACS on 0000:12:01.0 sends");
    write_config(NIC_PORT, PCI_ACS_RR, PCI_CFG_SPACE_EXP_SIZE);
    expect_report("'acs_redirects':['0000:12:00.0','0000:12:01.0']");
    write_sysfs(port, GPU "/class", "0x010802");
    expect_report("'acs_redirects':['0000:12:00.0']");
    expect_report("'checks':[]");
    write_config(NIC_PORT, PCI_ACS_RR, 64);
    expect_report("'acs_redirects':null");
}

Test(card, cards_describe__gpu_memory_needs_peer_memory_or_dma_buf)
{
    write_sysfs(port, "proc/driver/nvidia/version",
                "NVRM version: NVIDIA UNIX x86_64 Kernel Module");
    expect_report("the GPU's driver has no dma-buf");
    write_sysfs(port, "sys/module/nvidia_peermem/version", "550");
    expect_report("'peer_memory':'nvidia_peermem'");
    expect_report("'checks':[]");
}

Test(card, check_gpu_memory__a_nic_without_dma_buf)
{
    struct gpus gpus;
    gpus_find(&gpus, port->path);
    json_t *checks = json_array();
    check_gpu_memory(checks, &gpus, json_true());
    cr_expect_eq(json_array_size(checks), 0);
    check_gpu_memory(checks, &gpus, json_false());
    expect_json(checks, "the NIC's driver has no dma-buf");
    json_decref(checks);
    gpus_free(&gpus);
}

Test(card, cards_describe__firmware_that_differs_on_one_model)
{
    struct surveyed_port *other = add_connectx("mlx5_1", 1, IBV_PORT_ACTIVE, "eth1", "10.0.1.1");
    snprintf(port->firmware, sizeof(port->firmware), "28.39.1002");
    snprintf(other->firmware, sizeof(other->firmware), "28.36.1010");
    write_sysfs(port, "board_id", "MT_0000000838");
    write_sysfs(other, "board_id", "MT_0000000359");
    expect_report("'checks':[]");
    write_sysfs(other, "board_id", "MT_0000000838");
    expect_report("mlx5_0 has firmware 28.39.1002, but mlx5_1, the same model, has 28.36.1010");
}
