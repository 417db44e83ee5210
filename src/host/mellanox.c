#include "host/mellanox.h"

#include "base/error.h"
#include "host/files.h"
#include "host/tool.h"
#include "verve.h"

#include <errno.h>
#include <string.h>

/* PPCC goes in raw form, byte.bit:width=value. Its named form needs another set of indexes in
 * nearly every release of mstflint, and has no way to ask for the status in the older ones. */
#define PPCC_ID      "0x506e"
#define PPCC_LENGTH  "0xfc"
#define PPCC_ADDRESS "0x0.16:8=1,0x4.0:4=%u" /* local_port, algo_slot */
#define PPCC_COMMAND "0x0.0:8=%u"
#define PPCC_VALUE   "0x00000008"

enum ppcc_command {
    PPCC_ENABLE = 1,
    PPCC_DISABLE = 2,
    PPCC_STATUS = 3,
};

int mellanox_function(const char *netdev, char pci[PCI_NAME_SIZE])
{
    char driver[32];
    link_name(AT(NETDEVS "/%s/device/driver", netdev), driver, sizeof(driver));
    if (strcmp(driver, "mlx5_core") != 0)
        return fail(-EOPNOTSUPP, "only mlx5 physical functions have this");
    if (file_exists(AT(NETDEVS "/%s/device/physfn", netdev)))
        return fail(-EOPNOTSUPP, "%s is a virtual function; set this on its physical one", netdev);
    link_name(AT(NETDEVS "/%s/device", netdev), pci, PCI_NAME_SIZE);
    return 0;
}

/* argv[0] is mstflint's name for the tool, and `mft_name` is MFT's. */
static int run(const char *argv[], const char *mft_name, struct tool_output *output)
{
    static const char *const lacks[] = {"not supported", "doesn't support", "NOT_SUPP",
                                        "Can't find access register"};
    if (tool_present(mft_name))
        argv[0] = mft_name;
    int error = tool_run(argv, output);
    if (error == -ENOPKG)
        return fail(error, "neither %s nor %s is installed; install mstflint", argv[0], mft_name);
    for (size_t i = 0; error == -EIO && i < COUNT_OF(lacks); i++)
        if (strstr(verve_errmsg(), lacks[i]))
            return -EOPNOTSUPP;
    return error;
}

/* Finds the row "name | 0x...". */
static bool table_value(const struct tool_output *output, const char *name, uint32_t *value)
{
    for (const char *line = output->text; *line; line += strspn(line, "\n")) {
        if (!strncmp(line, name, strlen(name))) {
            const char *bar = line + strlen(name) + strspn(line + strlen(name), " \t");
            char *end = NULL;
            if (*bar == '|')
                *value = (uint32_t)strtoul(bar + 1, &end, 16);
            if (end > bar + 1)
                return true;
        }
        line += strcspn(line, "\n");
    }
    return false;
}

int accl_get(const char *pci, const struct accl_field *field, bool *on)
{
    const char *argv[] = {"mstreg", "-d", pci, "--reg_name", "ROCE_ACCL", "--get", NULL};
    struct tool_output output;
    uint32_t configurable;
    uint32_t value;
    int error = run(argv, "mlxreg", &output);
    if (error)
        return error;
    if (!strstr(output.text, "Field Name"))
        return fail(-EPROTO, "%s printed no table for ROCE_ACCL", argv[0]);
    if (!table_value(&output, field->selector, &configurable) ||
        !table_value(&output, field->value, &value))
        return fail(-ENOPKG, "this %s does not know %s; install a newer one", argv[0],
                    field->value);
    if (!configurable)
        return fail(-EOPNOTSUPP, "the firmware has no %s", field->value);
    *on = value;
    return 0;
}

int accl_set(const char *pci, const struct accl_field *field, bool on)
{
    char fields[160];
    snprintf(fields, sizeof(fields), "%s=1,%s=%d", field->selector, field->value, on);
    const char *argv[] = {"mstreg", "-d",   pci,     "--reg_name", "ROCE_ACCL",
                          "--set",  fields, "--yes", NULL};
    struct tool_output output;
    return run(argv, "mlxreg", &output);
}

int ppcc_get(const char *pci, unsigned slot, bool *enabled)
{
    char indexes[64];
    snprintf(indexes, sizeof(indexes), PPCC_ADDRESS "," PPCC_COMMAND, slot, PPCC_STATUS);
    const char *argv[] = {"mstreg",    "-d",        pci,     "--reg_id", PPCC_ID, "--reg_len",
                          PPCC_LENGTH, "--indexes", indexes, "--get",    NULL};
    struct tool_output output;
    uint32_t value;
    int error = run(argv, "mlxreg", &output);
    if (error)
        return error;
    if (!table_value(&output, PPCC_VALUE, &value))
        return fail(-EPROTO, "%s printed no table for PPCC", argv[0]);
    *enabled = value & 1;
    return 0;
}

int ppcc_set(const char *pci, unsigned slot, bool enabled)
{
    char indexes[64];
    char command[32];
    snprintf(indexes, sizeof(indexes), PPCC_ADDRESS, slot);
    snprintf(command, sizeof(command), PPCC_COMMAND, enabled ? PPCC_ENABLE : PPCC_DISABLE);
    const char *argv[] = {"mstreg",    "-d",        pci,         "--reg_id", PPCC_ID,
                          "--reg_len", PPCC_LENGTH, "--indexes", indexes,    "--set",
                          command,     "--yes",     NULL};
    struct tool_output output;
    return run(argv, "mlxreg", &output);
}

/* The word that comes `after` words after `first` on its line, or NULL. Cuts up `text`. */
static const char *word_after(char *text, const char *first, int after)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        char *rest;
        const char *word = strtok_r(line, " \t", &rest);
        while (word && strcmp(word, first) != 0)
            word = strtok_r(NULL, " \t", &rest);
        for (int i = 0; word && i < after; i++)
            word = strtok_r(NULL, " \t", &rest);
        if (word)
            return word;
    }
    return NULL;
}

int firmware_config_get(const char *pci, const char *name, uint32_t *value)
{
    const char *argv[] = {"mstconfig", "-d", pci, "-e", "q", name, NULL};
    struct tool_output output;
    int error = run(argv, "mlxconfig", &output);
    if (error)
        return error;
    /* The columns are Default, Current and Next Boot, but firmware may lack either of the first. */
    const char *header = strstr(output.text, "Configurations:");
    const char *current = header ? memmem(header, strcspn(header, "\n"), "Current", 7) : NULL;
    if (!current)
        return fail(-EPROTO, "%s does not show the current value of %s", argv[0], name);
    int column = memmem(header, (size_t)(current - header), "Default", 7) ? 2 : 1;

    const char *word = word_after(output.text, name, column);
    const char *digits = word && strchr(word, '(') ? strrchr(word, '(') + 1 : word;
    char *end = NULL;
    if (digits)
        *value = (uint32_t)strtoul(digits, &end, 0);
    return end > digits ? 0 : fail(-EPROTO, "%s printed no value for %s", argv[0], name);
}
