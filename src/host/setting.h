/* One thing about the host that can be read and written. Its values are short texts, the same in
 * the plan, in the JSON and in the saved state, so that a value read can always be written back. */
#ifndef VERVE_HOST_SETTING_H
#define VERVE_HOST_SETTING_H

#include "base/compiler.h"

#include <stdbool.h>
#include <stdint.h>

#define VALUE_SIZE  1280 /* the longest DSCP map */
#define TARGET_SIZE 80

/* What a target is. */
enum scope {
    SCOPE_LINK, /* eth2 */
    SCOPE_PORT, /* mlx5_0:1 */
    SCOPE_HOST, /* shared by all devices: node0:2048kB, nccl.conf */
};

/* `read` and `write` return -EOPNOTSUPP if the device lacks the setting, and -ENOPKG if the host
 * lacks a tool or a kernel feature that reaches it. */
struct setting {
    const char *name;
    enum scope scope;
    const void *detail; /* for functions that serve several settings */
    int (*read)(const struct setting *setting, const char *target, char *value);
    int (*write)(const struct setting *setting, const char *target, const char *value);

    /* Works a request into `wanted`, which at the `first` is the current value. NULL: the request
     * replaces it. */
    void (*merge)(char *wanted, const char *request, bool first);

    /* NULL: they must be equal. */
    bool (*satisfies)(const char *current, const char *wanted);

    /* It cannot be on together with another setting, so it goes "off" before the rest is written,
     * and writing the other may change it. */
    bool exclusive;
    bool inherited;         /* writing it on one target may change it on another */
    const char *disruption; /* what a write does to running traffic, or NULL */
};

/* link.c */
extern const struct setting setting_mtu, setting_pause, setting_trust, setting_pfc;

/* registers.c */
extern const struct setting setting_adaptive_retransmission, setting_tx_window,
    setting_slow_restart, setting_adaptive_routing, setting_selective_repeat, setting_rttcc;

/* congestion.c */
extern const struct setting setting_ecn_notify, setting_ecn_react, setting_cnp_dscp,
    setting_cnp_priority;

/* classes.c */
extern const struct setting setting_global_tclass, setting_cm_tos, setting_cm_version;
#define CONFIGFS "/sys/kernel/config"
bool configfs_mounted(void);

/* hugepages.c */
extern const struct setting setting_hugepages;

/* nccl.c */
extern const struct setting setting_nccl_tos, setting_nccl_gid_index;
#define NCCL_TARGET "nccl.conf"
#define NCCL_CONF   "/etc/" NCCL_TARGET
#define NCCL_AUTO   "auto" /* no assignment is in force, whoever wrote it */

/* NULL if there is none. */
const struct setting *setting_named(const char *name);

/* value.c */
PRINTF_LIKE(2, 3) void value_set(char *value, const char *format, ...);
int value_to_number(const char *value, unsigned long *number);
int value_to_switch(const char *value, bool *on);

/* A set of priorities is "3", "3,5" or "off". */
void value_set_priorities(char *value, uint8_t priorities);
int value_to_priorities(const char *value, uint8_t *priorities);

/* For a setting that holds one value, where several profiles may each have their own. */
void merge_first_wins(char *wanted, const char *request, bool first);

#endif
