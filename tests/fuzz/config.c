/* The input as a configuration file, and then as one key and its value. */
#include "base/compiler.h"
#include "verve.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void load(verve_config *config, const uint8_t *data, size_t len)
{
    char path[64];
    int fd = memfd_create("config", 0);
    REQUIRE(fd >= 0 && write(fd, data, len) == (ssize_t)len);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    if (verve_config_load(config, path, NULL))
        REQUIRE(verve_errmsg()[0]);
    else
        verve_config_load(config, path, "a");
    close(fd);
}

/* What a key prints, it must take back unchanged. */
static void set(verve_config *config, const char *key, const char *value)
{
    char first[4096];
    char second[4096];
    if (verve_config_set(config, key, value))
        return;
    REQUIRE(verve_config_get(config, key, first, sizeof(first)) >= 0);
    REQUIRE(!verve_config_set(config, key, first));
    REQUIRE(verve_config_get(config, key, second, sizeof(second)) >= 0);
    REQUIRE(!strcmp(first, second));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    verve_config *config = verve_config_new();
    char *key = strndup((const char *)data, len);
    char *equals = strchr(key, '=');
    load(config, data, len);
    if (equals) {
        *equals = 0;
        set(config, key, equals + 1);
    }
    free(key);
    verve_config_free(config);
    return 0;
}
