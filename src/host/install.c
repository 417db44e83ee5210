#include "host/install.h"

#include "base/error.h"
#include "base/log.h"
#include "config/keys.h"
#include "host/files.h"
#include "host/tool.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BOOT_UNIT    "verve-roce.service"
#define HOTPLUG_UNIT "verve-roce@.service"
#define UNITS        "/etc/systemd/system"
#define RULES        "/etc/udev/rules.d"
#define RULE_FILE    RULES "/90-verve-roce.rules"
#define SYSTEMD_LIVE "/run/systemd/system"
#define BANNER       "# Written by verve-roce install; verve-roce uninstall removes it.\n"

#define UNIT_NEEDS                                                                                 \
    "Documentation=man:verve-roce(8)\n"                                                            \
    "Wants=sys-kernel-config.mount modprobe@rdma_cm.service\n"                                     \
    "After=sys-kernel-config.mount sys-kernel-debug.mount modprobe@rdma_cm.service\n"

/* The ':' before the program keeps systemd from expanding a '$' in its path. */
#define BOOT_UNIT_TEXT                                                                             \
    BANNER "[Unit]\n"                                                                              \
           "Description=RoCE settings of this host\n" UNIT_NEEDS "Wants=network-online.target\n"   \
           "After=network-online.target openibd.service\n\n"                                       \
           "[Service]\n"                                                                           \
           "Type=oneshot\n"                                                                        \
           "RemainAfterExit=yes\n"                                                                 \
           "ExecStart=\":%s\" apply --installed\n\n"                                               \
           "[Install]\n"                                                                           \
           "WantedBy=multi-user.target\n"

#define HOTPLUG_UNIT_TEXT                                                                          \
    BANNER "[Unit]\n"                                                                              \
           "Description=RoCE settings after device event %%i\n" UNIT_NEEDS "\n"                    \
           "[Service]\n"                                                                           \
           "Type=oneshot\n"                                                                        \
           "# The device and its interface may be about to be renamed.\n"                          \
           "ExecStartPre=-udevadm settle --timeout=30\n"                                           \
           "ExecStart=\":%s\" apply --installed --hotplug\n"

/* An instance for each event, or systemd would merge the start into a run that is under way and may
 * already have passed the device by. */
static const char rule_text[] =
    BANNER "ACTION!=\"remove\", SUBSYSTEM==\"infiniband\", "
           "TAG+=\"systemd\", ENV{SYSTEMD_WANTS}+=\"verve-roce@$env{SEQNUM}.service\"\n";

static const char *const stored_keys[] = {
    "tos",   "roce_mode", "link_mtu",  "force_tclass",      "selective_repeat",
    "rttcc", "ecn",       "cnp_dscp",  "cnp_priority",      "roce_version",
    "nccl",  "gid_index", "numa_node", "reserve_hugepages", "hugepage_size",
};

static int store_key(json_t *keys, const char *name, const struct settings *settings)
{
    struct text text = {0};
    key_format(key_find(name), settings, &text);
    return json_object_set_new(keys, name, json_string(text.chars));
}

static json_t *port_to_json(const struct port_settings *entry, bool excuse_missing)
{
    const struct settings *settings = &entry->settings;
    json_t *keys = json_object();
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(stored_keys); i++)
        error |= store_key(keys, stored_keys[i], settings);
    /* These choose NCCL's GID. */
    if (*settings->nic.netdev)
        error |= store_key(keys, "netdev", settings);
    else if (settings->nic.subnet.length)
        error |= store_key(keys, "subnet", settings);
    json_t *port =
        error ? NULL
              : json_pack("{ss si sb sO}", "device", entry->port.device, "port", entry->port.number,
                          "excuse_missing", excuse_missing, "config", keys);
    json_decref(keys);
    return port;
}

static int store(const struct list *chosen, bool excuse_missing)
{
    json_t *ports = json_array();
    int error = directory_make(AT("/etc/verve-roce"), 0755);
    list_for_each (node, chosen)
        if (!error &&
            json_array_append_new(ports, port_to_json(port_settings_of(node), excuse_missing)))
            error =
                fail(-ENOMEM, "cannot store the settings: out of memory, or a name is not UTF-8");
    if (!error)
        error = stored_list_write(AT(INSTALLED_FILE), "ports", ports);
    json_decref(ports);
    return error;
}

/* This program's path, as it must stand between double quotes in a unit. */
static int program_for_unit(char escaped[2 * PATH_MAX])
{
    char path[PATH_MAX];
    struct stat status;
    if (!realpath("/proc/self/exe", path) || stat(path, &status))
        return fail_errno("cannot find this program's own path");
    for (const char *at = path; *at; at++) {
        if ((unsigned char)*at < ' ' || strchr("\"'\\\x7f", *at))
            return fail(-EINVAL,
                        "systemd starts no program with a quote, backslash or control character "
                        "in its path; move %s",
                        path);
        if (*at == '%')
            *escaped++ = '%';
        *escaped++ = *at;
    }
    *escaped = '\0';
    if (status.st_uid || status.st_mode & (S_IWGRP | S_IWOTH))
        log_warning("the unit runs %s as root, but others can change that file", path);
    return 0;
}

