/* The choice between the direct path and plain verbs. */
#include "e2e/rig.h"
#include "simnic/simnic.h"

#include <stdio.h>

#define BOTH_DIRECT (1U << VERVE_TRANSPORT_RC | 1U << VERVE_TRANSPORT_UD)

SUITE(direct);

static char logged[1024];

static bool is_on_mlx5(void)
{
    return simnic_is_beneath_provider() && strstr(simnic_model(NULL).profile, "mlx5");
}

static void need_mlx5(void)
{
    if (!is_on_mlx5())
        cr_skip_test("only for the fake mlx5");
}

static uint32_t direct_of(verve_endpoint *endpoint)
{
    struct verve_endpoint_info info;
    assert_ok(verve_describe(endpoint, &info, sizeof(info)));
    return (uint32_t)info.direct;
}

Test(direct, auto__takes_it_wherever_it_works)
{
    cr_assert_eq(direct_of(open_endpoint("transports=auto")), is_on_mlx5() ? BOTH_DIRECT : 0);
    cr_assert_eq(direct_of(open_endpoint("transports=rc_v,ud")),
                 is_on_mlx5() ? 1U << VERVE_TRANSPORT_UD : 0);
}

Test(direct, without_libmlx5__is_refused_when_named)
{
    if (is_on_mlx5())
        cr_skip_test("not for the fake mlx5");
    verve_endpoint *endpoint;
    cr_assert_eq(try_open(&endpoint, "transports=rc_x"), -ENOTSUP);
    assert_mentions(verve_errmsg(), "cannot use rc_x");
}

Test(direct, the_two_kinds__talk_to_each_other)
{
    need_mlx5();
    start_pair("transports=rc_x,ud_v", "transports=rc_v,ud_x");
    cr_assert_eq(direct_of(rig.server) ^ direct_of(rig.client), BOTH_DIRECT);
    verve_session *sessions[] = {rig.session, dial(rig.client, rig.address, "transports=ud")};
    for (size_t i = 0; i < COUNT_OF(sessions); i++) {
        for (size_t len = 0; len < MIB; len = 3 * len + 1)
            check_echo_of(sessions[i], len);
        cr_assert_eq(describe(sessions[i]).transport, i ? VERVE_TRANSPORT_UD : VERVE_TRANSPORT_RC);
    }

    verve_session *session;
    verve_config *overrides = verve_config_new();
    assert_ok(verve_config_set(overrides, "transports", "ud_v"));
    cr_assert_eq(verve_connect(rig.client, rig.address, overrides, &session), -EPROTONOSUPPORT);
    assert_mentions(verve_errmsg(), "asks for ud_v, but its endpoint already uses ud_x");
    verve_config_free(overrides);
}

Test(direct, dc__takes_the_place_of_ud_only_where_both_name_it)
{
    need_mlx5();
    start_pair("transports=ib,dc expected_peers=1000", "transports=ib,dc");
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_DC);
    for (size_t len = 0; len < 4 * MIB; len = 3 * len + 1)
        check_echo_of(rig.session, len);
    verve_session *other = dial(rig.client, rig.address, "transports=all");
    check_echo(other);
    cr_assert_eq(describe(other).transport, VERVE_TRANSPORT_UD);
}

Test(direct, dc__is_refused_where_there_is_none)
{
    verve_endpoint *endpoint;
    set_fault(no_dc, true);
    cr_assert_eq(try_open(&endpoint, "transports=dc,udp"), -ENOTSUP);
    assert_mentions(verve_errmsg(), is_on_mlx5() ? "has no DC" : "libmlx5 is not the provider");
    assert_mentions(verve_errmsg(), "ud serves any number of peers");
}

static enum simnic_verdict damage(const struct simnic_packet *packet, void *arg)
{
    (void)arg;
    if (packet->len == 75) /* one of the sizes of the self-test */
        ((uint8_t *)packet->data)[74]++;
    return SIMNIC_PASS;
}

static void keep_reason(enum verve_log_level level, const char *message, void *arg)
{
    (void)level;
    (void)arg;
    if (strstr(message, "plain verbs"))
        snprintf(logged, sizeof(logged), "%s", message);
}

Test(direct, a_failed_self_test__leaves_plain_verbs_and_says_why)
{
    need_mlx5();
    simnic_observe(damage, NULL);
    verve_set_logger(VERVE_LOG_INFO, keep_reason, NULL);
    start_server("transports=auto");
    cr_assert_eq(direct_of(rig.server), 0);
    assert_mentions(logged, "failed its loopback test");
    assert_mentions(logged, "arrived damaged");

    verve_endpoint *endpoint;
    cr_assert_eq(try_open(&endpoint, "transports=ud_x"), -EIO);
    assert_mentions(verve_errmsg(), "failed its loopback test");
    simnic_observe(NULL, NULL);
    start_client("transports=ud_x");
    check_echo(rig.session);
}
