/* The systemd units that apply the settings at boot and when a device appears. They replay a copy
 * of the settings, so that no user's text but the program's path stands in a unit or a rule. */
#ifndef VERVE_HOST_INSTALL_H
#define VERVE_HOST_INSTALL_H

#include "host/port_settings.h"

#define INSTALLED_FILE "/etc/verve-roce/installed.json"

/* Replaces any earlier installation. `excuse_missing` is for plan_excuse_missing at each replay. */
int install(const struct list *chosen, bool excuse_missing);

/* Harmless if nothing is installed. */
int uninstall(void);

/* Takes the devices of `chosen` out of the installation, and removes it if none is left. */
int uninstall_devices(const struct list *chosen);

/* With `hotplug`, leaves out the ports that are absent, and NCCL, whose GID may not exist yet.
 * -ENOENT if nothing is installed. */
int installed_load(struct list *chosen, bool hotplug, bool *excuse_missing);

#endif
