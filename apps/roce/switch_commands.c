/* switch and headroom. */
#include "base/error.h"
#include "base/log.h"
#include "config/values.h"
#include "host/switch.h"
#include "roce.h"

#include <errno.h>
#include <string.h>

#define MTU_MIN     576
#define MTU_MAX     10240 /* Spectrum's largest frame */
#define MTU_DEFAULT 9000

enum {
    FLAG_ASIC = 256,
    FLAG_LINERATE,
    FLAG_CABLE_LENGTH,
    FLAG_MTU,
    FLAG_PEER_MTU,
    FLAG_GEARBOX,
    FLAG_MACSEC,
    FLAG_PORTS, /* from here on, only for switch */
    FLAG_DEVLINK,
    FLAG_BUFFER_SIZE,
    FLAG_CHECK,
};

#define BIT_OF(flag) (1U << ((flag)-FLAG_ASIC))

struct request {
    struct app_args args;
    struct switch_plan plan;
    unsigned given;    /* BIT_OF each flag */
    uint32_t host_mtu; /* the largest link_mtu */
    bool nic_named;    /* by some profile */
};

/* With the units of the configuration file. */
static uint64_t parse_size(const char *flag, const char *text, int64_t min, int64_t max)
{
    uint64_t size = 0;
    struct config_key key = {
        .name = flag, .size = sizeof(size), .type = &type_size, .min = min, .max = max};
    if (type_size.parse(&key, text, &size))
        app_usage_error("%s: %s", flag, verve_errmsg());
    return size;
}

static void on_option(int code, const char *value, void *arg)
{
    struct request *request = arg;
    struct switch_link *link = &request->plan.link;
    request->given |= BIT_OF(code);
    switch (code) {
    case FLAG_ASIC:
        link->asic = value;
        break;
    case FLAG_LINERATE:
        link->gbps = parse_line_rate("--linerate", value);
        break;
    case FLAG_CABLE_LENGTH:
        link->cable_length = parse_cable_length("--cable-length", value);
        break;
    case FLAG_MTU:
        link->mtu = (uint32_t)parse_size("--mtu", value, MTU_MIN, MTU_MAX);
        break;
    case FLAG_PEER_MTU:
        link->peer_mtu = (uint32_t)parse_size("--peer-mtu", value, MTU_MIN, MTU_MAX);
        break;
    case FLAG_GEARBOX:
        link->gearbox = value;
        break;
    case FLAG_MACSEC:
        link->macsec = true;
        break;
    case FLAG_PORTS:
        parse_ports(value, &request->plan);
        break;
    case FLAG_DEVLINK:
        request->plan.devlink = value;
        break;
    case FLAG_BUFFER_SIZE:
        request->plan.buffer_size = parse_size("--buffer-size", value, RED_LIMIT, UINT32_MAX);
        break;
    default:
        break;
    }
}

static int survey(const struct settings *settings, const char *origin, void *arg)
{
    (void)origin;
    struct request *request = arg;
    request->nic_named |= settings->nic.by != NIC_BY_DEFAULT;
    request->host_mtu = MAX(request->host_mtu, settings->host.link_mtu);
    return 0;
}

/* Takes the layers that apply would, or with no NIC named anywhere all of them. */
static int add_class(const struct settings *settings, const char *origin, void *arg)
{
    struct request *request = arg;
    struct switch_plan *plan = &request->plan;
    const struct host_settings *host = &settings->host;
    if (request->nic_named && settings->nic.by == NIC_BY_DEFAULT)
        return 0;
    if (settings_check_class(settings, origin))
        return -EINVAL;
    if (plan->class_count &&
        (plan->cnp.dscp != host->cnp_dscp || plan->cnp.priority != host->cnp_priority))
        return fail(-EINVAL, "%s has its own cnp_dscp or cnp_priority; choose one with --profile",
                    origin);
    plan->cnp = (struct switch_class){.dscp = host->cnp_dscp, .priority = host->cnp_priority};
    return switch_plan_add(plan, settings->session.tos >> 2, settings_priority(settings),
                           host->roce_mode != ROCE_LOSSY);
}

