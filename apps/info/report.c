/* The ports, what the configuration selects, and why. */
#include "base/sysfs.h"
#include "info/info.h"

#include <stdlib.h>
#include <string.h>

void outcome_decide(struct outcome *outcome, const struct settings *settings,
                    const struct survey *survey)
{
    *outcome = (struct outcome){.settings = settings, .survey = survey};
    outcome->allowed =
        transports_allowed(settings->session.transports, &settings->nic, survey->count > 0);
    int count =
        outcome->allowed & TRANSPORTS_ON_NIC ? choose_rails(survey, settings, outcome->rails) : 0;
    outcome->error = MIN(count, 0);
    outcome->rail_count = MAX(count, 0);
    if (outcome->error)
        text_add(&outcome->reason, "%s", verve_errmsg());
    for (int i = outcome->rail_count; i-- > 0;)
        if (!outcome->rails[i].down)
            outcome->first = outcome->rails[i];
}

static const struct rail *rail_on(const struct outcome *outcome, const struct surveyed_port *port)
{
    for (int i = 0; i < outcome->rail_count; i++)
        if (outcome->rails[i].selection.port == port)
            return &outcome->rails[i];
    return NULL;
}

/* Names and paths are bytes, and JSON takes only UTF-8. */
json_t *text_or_null(const char *text)
{
    json_t *string = *text ? json_string(text) : json_null();
    if (string)
        return string;
    struct text ascii = {0};
    for (; *text; text++)
        text_add(&ascii, "%c", (unsigned char)*text < 0x80 ? *text : '?');
    return json_string(ascii.chars);
}

json_t *number_or_null(long long number)
{
    return number < 0 ? json_null() : json_integer(number);
}

/* The kernel has decoded the speed and width, so codes newer than this program do no harm. */
static json_t *speed_gbps(const struct surveyed_port *port)
{
    char rate[SYSFS_LINE_SIZE];
    sysfs_line(rate, "%s/ports/%u/rate", port->path, port->number);
    double gbps = strtod(rate, NULL);
    return gbps > 0 && port->attr.state != IBV_PORT_DOWN ? json_real(gbps) : json_null();
}

json_t *report_port(const struct surveyed_port *port)
{
    const struct surveyed_gid *gid = choose_best_gid(port, &(struct nic_request){0}, NULL);
    const char *netdev = gid ? gid->netdev : "";
    char reason[128];
    json_t *json = json_object();
    json_object_set_new(json, "device", text_or_null(port->device));
    json_object_set_new(json, "port", json_integer(port->number));
    json_object_set_new(json, "state", json_string(port_state_name(port)));
    json_object_set_new(json, "link_layer", json_string(port_kind_name(port)));
    json_object_set_new(json, "speed_gbps", speed_gbps(port));
    json_object_set_new(json, "mtu",
                        port->error ? json_null() : json_integer(choose_mtu(port, gid)));
    json_object_set_new(json, "netdev",
                        text_or_null(port->ipoib_count ? port->ipoib[0].netdev : netdev));
    json_object_set_new(json, "numa_node", number_or_null(port->numa_node));
    json_object_set_new(json, "firmware", text_or_null(port->firmware));
    json_object_set_new(json, "forced_tclass", number_or_null(port->forced_class));
    json_object_set_new(
        json, "error",
        text_or_null(port->error ? strerror_r(port->error, reason, sizeof(reason)) : ""));
    return json;
}

static json_t *report_gids(const struct surveyed_port *port, const struct surveyed_gid *selected)
{
    json_t *gids = json_array();
    for (size_t i = 0; i < port->gid_count; i++) {
        const struct surveyed_gid *gid = &port->gids[i];
        char address[IP_TEXT_SIZE];
        json_array_append_new(gids,
                              json_pack("{si ss ss so sb sb}", "index", gid->index, "gid",
                                        ip_format(&gid->address, address), "type",
                                        gid_type_name(gid), "netdev", text_or_null(gid->netdev),
                                        "foreign", gid->foreign, "selected", gid == selected));
    }
    return gids;
}

static json_t *report_ports(const struct outcome *outcome)
{
    json_t *ports = json_array();
    for (size_t i = 0; i < outcome->survey->count; i++) {
        const struct surveyed_port *port = &outcome->survey->ports[i];
        json_t *json = report_port(port);
        json_object_set_new(json, "port_index",
                            number_or_null(survey_port_index(outcome->survey, port)));
        json_object_set_new(json, "lid",
                            number_or_null(port->kind == PORT_INFINIBAND ? port->attr.lid : -1));
        const struct rail *rail = rail_on(outcome, port);
        json_object_set_new(json, "selected", json_boolean(rail));
        json_object_set_new(json, "gids", report_gids(port, rail ? rail->selection.gid : NULL));
        json_array_append_new(ports, json);
    }
    return ports;
}

static json_t *why_port(const struct outcome *outcome)
{
    struct text why = {0};
    if (outcome->settings->nic.by == NIC_BY_RAILS)
        return json_string("it is the first rail that is active");
    describe_request(&outcome->settings->nic, &why);
    return text_or_null(why.len ? why.chars : "it is the only active port");
}

