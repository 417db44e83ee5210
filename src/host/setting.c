#include "host/setting.h"

#include <string.h>

const struct setting *setting_named(const char *name)
{
    static const struct setting *const all[] = {
        &setting_mtu,
        &setting_pause,
        &setting_trust,
        &setting_pfc,
        &setting_adaptive_retransmission,
        &setting_tx_window,
        &setting_slow_restart,
        &setting_adaptive_routing,
        &setting_selective_repeat,
        &setting_rttcc,
        &setting_ecn_notify,
        &setting_ecn_react,
        &setting_cnp_dscp,
        &setting_cnp_priority,
        &setting_global_tclass,
        &setting_cm_tos,
        &setting_cm_version,
        &setting_hugepages,
        &setting_nccl_tos,
        &setting_nccl_gid_index,
    };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (!strcmp(all[i]->name, name))
            return all[i];
    return NULL;
}
