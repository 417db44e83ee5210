/* What would stop an endpoint or slow it down, each with its cure. */
#include "base/sysfs.h"
#include "info/info.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define ENDPOINT_PINNED (7 * MIB / 2) /* bytes, roughly, with the default receive ring */
#define GRH_ROOM        64            /* bytes before each packet in the ring */

static const char *const status_names[] = {
    [CHECK_OK] = "ok",
    [CHECK_WARNING] = "warning",
    [CHECK_FAILED] = "failed",
};

void check_add(json_t *checks, const char *name, enum check_status status, const char *format, ...)
{
    char message[TEXT_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    json_array_append_new(checks,
                          json_pack("{ss ss so}", "check", name, "status", status_names[status],
                                    "message", text_or_null(message)));
}

bool checks_failed(const json_t *checks)
{
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const char *status =
            json_string_value(json_object_get(json_array_get(checks, i), "status"));
        if (status && strcmp(status, status_names[CHECK_FAILED]) == 0)
            return true;
    }
    return false;
}

static void check_rail(json_t *checks, const struct outcome *outcome, const struct rail *rail)
{
    const struct surveyed_port *port = rail->selection.port;
    const struct nic_choice *choice = &rail->selection.choice;
    struct text name = {0};
    if (outcome->rail_count > 1)
        text_add(&name, "on %s:%u, ", port->device, port->number);
    if (rail->down)
        check_add(checks, "rails", CHECK_WARNING,
                  "%s:%u is not active (%s), and will be used once it is; check its cable",
                  port->device, port->number, port_state_name(port));
    if (rail->down || port->kind != PORT_ROCE)
        return;
    if (choice->gid_flaw)
        check_add(checks, "gid", CHECK_WARNING, "%sGID %u %s", name.chars, choice->gid_index,
                  choice->gid_flaw);

    /* The driver replaces only the DSCP, and only where a queue pair holds the address. */
    unsigned tos = outcome->settings->session.tos;
    unsigned forced = (unsigned)port->forced_class;
    if (port->forced_class >= 0 && forced >> 2 != tos >> 2 &&
        (outcome->allowed & TRANSPORT_BIT(VERVE_TRANSPORT_RC)))
        check_add(checks, "traffic_class", CHECK_WARNING,
                  "the driver's global traffic class %u (DSCP %u) overrides tos = %u (DSCP %u) on "
                  "RC; use that class, or clear it with `echo -1 > %s/tc/%u/traffic_class`",
                  forced, forced >> 2, tos, tos >> 2, port->path, port->number);
}

void check_nic(json_t *checks, const struct outcome *outcome)
{
    for (int i = 0; i < outcome->rail_count; i++)
        check_rail(checks, outcome, &outcome->rails[i]);
}

static size_t endpoint_pinned(const struct outcome *outcome)
{
    size_t ring =
        (size_t)outcome->settings->receive_ring * (outcome->first.selection.choice.mtu + GRH_ROOM);
    return MAX(ring, ENDPOINT_PINNED) * (size_t)MAX(outcome->rail_count, 1);
}

void check_memlock(json_t *checks, const struct outcome *outcome, size_t limit)
{
    static const char cure[] = "raise it with `ulimit -l unlimited`, memlock in limits.conf, "
                               "LimitMEMLOCK=infinity in systemd or --ulimit memlock=-1 in Docker";
    size_t need = endpoint_pinned(outcome);
    if (!(outcome->allowed & TRANSPORTS_ON_NIC))
        check_add(checks, "memlock", CHECK_OK, "only verbs pin memory");
    else if (limit == SIZE_MAX)
        check_add(checks, "memlock", CHECK_OK, "this process has no limit");
    else if (limit < need)
        check_add(checks, "memlock", CHECK_FAILED,
                  "the limit is %zu KiB, and an endpoint pins about %zu KiB; %s", limit / KIB,
                  need / KIB, cure);
    else
        check_add(checks, "memlock", CHECK_OK,
                  "the limit of %zu KiB has room for %zu endpoint%s of about %zu KiB; for more, or "
                  "for large messages without a copy, %s",
                  limit / KIB, limit / need, limit / need == 1 ? "" : "s", need / KIB, cure);
}

static void keep_message(enum verve_log_level level, const char *message, void *text)
{
    (void)level;
    text_add(text, "%s", message);
}

/* Maps what an endpoint would, since free pages in /proc say nothing of a container's limit. */
void check_hugepages(json_t *checks, const struct outcome *outcome)
{
    struct page_policy policy = outcome->settings->pages;
    if (policy.mode == HUGEPAGES_OFF) {
        check_add(checks, "hugepages", CHECK_OK, "hugepages = off");
        return;
    }
    if (policy.numa_node < 0 && outcome->first.selection.port)
        policy.numa_node = outcome->first.selection.port->numa_node;

    struct pages pages;
    struct text fallback = {0};
    verve_set_logger(VERVE_LOG_INFO, keep_message, &fallback);
    int error = pages_map(&pages, endpoint_pinned(outcome), &policy);
    verve_set_logger(VERVE_LOG_INFO, NULL, NULL);
    if (error) {
        check_add(checks, "hugepages", CHECK_FAILED, "%s", verve_errmsg());
        return;
    }
    size_t kib = pages.page_size / KIB;
    size_t count = pages.len / pages.page_size;
    pages_unmap(&pages);

    struct text pool = {0};
    text_add(&pool, "/sys/devices/system/node/node%d/hugepages/hugepages-%zukB", policy.numa_node,
             kib);
    long long local = sysfs_number(-1, "%s/free_hugepages", pool.chars);
    if (kib * KIB == (size_t)sysconf(_SC_PAGESIZE))
        check_add(checks, "hugepages", CHECK_WARNING, "%s", fallback.chars);
    else if (local >= 0 && (size_t)local < count)
        check_add(checks, "hugepages", CHECK_WARNING,
                  "NUMA node %d has %lld free hugepages and an endpoint takes %zu, so some come "
                  "from another node; raise %s/nr_hugepages",
                  policy.numa_node, local, count, pool.chars);
    else
        check_add(checks, "hugepages", CHECK_OK, "an endpoint gets its %zu page%s of %zu KiB",
                  count, count == 1 ? "" : "s", kib);
}

void check_unlisted_devices(json_t *checks, const struct survey *survey, const char *class_folder)
{
    struct text unlisted = {0};
    survey_describe_unlisted(survey, class_folder, &unlisted);
    if (unlisted.len)
        check_add(checks, "devices", CHECK_WARNING, "%s", unlisted.chars);
}
