/* Settings that live in Mellanox registers. */
#include "host/mellanox.h"
#include "host/setting.h"

#include <errno.h>

/* With the algorithm in this slot disabled, the NIC uses ZTR-RTTCC. */
#define DCQCN_SLOT 15

static int read_accl(const struct setting *setting, const char *netdev, char *value)
{
    char pci[PCI_NAME_SIZE];
    bool on = false;
    int error = mellanox_function(netdev, pci);
    if (!error)
        error = accl_get(pci, setting->detail, &on);
    if (!error)
        value_set(value, on ? "on" : "off");
    return error;
}

static int write_accl(const struct setting *setting, const char *netdev, const char *value)
{
    char pci[PCI_NAME_SIZE];
    bool on;
    int error = value_to_switch(value, &on) ? -EINVAL : mellanox_function(netdev, pci);
    return error ? error : accl_set(pci, setting->detail, on);
}

#define ACCL(text, field, selector_stem, is_exclusive)                                             \
    {                                                                                              \
        .name = (text), .scope = SCOPE_LINK,                                                       \
        .detail = &(const struct accl_field){field, selector_stem "_field_select"},                \
        .read = read_accl, .write = write_accl, .exclusive = (is_exclusive),                       \
    }

const struct setting setting_adaptive_retransmission =
    ACCL("adaptive_retransmission", "roce_adp_retrans_en", "roce_adp_retrans", false);
const struct setting setting_tx_window =
    ACCL("tx_window", "roce_tx_window_en", "roce_tx_window", false);
const struct setting setting_slow_restart =
    ACCL("slow_restart", "roce_slow_restart_en", "roce_slow_restart", false);
const struct setting setting_adaptive_routing =
    ACCL("adaptive_routing", "adaptive_routing_forced_en", "adaptive_routing_forced_en", true);
const struct setting setting_selective_repeat =
    ACCL("selective_repeat", "selective_repeat_forced_en", "selective_repeat_forced_en", true);

static int read_rttcc(const struct setting *setting, const char *netdev, char *value)
{
    (void)setting;
    char pci[PCI_NAME_SIZE];
    bool dcqcn = false;
    int error = mellanox_function(netdev, pci);
    if (!error)
        error = ppcc_get(pci, DCQCN_SLOT, &dcqcn);
    if (!error)
        value_set(value, dcqcn ? "off" : "on");
    return error;
}

static int write_rttcc(const struct setting *setting, const char *netdev, const char *value)
{
    (void)setting;
    char pci[PCI_NAME_SIZE];
    bool on;
    int error = value_to_switch(value, &on) ? -EINVAL : mellanox_function(netdev, pci);
    return error ? error : ppcc_set(pci, DCQCN_SLOT, !on);
}

const struct setting setting_rttcc = {
    .name = "rttcc",
    .scope = SCOPE_LINK,
    .read = read_rttcc,
    .write = write_rttcc,
};
