/* Reports violations, and keeps the checks and counts that all kinds of object share. */
#include "simnic/internal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static const char *const rule_names[SIMNIC_RULE_COUNT] = {
    [SIMNIC_RULE_ADDRESS] = "ADDRESS",
    [SIMNIC_RULE_QKEY] = "QKEY",
    [SIMNIC_RULE_SENT_CE] = "SENT_CE",
    [SIMNIC_RULE_SLOW_VERB] = "SLOW_VERB",
    [SIMNIC_RULE_UD_MTU] = "UD_MTU",
    [SIMNIC_RULE_RECEIVE_SIZE] = "RECEIVE_SIZE",
    [SIMNIC_RULE_REQUEST_LIMITS] = "REQUEST_LIMITS",
    [SIMNIC_RULE_POST_STATE] = "POST_STATE",
    [SIMNIC_RULE_QUEUE_FULL] = "QUEUE_FULL",
    [SIMNIC_RULE_SEND_BUFFER] = "SEND_BUFFER",
    [SIMNIC_RULE_IN_USE] = "IN_USE",
    [SIMNIC_RULE_SGE] = "SGE",
    [SIMNIC_RULE_RECEIVE_BUFFER] = "RECEIVE_BUFFER",
    [SIMNIC_RULE_CQ_SIZE] = "CQ_SIZE",
    [SIMNIC_RULE_CQ_OVERRUN] = "CQ_OVERRUN",
    [SIMNIC_RULE_EVENT_ACK] = "EVENT_ACK",
    [SIMNIC_RULE_TRANSITION] = "TRANSITION",
    [SIMNIC_RULE_CONNECTION] = "CONNECTION",
    [SIMNIC_RULE_TEARDOWN] = "TEARDOWN",
    [SIMNIC_RULE_LEAK] = "LEAK",
    [SIMNIC_RULE_REMOTE_ACCESS] = "REMOTE_ACCESS",
    [SIMNIC_RULE_FORK] = "FORK",
    [SIMNIC_RULE_UNSUPPORTED] = "UNSUPPORTED",
    [SIMNIC_RULE_RING] = "RING",
};

static const char *const object_names[SIMNIC_OBJECT_KINDS] = {
    [SIMNIC_DEVICE_LIST] = "device lists",
    [SIMNIC_CONTEXT] = "contexts",
    [SIMNIC_PD] = "PDs",
    [SIMNIC_MR] = "MRs",
    [SIMNIC_CHANNEL] = "completion channels",
    [SIMNIC_CQ] = "CQs",
    [SIMNIC_SRQ] = "SRQs",
    [SIMNIC_QP] = "QPs",
    [SIMNIC_AH] = "AHs",
    [SIMNIC_TD] = "thread domains",
};

static struct {
    bool caught;
    unsigned count;
} rules[SIMNIC_RULE_COUNT];

static _Thread_local bool polling_thread, in_poll;

void sim_misuse(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "simnic: %s\n", text);
    sim_sysfs_remove();
    abort();
}

int sim_violate(enum simnic_rule rule, const char *format, ...)
{
    rules[rule].count++;
    if (rules[rule].caught)
        return EINVAL;
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    sim_misuse("rule %s broken: %s (SIMNIC_PROFILE=%s SIMNIC_SEED=%" PRIu64 ")", rule_names[rule],
               text, sim.model.profile, simnic_seed());
}

void sim_forget_violations(void)
{
    memset(rules, 0, sizeof(rules));
}

void simnic_catch(enum simnic_rule rule)
{
    HOLD_FABRIC();
    rules[rule].caught = true;
}

unsigned simnic_violations(enum simnic_rule rule)
{
    HOLD_FABRIC();
    return rules[rule].count;
}

void simnic_mark_polling_thread(bool polling)
{
    polling_thread = polling;
}

void sim_check_may_block(const char *verb)
{
    if (polling_thread)
        sim_violate(SIMNIC_RULE_SLOW_VERB, "%s can block for a second, on a polling thread", verb);
}

void simnic_mark_in_poll(bool inside)
{
    in_poll = inside;
}

void sim_check_command(const char *verb)
{
    if (in_poll)
        sim_violate(SIMNIC_RULE_SLOW_VERB, "%s waits for the kernel or firmware, in a poll", verb);
}

int sim_check_process(struct ibv_context *context)
{
    if (CONTEXT(context)->forks != sim.forks)
        return sim_violate(SIMNIC_RULE_FORK, "a forked child used its parent's verbs object");
    return 0;
}

int sim_check_context(struct ibv_context *context)
{
    int error = sim_check_process(context);
    return !error && CONTEXT(context)->dead ? EIO : error;
}

void sim_check_leaks(void)
{
    for (int kind = SIMNIC_OBJECT_KINDS - 1; kind >= 0; kind--) {
        if (sim.counters.live[kind]) {
            sim_violate(SIMNIC_RULE_LEAK, "%" PRIu64 " %s are still alive", sim.counters.live[kind],
                        object_names[kind]);
            return;
        }
    }
}

void simnic_check_leaks(void)
{
    HOLD_FABRIC();
    sim_check_leaks();
}

bool sim_countdown(unsigned *remaining)
{
    return *remaining && --*remaining == 0;
}

int sim_may_make(struct ibv_context *context)
{
    int error = sim_check_context(context);
    return !error && sim_countdown(&sim.allocations_to_failure) ? ENOMEM : error;
}

void sim_count_made(struct ibv_context *context, enum simnic_object kind)
{
    sim.counters.made[kind]++;
    sim.counters.live[kind]++;
    if (context) {
        CONTEXT(context)->objects++;
        CONTEXT(context)->device->live[kind]++;
    }
}

int sim_count_gone(struct ibv_context *context, enum simnic_object kind)
{
    sim.counters.live[kind]--;
    if (!context)
        return 0;
    CONTEXT(context)->objects--;
    CONTEXT(context)->device->live[kind]--;
    return CONTEXT(context)->dead ? EIO : 0;
}
