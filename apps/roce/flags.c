/* What the commands' flags have in common. */
#include "roce.h"

#include <string.h>

const char roce_usage[] =
    "Usage: verve-roce COMMAND [OPTION]...\n"
    "Sets up a host for RoCE, and prints the switch commands that match.\n\n"
    "  plan        show the current settings against the wanted ones; changes nothing\n"
    "  apply       save what differs, write it and read it back\n"
    "  check       as plan, but exit with 1 if anything differs\n"
    "  restore     bring back what apply replaced\n"
    "  install     apply these settings at boot, and when a device appears\n"
    "  uninstall   stop doing that; leaves the NICs as they are\n"
    "  doroce      take the command line of doRoCE.sh (see verve-roce doroce --help)\n"
    "  switch      print a script for a Spectrum switch under Linux's mlxsw driver\n"
    "  headroom    compute the buffer that a lossless switch port needs\n\n"
    "Options of the host commands:\n"
    "  -d, --ib-dev A,B        these devices, instead of those in the configuration\n"
    "      --all               every RoCE device\n"
    "      --installed         plan, apply or check what install stored\n"
    "      --hotplug           with --installed: pass over absent devices and NCCL\n"
    "      --prometheus FILE   with check: write metrics to FILE, or with - print them\n"
    "  -v, --verbose           show each write, and the tools' commands and output\n\n"
    "Options of switch and headroom:\n"
    "      --asic NAME         spc1, spc2, spc3 or spc4 (spc1)\n"
    "      --linerate RATE     10G, 25G, 40G, 50G, 100G, 200G, 400G or 800G (100G)\n"
    "      --mtu BYTES         of the switch port (link_mtu, or else 9000)\n"
    "      --cable-length M    in metres (1)\n"
    "      --peer-mtu BYTES    of the other end (the same)\n"
    "      --gearbox NAME      none, abir, amos or inphi (none)\n"
    "      --macsec            the port uses MACsec\n\n"
    "Options of switch:\n"
    "      --ports A,B         the switch's interfaces (the script's arguments); takes ranges,\n"
    "                          rates and lengths, as in swp[1-16],swp[17-20]:400G:30m\n"
    "      --devlink HANDLE    the chip, as pci/0000:03:00.0 (that of the first port)\n"
    "      --buffer-size SIZE  its whole shared buffer (as the switch reports it)\n"
    "      --check             print a script that reads the settings back\n";

void names_add(struct names *names, const char *flag, const char *list)
{
    size_t before = names->count;
    char *rest = (char *)list;
    for (char *name; (name = strsep(&rest, ", \t\n"));) {
        if (*name && names->count == NAMES_MAX)
            app_usage_error("%s takes at most %d names", flag, NAMES_MAX);
        if (*name)
            names->items[names->count++] = name;
    }
    if (names->count == before)
        app_usage_error("%s needs a name", flag);
}
