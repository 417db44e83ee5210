/* How far memory is from a NIC. */
#ifndef VERVE_VERBS_DEVICE_DISTANCE_H
#define VERVE_VERBS_DEVICE_DISTANCE_H

enum distance {
    DISTANCE_SAME_SWITCH,
    DISTANCE_SAME_NODE, /* or unknown */
    DISTANCE_FAR,
};

#define PCI_ADDRESS_SIZE 24
#define PCI_FOLDER       "/sys/bus/pci/devices"

/* From how lspci, CUDA or nvidia-smi write an address to how sysfs does: "0000:3b:00.0". */
int pci_address_parse(char address[PCI_ADDRESS_SIZE], const char *text);

/* Between the PCI functions that have these folders in sysfs. */
enum distance distance_between(const char *one, const char *other);

/* From a NIC on `nic_node` (-1: unknown) to the page of host memory at `address`. */
enum distance distance_to_page(int nic_node, void *address);

#endif
