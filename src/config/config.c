/* The verve_config_* functions, and what the rest of the library asks of a configuration. */
#include "base/error.h"
#include "config/file.h"
#include "config/layer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TOP_OF_FILE (-1)

verve_config *verve_config_new(void)
{
    verve_config *config = malloc(sizeof(*config));
    if (config)
        config_reset(config);
    else
        error_set("out of memory for a configuration");
    return config;
}

void verve_config_free(verve_config *config)
{
    free(config);
}

int verve_config_set(verve_config *config, const char *key, const char *value)
{
    if (!config || !key || !value)
        return fail(-EINVAL, "verve_config_set needs a configuration, a key and a value");
    const struct config_key *found = key_find(key);
    if (!found)
        return -EINVAL;
    verve_config changed = *config;
    int error = layer_set(&(struct layer){.config = &changed}, found, value);
    if (!error)
        *config = changed;
    return error;
}

int verve_config_get(const verve_config *config, const char *key, char *value, size_t size)
{
    if (!config || !key || (!value && size))
        return fail(-EINVAL, "verve_config_get needs a configuration, a key and a buffer");
    const struct config_key *found = key_find(key);
    if (!found)
        return -EINVAL;
    struct text text = {0};
    key_format(found, &config->settings, &text);
    return snprintf(value, size, "%s", text.chars);
}

static int apply_section(const struct config_file *file, int profile, struct layer *layer)
{
    for (size_t i = 0; i < file->entry_count; i++) {
        const struct config_entry *entry = &file->entries[i];
        int error = entry->profile == profile ? layer_set(layer, entry->key, entry->value) : 0;
        if (error)
            return fail(error, "%s:%u: %s", file->path, entry->line, verve_errmsg());
    }
    return 0;
}

/* A mistake in any profile is reported now, not on the one host that uses it. */
static int read_and_check(struct config_file *file, const char *path)
{
    int error = config_file_read(file, path);
    for (int profile = TOP_OF_FILE; !error && profile < file->profile_count; profile++) {
        verve_config scratch;
        config_reset(&scratch);
        error = apply_section(file, profile, &(struct layer){.config = &scratch});
    }
    return error;
}

static int refuse_profile(const struct config_file *file, const char *name)
{
    if (!file->path)
        return fail(-EINVAL,
                    "profile '%.64s' needs a configuration file; name one, set VERVE_CONFIG or "
                    "create /etc/verve.conf",
                    name);
    struct nearest nearest = {.typed = name};
    struct text names = {0};
    for (int i = 0; i < file->profile_count; i++) {
        nearest_offer(&nearest, file->profiles[i]);
        text_separate(&names, ", ");
        text_add(&names, "%s", file->profiles[i]);
    }
    if (!nearest.name)
        return fail(-EINVAL, "%s has no profile '%.64s', nor any other", file->path, name);
    return fail(-EINVAL, "%s has no profile '%.64s'; did you mean '%s'? It has %s", file->path,
                name, nearest.name, names.chars);
}

/* Python's and Samba's names for the section that applies to all. */
static bool is_global(const char *section)
{
    return strcasecmp(section, "default") == 0 || strcasecmp(section, "global") == 0;
}

static int apply_layers(verve_config *config, const struct config_file *file, const char *profile)
{
    struct layer named = {.config = config};
    int error = apply_section(file, TOP_OF_FILE, &(struct layer){.config = config});
    for (int i = 0; !error && i < file->profile_count; i++)
        if (is_global(file->profiles[i]))
            error = apply_section(file, i, &(struct layer){.config = config});
    if (!error && profile && *profile) {
        int index = config_file_profile(file, profile);
        error = index < 0 ? refuse_profile(file, profile) : apply_section(file, index, &named);
    }
    bool profile_has_nic = named.names_nic && config->settings.nic.by != NIC_BY_DEFAULT;
    return error ? error : config_read_environment(config, profile_has_nic);
}

int verve_config_load(verve_config *config, const char *path, const char *profile)
{
    if (!config)
        return fail(-EINVAL, "verve_config_load needs a configuration from verve_config_new");
    verve_config changed = *config;
    struct config_file file;
    int error = read_and_check(&file, path);
    if (!error)
        error = apply_layers(&changed, &file, profile);
    if (!error)
        *config = changed;
    config_file_free(&file);
    return error;
}

int config_each_profile(const char *path, int (*visit)(const char *name, void *arg), void *arg)
{
    struct config_file file;
    int result = read_and_check(&file, path);
    for (int i = 0; !result && i < file.profile_count; i++)
        result = is_global(file.profiles[i]) ? 0 : visit(file.profiles[i], arg);
    config_file_free(&file);
    return result;
}

const struct settings *config_settings(const verve_config *config)
{
    return &config->settings;
}

int config_override_session(const verve_config *overrides, struct session_settings *session)
{
    if (!overrides)
        return 0;
    struct session_settings changed = *session;
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        if (!overrides->given[key_index(key)])
            continue;
        if (!(key->flags & KEY_SESSION))
            return fail(-EINVAL,
                        "%s applies to a whole endpoint; give it to verve_open, not verve_connect",
                        key->name);
        memcpy((char *)&changed + (key->offset - offsetof(struct settings, session)),
               (const char *)&overrides->settings + key->offset, key->size);
    }
    *session = changed;
    return 0;
}
