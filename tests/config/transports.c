#include "config/rig.h"

CONFIG_SUITE(transports);

static const char *allowed(const char *transports, bool rdma_present)
{
    static char text[TRANSPORTS_TEXT_SIZE];
    must_set("transports", transports);
    return transports_format(
        transports_allowed(settings->session.transports, &settings->nic, rdma_present), text);
}

Test(transports, transports_allowed__udp_only_where_no_nic_exists_or_is_named)
{
    cr_expect_str_eq(allowed("auto", true), "rc, ud");
    cr_expect_str_eq(allowed("all", true), "rc, ud, udp");
    cr_expect_str_eq(allowed("auto", false), "udp");
    cr_expect_str_eq(allowed("all", false), "udp");
    cr_expect_str_eq(allowed("rc", false), "rc");
    must_set("device", "mlx5_0");
    cr_expect_str_eq(allowed("auto", false), "rc, ud");
    cr_expect_str_eq(allowed("^rc", false), "ud, udp");
    cr_expect_str_eq(allowed("udp", true), "udp");
}

static enum verve_transport preferred(const char *transports, const char *peers, uint32_t on_rc)
{
    must_set("transports", transports);
    must_set("expected_peers", peers);
    return transport_preferred(settings->session.transports, settings, on_rc);
}

Test(transports, transport_preferred__follows_expected_peers)
{
    static const char *const few[] = {"2", "16", "32", "64", "128"};
    static const char *const many[] = {"129", "256", "512", "1024", "1000000"};
    for (size_t i = 0; i < COUNT_OF(few); i++) {
        cr_expect_eq(preferred("ib", few[i], 0), VERVE_TRANSPORT_RC);
        cr_expect_eq(preferred("ib", many[i], 0), VERVE_TRANSPORT_UD);
    }
    must_set("rc_max_sessions", "2000");
    cr_expect_eq(preferred("ib", "1024", 0), VERVE_TRANSPORT_RC);
}

Test(transports, transport_preferred__past_the_rc_limit_is_ud_and_never_udp)
{
    cr_expect_eq(preferred("all", "1", 127), VERVE_TRANSPORT_RC);
    cr_expect_eq(preferred("all", "1", 128), VERVE_TRANSPORT_UD);
    cr_expect_eq(preferred("rc, udp", "1000", 128), VERVE_TRANSPORT_RC);
    cr_expect_eq(preferred("ud, udp", "1", 0), VERVE_TRANSPORT_UD);
    cr_expect_eq(preferred("udp", "1", 0), VERVE_TRANSPORT_UDP);
    cr_expect_eq(transport_preferred(0, settings, 0), VERVE_TRANSPORT_NONE);
}