static int default_mtu(struct request *request)
{
    struct switch_link *link = &request->plan.link;
    int error = each_layer(&request->args, survey, request);
    if (!link->mtu)
        link->mtu = request->host_mtu ? request->host_mtu : MTU_DEFAULT;
    if (!error && link->mtu > MTU_MAX)
        return fail(-EINVAL, "link_mtu is above the switch's limit of %d", MTU_MAX);
    return error;
}

/* Headroom for the wrong link drops packets without a sign. */
static void mention_assumptions(const struct request *request)
{
    const struct switch_plan *plan = &request->plan;
    const struct switch_link *link = &plan->link;
    unsigned needed = BIT_OF(FLAG_ASIC);
    if (!plan->port_count)
        needed |= BIT_OF(FLAG_LINERATE) | BIT_OF(FLAG_CABLE_LENGTH);
    for (size_t i = 0; i < plan->port_count; i++)
        needed |= (plan->ports[i].gbps ? 0 : BIT_OF(FLAG_LINERATE)) |
                  (plan->ports[i].cable_length < 0 ? BIT_OF(FLAG_CABLE_LENGTH) : 0);
    if ((request->given & needed) != needed)
        log_info("assuming --asic %s --linerate %uG --cable-length %g --mtu %u", link->asic,
                 link->gbps, link->cable_length, link->mtu);
}

static int run_headroom(struct request *request)
{
    struct headroom headroom;
    if (request->given >= BIT_OF(FLAG_PORTS))
        app_usage_error("--ports, --devlink, --buffer-size and --check go with switch");
    int error = default_mtu(request);
    if (!error)
        error = headroom_compute(&request->plan.link, &headroom);
    if (error)
        return report_refusal(error);
    mention_assumptions(request);
    if (request->args.json)
        return report_json(json_pack("{si si si si}", "headroom_size", headroom.size, "xon_thresh",
                                     headroom.xon, "xoff_thresh", headroom.xoff, "port_buffer_size",
                                     headroom.buffer));
    printf(
        "headroom_size     %u\nxon_thresh        %u\nxoff_thresh       %u\nport_buffer_size  %u\n",
        headroom.size, headroom.xon, headroom.xoff, headroom.buffer);
    return APP_OK;
}

static int run_switch(struct request *request)
{
    struct switch_plan *plan = &request->plan;
    bool check = request->given & BIT_OF(FLAG_CHECK);
    if (check && request->args.json)
        app_usage_error("--check prints a script, so it does not go with --json");
    int error = default_mtu(request);
    error = error ? error : each_layer(&request->args, add_class, request);
    error = error ? error : switch_plan_finish(plan);
    if (error)
        return report_refusal(error);
    if (plan->link.mtu < request->host_mtu)
        log_warning("the switch will drop the hosts' largest packets: link_mtu is %u",
                    request->host_mtu);
    mention_assumptions(request);
    if (request->args.json)
        return report_json(switch_plan_json(plan));
    switch_script_print(stdout, plan, check);
    return APP_OK;
}

int run_switch_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"asic", required_argument, NULL, FLAG_ASIC},
        {"linerate", required_argument, NULL, FLAG_LINERATE},
        {"cable-length", required_argument, NULL, FLAG_CABLE_LENGTH},
        {"mtu", required_argument, NULL, FLAG_MTU},
        {"peer-mtu", required_argument, NULL, FLAG_PEER_MTU},
        {"gearbox", required_argument, NULL, FLAG_GEARBOX},
        {"macsec", no_argument, NULL, FLAG_MACSEC},
        {"ports", required_argument, NULL, FLAG_PORTS},
        {"devlink", required_argument, NULL, FLAG_DEVLINK},
        {"buffer-size", required_argument, NULL, FLAG_BUFFER_SIZE},
        {"check", no_argument, NULL, FLAG_CHECK},
        {0},
    };
    static const struct app app = {"verve-roce", roce_usage, NULL, NULL, options, on_option};
    struct request request = {
        .plan.link = {.asic = "spc1", .gearbox = "none", .gbps = 100, .cable_length = 1},
    };
    app_parse(&app, argc, argv, &request.args, &request);
    if (!request.args.operand_count)
        app_usage_error("give the command first");
    if (request.args.operand_count > 1)
        app_usage_error("unexpected '%s'; ports go after --ports, with commas",
                        request.args.operands[1]);
    return strcmp(request.args.operands[0], "switch") ? run_headroom(&request)
                                                      : run_switch(&request);
}
