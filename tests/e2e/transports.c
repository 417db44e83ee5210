/* The choice between RC, UD and UDP. */
#include "e2e/rig.h"

#include <stdio.h>
#include <stdlib.h>

static void need_verbs(void)
{
    rig_init();
    if (!is_on_verbs())
        cr_skip_test("this needs verbs; the lab and the simulated NIC run it");
}

TestSuite(transports, .init = need_verbs, .fini = rig_fini, .timeout = 240);

static enum verve_transport transport_of(verve_session *session)
{
    check_echo(session);
    return describe(session).transport;
}

Test(transports, expected_peers__steers_the_choice)
{
    const int peers[] = {2, 16, 32, 64, 256, 512, 1024, 1000000};
    start_server("transports=ib");
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        char settings[64];
        snprintf(settings, sizeof(settings), "transports=ib expected_peers=%d", peers[i]);
        start_client(settings);
        cr_assert_eq(transport_of(rig.session),
                     peers[i] <= 64 ? VERVE_TRANSPORT_RC : VERVE_TRANSPORT_UD);
        close_endpoint(rig.client);
    }
}

Test(transports, ud__wins_if_the_server_prefers_it)
{
    start_pair("transports=ib expected_peers=1000", "transports=ib");
    cr_assert_eq(transport_of(rig.session), VERVE_TRANSPORT_UD);
    cr_assert_eq(transport_of(dial(rig.client, rig.address, "transports=^ud,udp,shm")),
                 VERVE_TRANSPORT_RC);
}

Test(transports, past_rc_max_sessions__ud_and_never_udp)
{
    start_pair("transports=^shm rc_max_sessions=2", "transports=^shm");
    verve_session *second = dial(rig.client, rig.address, "");
    cr_assert_eq(transport_of(second), VERVE_TRANSPORT_RC);
    cr_assert_eq(transport_of(dial(rig.client, rig.address, "")), VERVE_TRANSPORT_UD);
    cr_assert_eq(transport_of(rig.session), VERVE_TRANSPORT_RC);

    struct tracked call;
    start_call(dial(rig.client, rig.address, "transports=rc,udp"), &call, ECHO);
    await_status(&call, -EUSERS);
    assert_mentions(call.reason, "rc_max_sessions");
}

Test(transports, nothing_in_common__shows_both_lists)
{
    struct tracked call;
    start_server("transports=rc");
    start_client("transports=ud,udp");
    start_call(rig.session, &call, ECHO);
    await_status(&call, -EPROTONOSUPPORT);
    assert_mentions(call.reason, "client allows [ud, udp] and the server [rc]");
}
