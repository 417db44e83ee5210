/* The self-test on a simulated NIC that works, and on one that fails in each way. */
#include "info/info.h"
#include "simnic/simnic.h"

#include <criterion/criterion.h>
#include <signal.h>
#include <string.h>

static json_t *answer;
static struct text failed;

static void finish(void)
{
    json_decref(answer);
}

TestSuite(self_test, .fini = finish, .timeout = 280);

static void run(const char *transports, const char *patience)
{
    verve_config *config = verve_config_new();
    cr_assert_eq(verve_config_set(config, "transports", transports), 0);
    cr_assert_eq(verve_config_set(config, "peer_timeout", patience), 0);
    cr_assert_eq(verve_config_set(config, "max_message", "1KiB"), 0);
    struct survey survey;
    struct outcome outcome;
    cr_assert_eq(survey_take(&survey, NULL), 0);
    outcome_decide(&outcome, config_settings(config), &survey);
    answer = self_test(config, outcome.first.selection.port, &failed);
    survey_free(&survey);
    verve_config_free(config);
    cr_assert_eq(json_is_true(json_object_get(answer, "passed")), !failed.len);
}

static json_t *field(const char *transport, const char *name)
{
    const json_t *trials = json_object_get(answer, "transports");
    for (size_t i = 0; i < json_array_size(trials); i++) {
        const json_t *trial = json_array_get(trials, i);
        if (strcmp(json_string_value(json_object_get(trial, "transport")), transport) == 0)
            return json_object_get(trial, name);
    }
    return NULL;
}

static void expect_text(const char *transport, const char *name, const char *words)
{
    const char *text = json_string_value(field(transport, name));
    cr_expect(text && strstr(text, words), "%s lacks \"%s\" in %s", name, words,
              json_dumps(answer, 0));
}

Test(self_test, passes_what_the_device_offers_and_skips_the_rest)
{
    struct simnic_model shallow = simnic_model("irdma");
    shallow.max_qp_wr = 64; /* too few for UD's ring */
    simnic_reset_empty(NULL);
    simnic_add_host("irdma0", &shallow, "192.0.2.1/24");
    run("auto", "60s");
    cr_expect_str_empty(failed.chars, "%s", json_dumps(answer, 0));
    expect_text("rc", "status", "passed");
    expect_text("udp", "status", "passed");
    expect_text("ud", "status", "skipped");
    expect_text("ud", "error", "receive queues of only 64");
    cr_expect_gt(json_integer_value(field("rc", "calls")),
                 2 * json_integer_value(field("rc", "mtu")));
    cr_expect_gt(json_real_value(field("rc", "gbps")), 0);

    json_decref(answer);
    run("ud", "60s");
    cr_expect_str_eq(failed.chars, "ud");
}

Test(self_test, fails_without_a_device)
{
    simnic_reset_empty(NULL);
    run("auto", "60s");
    cr_expect_str_eq(failed.chars, "no RDMA transport could be tried");
    cr_expect_null(field("rc", "status"));
}

Test(self_test, fails_where_packets_vanish)
{
    set_fault(black_hole, true);
    run("ud", "1s");
    cr_expect_str_eq(failed.chars, "ud");
    expect_text("ud", "status", "failed");
    cr_expect_null(field("ud", "gbps"));
}

static enum simnic_verdict flip_a_bit(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    if (packet->inlined && packet->len >= 150)
        ((uint8_t *)packet->data)[packet->len - 10] ^= packet->from_qp % 2 ? 1 : 2;
    return SIMNIC_PASS;
}

Test(self_test, finds_one_wrong_bit)
{
    simnic_observe(flip_a_bit, NULL);
    run("ud", "60s");
    expect_text("ud", "step", "data of every size");
    expect_text("ud", "error", "came back as 0x");
}

static enum simnic_verdict crash_on_rc(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    if (packet->type == IBV_QPT_RC)
        raise(SIGKILL);
    return SIMNIC_PASS;
}

Test(self_test, goes_on_after_a_crash)
{
    simnic_observe(crash_on_rc, NULL);
    run("rc,ud", "60s");
    cr_expect_str_eq(failed.chars, "rc");
    expect_text("rc", "step", "connecting");
    expect_text("rc", "error", "the process died: Killed");
    expect_text("ud", "status", "passed");
}

/* Closing waits for the address handle. */
Test(self_test, ends_a_process_that_hangs)
{
    set_fault(ah_delay, 3600 * SECOND);
    run("ud", "200ms");
    expect_text("ud", "status", "failed");
}
