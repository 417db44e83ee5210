#include "verbs/device/distance.h"

#include "verbs/device/made_up.h"

TestSuite(distance, .fini = made_up_down);

Test(distance, pci_address_parse__takes_each_tools_spelling)
{
    const char *const same[] = {"0000:3b:00.1", "0000:3B:00.1", "00000000:3B:00.1", "3b:00.1"};
    const char *const bad[] = {"", "3b", "0000:3b:00", "0:3b:20.0", "3b:00.1/..", "-1:00.0"};
    char address[PCI_ADDRESS_SIZE];
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        cr_assert_eq(pci_address_parse(address, same[i]), 0);
        cr_assert_str_eq(address, same[0]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_assert_eq(pci_address_parse(address, bad[i]), -EINVAL, "%s", bad[i]);
}

/* Makes the function, and each bridge above it. */
static void add_function(struct text *folder, const char *path, const char *node)
{
    struct surveyed_port *port = &host.ports[0];
    for (size_t len = strlen("pci0/"); len <= strlen(path); len++) {
        struct text file = {0};
        text_add(&file, "%.*s/class", (int)len, path);
        if (path[len] == '/' || !path[len])
            write_sysfs(port, file.chars, "0x060400");
    }
    struct text file = {0};
    text_add(&file, "%s/numa_node", path);
    write_sysfs(port, file.chars, node);
    text_add(folder, "%s/%s", port->path, path);
}

Test(distance, distance_between__goes_by_switch_and_then_by_node)
{
    static const struct {
        const char *path, *node;
        enum distance distance;
    } others[] = {
        {"pci0/root1/up/down2/gpu", "0", DISTANCE_SAME_SWITCH},
        {"pci0/root1/upper/gpu", "0", DISTANCE_SAME_NODE},
        {"pci0/root2/up/down1/gpu", "0", DISTANCE_SAME_NODE},
        {"pci1/root1/up/down1/gpu", "1", DISTANCE_FAR},
        {"pci2/root1/gpu", "-1", DISTANCE_SAME_NODE},
    };
    add_four_nics();
    struct text nic = {0};
    add_function(&nic, "pci0/root1/up/down1/nic", "0");
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        struct text other = {0};
        add_function(&other, others[i].path, others[i].node);
        cr_expect_eq(distance_between(nic.chars, other.chars), others[i].distance, "%zu", i);
    }
    cr_expect_eq(distance_between(nic.chars, "/nonexistent"), DISTANCE_SAME_NODE);
}