static json_t *why_gid(const struct outcome *outcome)
{
    const struct nic_request *request = &outcome->first.request;
    if (request->gid_index >= 0)
        return json_sprintf("gid_index = %d", request->gid_index);
    if (outcome->first.selection.port->kind == PORT_INFINIBAND)
        return json_string("InfiniBand uses the port's first GID");
    return json_sprintf("it is the best%s: this namespace's, then RoCE v2, routable and IPv4",
                        request->netdev[0]       ? " on that interface"
                        : request->subnet.length ? " in that subnet"
                                                 : "");
}

static json_t *why_transport(const struct outcome *outcome, enum verve_transport transport)
{
    const struct settings *settings = outcome->settings;
    char names[TRANSPORTS_TEXT_SIZE];
    if (transport == VERVE_TRANSPORT_UDP &&
        (settings->session.transports & ~TRANSPORTS_SHM) != outcome->allowed)
        return json_string("this machine has no RDMA device, and the configuration names none");
    if ((outcome->allowed & TRANSPORTS_VERBS) != TRANSPORTS_VERBS)
        return json_sprintf(
            "transports = %s%s", transports_format(outcome->allowed, names),
            outcome->allowed == TRANSPORT_BIT(transport) ? "" : ", and verbs come before UDP");
    if (transport == VERVE_TRANSPORT_UD)
        return json_sprintf("expected_peers (%u) is above rc_max_sessions (%u)",
                            settings->expected_peers, settings->rc_max_sessions);
    return json_sprintf("expected_peers (%u) is within rc_max_sessions (%u); further sessions, and "
                        "peers that prefer it, get ud",
                        settings->expected_peers, settings->rc_max_sessions);
}

static uint32_t session_mtu(uint32_t link_mtu, uint32_t cap)
{
    while (cap && link_mtu > cap)
        link_mtu /= 2;
    return link_mtu;
}

static json_t *report_selected(const struct outcome *outcome)
{
    const struct session_settings *session = &outcome->settings->session;
    const struct nic_choice *choice = &outcome->first.selection.choice;
    const struct surveyed_gid *gid = outcome->first.selection.gid;
    enum verve_transport transport = transport_preferred(outcome->allowed, outcome->settings, 0);
    char text[IP_TEXT_SIZE];

    json_t *json = json_object();
    json_object_set_new(json, "device", text_or_null(choice->device));
    json_object_set_new(json, "port", number_or_null(gid ? choice->port : -1));
    json_object_set_new(json, "gid_index", number_or_null(gid ? choice->gid_index : -1));
    json_object_set_new(json, "gid", text_or_null(gid ? ip_format(&choice->gid, text) : ""));
    json_object_set_new(json, "gid_type", text_or_null(gid ? gid_type_name(gid) : ""));
    json_object_set_new(json, "netdev", text_or_null(choice->netdev));
    json_object_set_new(json, "pkey", number_or_null(gid && !choice->ethernet ? choice->pkey : -1));
    json_object_set_new(json, "pkey_index",
                        number_or_null(gid && !choice->ethernet ? choice->pkey_index : -1));
    json_object_set_new(json, "mtu",
                        gid ? json_integer(session_mtu(choice->mtu, session->mtu)) : json_null());
    json_object_set_new(json, "tos", json_integer(session->tos));
    json_object_set_new(json, "transport",
                        json_string(transports_format(TRANSPORT_BIT(transport), text)));
    json_object_set_new(json, "why",
                        json_pack("{so so so}", "port", gid ? why_port(outcome) : json_null(),
                                  "gid", gid ? why_gid(outcome) : json_null(), "transport",
                                  why_transport(outcome, transport)));
    return json;
}

static json_t *report_rails(const struct outcome *outcome)
{
    json_t *rails = json_array();
    for (int i = 0; outcome->settings->nic.by == NIC_BY_RAILS && i < outcome->rail_count; i++) {
        const struct rail *rail = &outcome->rails[i];
        const struct nic_choice *choice = &rail->selection.choice;
        bool has_gid = rail->selection.gid && !rail->down;
        char gid[IP_TEXT_SIZE];
        json_array_append_new(
            rails, json_pack("{so si ss so so so so so}", "device", text_or_null(choice->device),
                             "port", choice->port, "state", port_state_name(rail->selection.port),
                             "gid_index", number_or_null(has_gid ? choice->gid_index : -1), "gid",
                             text_or_null(has_gid ? ip_format(&choice->gid, gid) : ""), "netdev",
                             text_or_null(choice->netdev), "mtu",
                             has_gid ? json_integer(
                                           session_mtu(choice->mtu, outcome->settings->session.mtu))
                                     : json_null(),
                             "numa_node", number_or_null(choice->numa_node)));
    }
    return rails;
}

json_t *report_outcome(const struct outcome *outcome)
{
    return json_pack("{si so so so so}", "format", INFO_FORMAT_VERSION, "ports",
                     report_ports(outcome), "selected",
                     outcome->error ? json_null() : report_selected(outcome), "rails",
                     report_rails(outcome), "error", text_or_null(outcome->reason.chars));
}