static PRINTF_LIKE(2, 3) int write_unit(const char *name, const char *format, ...)
{
    char text[3 * PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    return file_replace(AT(UNITS "/%s", name), text, strlen(text));
}

/* `unit` may be NULL. */
static int systemctl(const char *verb, const char *unit)
{
    struct tool_output output;
    return tool_run((const char *[]){"systemctl", verb, unit, NULL}, &output);
}

/* By itself udev looks for new rules at most every 3 s, and would miss a device in between. */
static void reload_udev(void)
{
    struct tool_output output;
    if (tool_run((const char *[]){"udevadm", "control", "--reload", NULL}, &output))
        log_warning("a device that reappears is set up only while udev runs: %s", verve_errmsg());
}

int install(const struct list *chosen, bool excuse_missing)
{
    char program[2 * PATH_MAX];
    if (!file_exists(AT(SYSTEMD_LIVE)))
        return fail(-ENOPKG,
                    "systemd does not run this host; start `verve-roce apply` from its init");
    int error = program_for_unit(program);
    error = error ? error : store(chosen, excuse_missing);
    error = error ? error : directory_make(AT(UNITS), 0755);
    error = error ? error : write_unit(BOOT_UNIT, BOOT_UNIT_TEXT, program);
    error = error ? error : write_unit(HOTPLUG_UNIT, HOTPLUG_UNIT_TEXT, program);
    error = error ? error : directory_make(AT(RULES), 0755);
    error = error ? error : file_replace(AT(RULE_FILE), rule_text, strlen(rule_text));
    error = error ? error : systemctl("enable", BOOT_UNIT); /* which also reloads */
    if (!error)
        reload_udev();
    return error;
}

int uninstall(void)
{
    bool has_unit = file_exists(AT(UNITS "/" BOOT_UNIT));
    int error = has_unit ? systemctl("disable", BOOT_UNIT) : 0;
    error = error ? error : file_remove(AT(RULE_FILE));
    error = error ? error : file_remove(AT(UNITS "/" HOTPLUG_UNIT));
    error = error ? error : file_remove(AT(UNITS "/" BOOT_UNIT));
    error = error ? error : file_remove(AT(INSTALLED_FILE));
    rmdir(AT("/etc/verve-roce"));
    if (!error && has_unit && file_exists(AT(SYSTEMD_LIVE)))
        return systemctl("daemon-reload", NULL);
    return error;
}

int uninstall_devices(const struct list *chosen)
{
    json_t *ports = NULL;
    int error = stored_list_read(AT(INSTALLED_FILE), "ports", &ports);
    if (error)
        return error == -ENOENT ? 0 : error;
    for (size_t i = json_array_size(ports); i--;) {
        const char *device = json_string_value(json_object_get(json_array_get(ports, i), "device"));
        if (device && port_settings_have_device(device, chosen))
            json_array_remove(ports, i);
    }
    error = json_array_size(ports) ? stored_list_write(AT(INSTALLED_FILE), "ports", ports)
                                   : uninstall();
    json_decref(ports);
    return error;
}

static int keys_from_json(json_t *keys, struct settings *settings)
{
    verve_config *config = verve_config_new();
    if (!config)
        return -ENOMEM;
    int error = 0;
    for (void *at = json_object_iter(keys); at && !error; at = json_object_iter_next(keys, at))
        error = verve_config_set(config, json_object_iter_key(at),
                                 json_string_value(json_object_iter_value(at)));
    *settings = *config_settings(config);
    verve_config_free(config);
    return error;
}

static int port_from_json(json_t *object, struct list *chosen, bool hotplug, bool *excuse_missing)
{
    struct nic_request request = {.by = NIC_BY_DEVICE};
    struct settings settings;
    const char *device;
    json_t *keys;
    int excuse;
    if (json_unpack(object, "{ss si sb so}", "device", &device, "port", &request.port,
                    "excuse_missing", &excuse, "config", &keys) ||
        !json_is_object(keys))
        return fail(-EINVAL, "a port lacks device, port, excuse_missing or config");
    int error = keys_from_json(keys, &settings);
    if (error)
        return error;
    *excuse_missing = excuse;
    settings.host.nccl = settings.host.nccl && !hotplug;
    snprintf(request.device, sizeof(request.device), "%s", device);
    error = port_settings_add_named(chosen, &request, &settings, INSTALLED_FILE);
    if (error != -ENODEV || hotplug)
        return error == -ENODEV ? 0 : error;

    struct roce_port port = {.number = request.port};
    memcpy(port.device, request.device, sizeof(port.device));
    struct port_settings *entry = port_settings_add(chosen, &port, &settings, INSTALLED_FILE);
    if (entry)
        entry->absent = true;
    return entry ? 0 : -ENOMEM;
}

int installed_load(struct list *chosen, bool hotplug, bool *excuse_missing)
{
    json_t *ports = NULL;
    int error = stored_list_read(AT(INSTALLED_FILE), "ports", &ports);
    if (error)
        return error == -ENOENT ? fail(error, "nothing is installed; see `verve-roce install`")
                                : error;
    for (size_t i = 0; !error && i < json_array_size(ports); i++)
        error = port_from_json(json_array_get(ports, i), chosen, hotplug, excuse_missing);
    json_decref(ports);
    return error ? fail(error, INSTALLED_FILE ": %s; install again", verve_errmsg()) : 0;
}
