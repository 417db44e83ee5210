/* Counters, summed over an endpoint's sessions only when someone asks. */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/observer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

struct metric {
    const char *name;  /* neighbours with one name are one family */
    const char *cause; /* a label that tells them apart */
    const char *help;
    bool gauge, endpoint_only;
};

static const struct metric metrics[VERVE_COUNTER_COUNT] = {
    [VERVE_CALLS] = {"calls_total", .help = "Calls completed, with any status."},
    [VERVE_CALLS_FAILED] = {"calls_failed_total", .help = "Calls completed with an error."},
    [VERVE_REQUESTS] = {"requests_total", .help = "Requests given to a handler."},
    [VERVE_BYTES_SENT] = {"sent_bytes_total", .help = "Bytes sent, with Verve's headers."},
    [VERVE_BYTES_RECEIVED] = {"received_bytes_total", .help = "Bytes received, likewise."},
    [VERVE_BYTES_COPIED] = {"copied_bytes_total", .help = "Bytes of large messages copied."},
    [VERVE_PACKETS_SENT] = {"sent_packets_total", .help = "Packets sent."},
    [VERVE_PACKETS_RECEIVED] = {"received_packets_total", .help = "Packets received."},
    [VERVE_RETRANSMITS] = {"retransmits_total", .help = "Frames sent again after a loss."},
    [VERVE_PROBES] = {"probes_total", .help = "Probes sent for a late reply or acknowledgement."},
    [VERVE_ECN_MARKS] = {"ecn_marks_total", .help = "Packets received with ECN CE."},
    [VERVE_DROPS_DUPLICATE] = {"drops_total", "duplicate", .help = "Packets and frames dropped."},
    [VERVE_DROPS_MALFORMED] = {"drops_total", .cause = "malformed"},
    [VERVE_DROPS_STRANGER] = {"drops_total", "stranger", .endpoint_only = true},
    [VERVE_DROPS_EARLY] = {"drops_total", .cause = "early"},
    [VERVE_DROPS_FORGED] = {"forged_total", .help = "Packets that failed authentication."},
    [VERVE_CONNECTS] = {"connects_total", .help = "Times that a session came up."},
    [VERVE_DISCONNECTS] = {"disconnects_total", .help = "Times that a session went down."},
    [VERVE_REFUSALS] = {"refusals_total", .help = "Sessions turned away.", .endpoint_only = true},
    [VERVE_SESSIONS] = {"connections", .help = "Sessions that are up.", .gauge = true},
    [VERVE_RTT_NS] = {"round_trip_seconds", .help = "Smoothed round trip; the largest session's.",
                      .gauge = true},
    [VERVE_PINNED_BYTES] = {"pinned_bytes", .help = "Memory in rings and slots.", .gauge = true,
                            .endpoint_only = true},
    [VERVE_BUFFER_BYTES] = {"buffer_bytes",
                            .help = "Requests that are held, and copies of large replies.",
                            .gauge = true, .endpoint_only = true},
    [VERVE_REQUESTS_WAITING] = {"requests_waiting", .help = "Requests waiting for their turn.",
                                .gauge = true, .endpoint_only = true},
    [VERVE_REQUESTS_REFUSED] = {"requests_refused_total",
                                .help = "Requests shed for overload or memory.",
                                .endpoint_only = true},
    [VERVE_REQUESTS_EXPIRED] = {"requests_expired_total",
                                .help = "Requests dropped at their deadline.",
                                .endpoint_only = true},
    [VERVE_RETRIES] = {"retries_total", .help = "Calls that a pool sent to another server."},
    [VERVE_HEDGES] = {"hedges_total",
                      .help = "Slow calls that a pool also sent to a second server."},
    [VERVE_PATHS_LOST] = {"paths_lost_total", .help = "Times that a rail went down."},
};

static void add_counters(struct counters *total, const struct counters *more)
{
    for (int i = 0; i < VERVE_COUNTER_COUNT; i++) {
        uint64_t value = counter_get(more, i);
        total->values[i] =
            i == VERVE_RTT_NS ? MAX(total->values[i], value) : total->values[i] + value;
    }
}

/* Its gauges went to 0 when it stopped. */
void metrics_retire_session(struct verve_session *session)
{
    add_counters(&session_endpoint(session)->past_sessions, &session->connection.path.counters);
}

static struct counters endpoint_total(struct verve_endpoint *endpoint)
{
    pthread_mutex_lock(&endpoint->sessions_lock);
    struct counters total = endpoint->past_sessions;
    list_for_each (node, &endpoint->sessions)
        add_counters(&total, &session_at(node)->connection.path.counters);
    pthread_mutex_unlock(&endpoint->sessions_lock);
    add_counters(&total, &endpoint->engine.scheduler.counters);
    total.values[VERVE_REFUSALS] += control_refusals(endpoint->control);
    if (endpoint->nic_count)
        total.values[VERVE_PINNED_BYTES] +=
            heap_mapped(endpoint->slots) + heap_mapped(endpoint->engine.bulk.buffers.heap);
    return total;
}

int verve_counters(verve_endpoint *endpoint, uint64_t *values, size_t count)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    struct counters total = endpoint_total(endpoint);
    copy_info(values, count * sizeof(*values), total.values, sizeof(total.values));
    return 0;
}

