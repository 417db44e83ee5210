#include "e2e/rig.h"

#include <pthread.h>
#include <stdlib.h>

SUITE(counters);

Test(counters, count_calls_and_outlast_their_session)
{
    uint64_t values[VERVE_COUNTER_COUNT];
    struct tracked failed;
    start_pair("", "");
    check_echo_of(rig.session, 1000);
    start_call(rig.session, &failed, OWN);
    await_status(&failed, -ENOSYS);
    assert_ok(verve_session_counters(rig.session, values, VERVE_COUNTER_COUNT));
    cr_assert_eq(values[VERVE_CALLS], 2);
    cr_assert_eq(values[VERVE_CALLS_FAILED], 1);
    cr_assert_geq(values[VERVE_BYTES_SENT], 1000);
    cr_assert_geq(values[VERVE_BYTES_RECEIVED], 1000);
    cr_assert_eq(counter(rig.server, VERVE_REQUESTS), 1);

    assert_ok(verve_disconnect(rig.session));
    run_until(counter(rig.server, VERVE_SESSIONS) + counter(rig.client, VERVE_SESSIONS) == 0);
    cr_assert_eq(counter(rig.client, VERVE_CALLS), 2);
    cr_assert_eq(counter(rig.server, VERVE_DISCONNECTS), 1);
}

Test(counters, round_trip_time__is_measured_on_every_link)
{
    start_pair("", "");
    for (int i = 0; i < 1000 && !counter(rig.client, VERVE_RTT_NS); i++) {
        check_echo(rig.session);
        run_for(MILLISECOND);
    }
    cr_assert_gt(counter(rig.client, VERVE_RTT_NS), 0);
}

Test(counters, metrics__are_in_prometheus_text_format)
{
    start_pair("endpoint_name=a\"b\\c", "endpoint_name=client");
    check_echo(rig.session);
    char *text = verve_metrics((verve_endpoint *[]){rig.server, rig.client}, 2, 0);
    assert_mentions(text, "# TYPE verve_calls_total counter\n");
    assert_mentions(text, "verve_requests_total{endpoint=\"0\",name=\"a\\\"b\\\\c\"} 1\n");
    assert_mentions(text, "verve_calls_total{endpoint=\"1\",name=\"client\"} 1\n");
    cr_assert_null(strstr(text, rig.address));
    free(text);
    text = verve_metrics(&rig.client, 1, VERVE_METRICS_SESSIONS);
    assert_mentions(text, rig.address);
    free(text);
}

static void *scrape(void *stop)
{
    while (!*(atomic_bool *)stop)
        free(verve_metrics(&rig.server, 1, VERVE_METRICS_SESSIONS));
    return NULL;
}

Test(counters, metrics__from_another_thread_while_sessions_come_and_go)
{
    pthread_t thread;
    atomic_bool stop = false;
    start_pair("", "");
    cr_assert_eq(pthread_create(&thread, NULL, scrape, &stop), 0);
    for (int i = 0; i < 10; i++) {
        verve_session *session = dial(rig.client, rig.address, "");
        check_echo(session);
        assert_ok(verve_disconnect(session));
    }
    stop = true;
    pthread_join(thread, NULL);
    cr_assert_eq(counter(rig.server, VERVE_REQUESTS), 10);
}
