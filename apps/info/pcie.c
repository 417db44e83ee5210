/* The card's PCIe link, and the switches between it and the GPUs. */
#include "base/sysfs.h"
#include "info/info.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ACS_REDIRECTS (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC)

/* How many an extended configuration space has room for; a damaged list may be a loop. */
#define CAPABILITIES_MAX ((PCI_CFG_SPACE_EXP_SIZE - PCI_CFG_SPACE_SIZE) / 8)

struct pcie_link {
    double speed;    /* GT/s on each lane; 0: unknown */
    long long width; /* lanes; 0: unknown */
};

/* `which` is "current" or "max". A virtual function has no link of its own. */
static struct pcie_link read_pcie(const struct surveyed_port *port, const char *which)
{
    static const char *const functions[] = {"device/physfn", "device"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        char speed[SYSFS_LINE_SIZE];
        sysfs_line(speed, "%s/%s/%s_link_speed", port->path, functions[i], which);
        struct pcie_link link = {
            .speed = strtod(speed, NULL),
            .width = sysfs_number(0, "%s/%s/%s_link_width", port->path, functions[i], which),
        };
        if (link.speed > 0 && link.width > 0)
            return link;
    }
    return (struct pcie_link){0};
}

/* After line coding, before packet overhead. */
static double pcie_gbps(struct pcie_link link)
{
    return link.speed * (double)link.width * (link.speed < 8 ? 0.8 : 128.0 / 130);
}

static json_t *pcie_json(struct pcie_link link)
{
    return link.width ? json_pack("{sf sI}", "speed_gts", link.speed, "width", link.width)
                      : json_null();
}

static bool read_word(int fd, unsigned offset, uint32_t *word)
{
    bool read = pread(fd, word, sizeof(*word), offset) == sizeof(*word);
    *word = le32toh(*word);
    return read;
}

/* 0 if the bridge has no ACS. -1 if that is not known: all but root get only the first 64 bytes. */
static int read_acs_control(const char *bridge)
{
    struct text path = {0};
    text_add(&path, "%s/config", bridge);
    int fd = open(path.chars, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    uint32_t word = 0;
    int control = read_word(fd, PCI_CFG_SPACE_SIZE - sizeof(word), &word) ? 0 : -1;
    unsigned at = PCI_CFG_SPACE_SIZE;
    for (int i = 0; i < CAPABILITIES_MAX && at && read_word(fd, at, &word); i++) {
        if (PCI_EXT_CAP_ID(word) == PCI_EXT_CAP_ID_ACS) {
            control = read_word(fd, at + PCI_ACS_CAP, &word) ? (int)(word >> 16) : -1;
            break;
        }
        at = PCI_EXT_CAP_NEXT(word);
    }
    close(fd);
    return control;
}

/* Shortens `path` to the bridge above it. False, with `path` spoilt, if there is none. */
static bool go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash && sysfs_number(-1, "%s/class", path) >= 0;
}

/* Sets a key in `ports` for each switch port above `function` that sends peer-to-peer traffic to
 * the root complex, and leaves the root port in `top`. False if one of them cannot be read. */
static bool find_redirects(json_t *ports, const char *function, char top[PATH_MAX])
{
    char above[PATH_MAX];
    snprintf(above, sizeof(above), "%s", function);
    bool known = true;
    /* Neither the function itself nor the root port is a switch port. */
    for (int depth = 0; memcpy(top, above, PATH_MAX) && go_up(above); depth++) {
        int control = depth ? read_acs_control(top) : 0;
        known &= control >= 0;
        if (control > 0 && (control & ACS_REDIRECTS))
            json_object_set_new(ports, strrchr(top, '/') + 1, json_true());
    }
    return known;
}

/* Those on the way to the NIC, and to the GPUs under the same root port. NULL: not known. */
static json_t *acs_redirects(const char *nic, const struct gpus *gpus, bool *gpu_near)
{
    char top[PATH_MAX];
    json_t *ports = json_object();
    bool known = find_redirects(ports, nic, top);
    size_t len = strlen(top);
    for (size_t i = 0; i < json_array_size(gpus->paths); i++) {
        const char *gpu = json_string_value(json_array_get(gpus->paths, i));
        char same_top[PATH_MAX];
        if (strncmp(gpu, top, len) != 0 || gpu[len] != '/')
            continue;
        *gpu_near = true;
        known &= find_redirects(ports, gpu, same_top);
    }
    json_t *names = known ? json_array() : NULL;
    for (void *at = json_object_iter(ports); names && at; at = json_object_iter_next(ports, at))
        json_array_append_new(names, json_string(json_object_iter_key(at)));
    json_decref(ports);
    return names;
}

static void add_acs(json_t *pcie, json_t *checks, const char *nic, const struct gpus *gpus)
{
    bool gpu_near = false;
    json_t *redirects = nic ? acs_redirects(nic, gpus, &gpu_near) : NULL;
    struct text names = {0};
    for (size_t i = 0; i < json_array_size(redirects); i++) {
        text_separate(&names, ", ");
        text_add(&names, "%s", json_string_value(json_array_get(redirects, i)));
    }
    if (gpu_near && names.len)
        check_add(checks, "acs", CHECK_WARNING,
                  "ACS on %s sends traffic between the NIC and its GPU through the CPU; unless "
                  "virtual machines need it, turn it off in the BIOS or with the kernel's "
                  "pci=disable_acs_redir=",
                  names.chars);
    json_object_set_new(pcie, "acs_redirects", redirects ? redirects : json_null());
}

static void check_link(json_t *checks, struct pcie_link now, struct pcie_link best,
                       double port_gbps)
{
    if (now.width < best.width || now.speed < best.speed)
        check_add(
            checks, "pcie", CHECK_WARNING,
            "the link runs at %g GT/s x%lld, and the card can do %g GT/s x%lld; reseat it, or "
            "move it to a better slot",
            now.speed, now.width, best.speed, best.width);
    if (pcie_gbps(now) < port_gbps)
        check_add(checks, "pcie", CHECK_WARNING,
                  "PCIe carries at most %.0f Gb/s, less than the port's %g Gb/s", pcie_gbps(now),
                  port_gbps);
}

json_t *pcie_of_port(json_t *checks, const struct surveyed_port *port, double port_gbps,
                     const struct gpus *gpus)
{
    struct pcie_link now = read_pcie(port, "current");
    struct pcie_link best = read_pcie(port, "max");
    if (now.width)
        check_link(checks, now, best, port_gbps);

    struct text link = {0};
    char function[PATH_MAX];
    text_add(&link, "%s/device", port->path);
    bool on_pci = sysfs_number(-1, "%s/class", link.chars) >= 0 && realpath(link.chars, function);
    json_t *pcie = json_pack("{so so}", "current", pcie_json(now), "capable", pcie_json(best));
    add_acs(pcie, checks, on_pci ? function : NULL, gpus);
    return pcie;
}