int verve_session_counters(const verve_session *session, uint64_t *values, size_t count)
{
    struct counters total = {0};
    add_counters(&total, &session->connection.path.counters);
    copy_info(values, count * sizeof(*values), total.values, sizeof(total.values));
    return 0;
}

/* One set of labels, and its counters at one moment. */
struct series {
    char *labels;
    struct counters counters;
};

struct snapshot {
    struct series *series;
    size_t count;
};

static void print_label(FILE *out, const char *name, const char *value)
{
    fprintf(out, ",%s=\"", name);
    for (const unsigned char *c = (const unsigned char *)value; *c; c++) {
        if (*c == '\\' || *c == '"')
            fprintf(out, "\\%c", *c);
        else if (*c < ' ' || *c > '~') /* the format wants valid UTF-8, which a name may not be */
            fprintf(out, "%%%02X", *c);
        else
            fputc(*c, out);
    }
    fputc('"', out);
}

static bool add_series(struct snapshot *snapshot, const struct counters *counters, size_t index,
                       const struct verve_endpoint *endpoint, const struct path_state *session)
{
    struct series *series = &snapshot->series[snapshot->count++];
    size_t len;
    *series = (struct series){0};
    add_counters(&series->counters, counters);
    FILE *out = open_memstream(&series->labels, &len);
    if (!out)
        return false;
    fprintf(out, "endpoint=\"%zu\"", index);
    if (endpoint->settings.endpoint_name[0])
        print_label(out, "name", endpoint->settings.endpoint_name);
    if (session) {
        fprintf(out, ",session=\"%" PRIu32 "\"", session->index);
        print_label(out, "peer", session->name);
    }
    return !fclose(out) && series->labels;
}

static bool make_room(struct snapshot *snapshot, size_t more)
{
    struct series *series =
        realloc(snapshot->series, (snapshot->count + more + 1) * sizeof(*series));
    if (series)
        snapshot->series = series;
    return series;
}

static bool add_sessions(struct snapshot *snapshot, size_t index, struct verve_endpoint *endpoint)
{
    size_t count = 0;
    pthread_mutex_lock(&endpoint->sessions_lock);
    list_for_each (node, &endpoint->sessions)
        count++;
    bool ok = make_room(snapshot, count);
    list_for_each (node, &endpoint->sessions) {
        const struct path_state *session = &session_at(node)->connection.path;
        ok = ok && add_series(snapshot, &session->counters, index, endpoint, session);
    }
    pthread_mutex_unlock(&endpoint->sessions_lock);
    return ok;
}

static void print_sample(FILE *out, const char *prefix, int which, const struct series *series)
{
    const struct metric *metric = &metrics[which];
    uint64_t value = series->counters.values[which];
    fprintf(out, "%s%s{%s", prefix, metric->name, series->labels);
    if (metric->cause)
        print_label(out, "cause", metric->cause);
    if (which == VERVE_RTT_NS) /* not %f, which follows the locale */
        fprintf(out, "} %" PRIu64 "e-9\n", value);
    else
        fprintf(out, "} %" PRIu64 "\n", value);
}

static void print_families(FILE *out, const struct snapshot *snapshot, bool of_sessions)
{
    const char *prefix = of_sessions ? "verve_session_" : "verve_";
    for (int which = 0; which < VERVE_COUNTER_COUNT && snapshot->count; which++) {
        const struct metric *metric = &metrics[which];
        if (of_sessions && metric->endpoint_only)
            continue;
        if (metric->help)
            fprintf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, metric->name, metric->help,
                    prefix, metric->name, metric->gauge ? "gauge" : "counter");
        for (size_t i = 0; i < snapshot->count; i++)
            print_sample(out, prefix, which, &snapshot->series[i]);
    }
}

static void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++)
        free(snapshot->series[i].labels);
    free(snapshot->series);
}

char *verve_metrics(verve_endpoint *const *endpoints, size_t count, unsigned flags)
{
    if (flags & ~VERVE_METRICS_SESSIONS)
        return fail(NULL, "unknown metrics flags 0x%x", flags);
    for (size_t i = 0; i < count; i++)
        if (endpoints[i]->forked && refuse_thread(endpoints[i]))
            return NULL;

    struct snapshot totals = {0};
    struct snapshot sessions = {0};
    bool ok = make_room(&totals, count);
    for (size_t i = 0; i < count && ok; i++) {
        struct counters total = endpoint_total(endpoints[i]);
        ok = add_series(&totals, &total, i, endpoints[i], NULL) &&
             (!flags || add_sessions(&sessions, i, endpoints[i]));
    }
    char *text = NULL;
    size_t len;
    FILE *out = ok ? open_memstream(&text, &len) : NULL;
    if (out) {
        print_families(out, &totals, false);
        print_families(out, &sessions, true);
        for (int family = 0; family < OBSERVER_FAMILIES; family++) {
            bool has_heading = false;
            for (size_t i = 0; i < count; i++)
                observer_print(out, endpoints[i], family, totals.series[i].labels, &has_heading);
        }
        ok = !ferror(out);
        ok &= !fclose(out);
    }
    snapshot_free(&totals);
    snapshot_free(&sessions);
    if (ok && text)
        return text;
    free(text);
    return fail(NULL, "out of memory for the metrics");
}
