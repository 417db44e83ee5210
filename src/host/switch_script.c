/* The scripts for a Spectrum switch under mlxsw. Each setting is printed by one function, as
 * a command or as its check, so that the two scripts cannot drift apart. */
#include "host/switch.h"

#include "base/compiler.h"
#include "host/dcb.h"

#include <string.h>

#define INGRESS_LOSSY    0
#define INGRESS_LOSSLESS 1
#define EGRESS_LOSSY     4
#define EGRESS_LOSSLESS  5

/* Dynamic thresholds: a queue may take 2^(threshold - 10) times what is free in its pool. */
#define THRESHOLD_2  11
#define THRESHOLD_8  13
#define THRESHOLD_64 16

#define TEXT_SIZE 256

struct script {
    FILE *out;
    const struct switch_plan *plan;
    bool check;
    bool lossless;
};

static const char common_functions[] =
    "die() {\n"
    "    printf '%s\\n' \"$*\" >&2\n"
    "    exit 1\n"
    "}\n\n"
    "# Prints the word that follows $1 in the input.\n"
    "word_after() {\n"
    "    awk -v key=\"$1\" '{ for (i = 1; i < NF; i++) if ($i == "
    "key) { print $(i + 1); exit } }'\n"
    "}\n\n";

static const char apply_functions[] =
    "# Adds before it deletes: an empty table would return the port to PCP trust.\n"
    "map_dscp() {\n"
    "    present=$(dcb -N app show dev \"$port\" dscp-prio)\n"
    "    for entry; do\n"
    "        case \" $present \" in\n"
    "        *\" $entry \"*) ;;\n"
    "        *) dcb app add dev \"$port\" dscp-prio \"$entry\" ;;\n"
    "        esac\n"
    "    done\n"
    "    for entry in ${present#dscp-prio}; do\n"
    "        case \" $* \" in\n"
    "        *\" $entry \"*) ;;\n"
    "        *) dcb app del dev \"$port\" dscp-prio \"$entry\" ;;\n"
    "        esac\n"
    "    done\n"
    "}\n\n"
    "# tc succeeds even when the chip refuses.\n"
    "require_offload() {\n"
    "    tc qdisc show dev \"$port\" | grep -q \"^qdisc $1 .*offloaded\" ||\n"
    "        die \"$port: the chip did not take qdisc $1 (see dmesg)\"\n"
    "}\n\n";

static const char check_functions[] =
    "command -v jq >/dev/null || die 'this script needs jq'\n"
    "status=0\n\n"
    "# expect WHAT WANTED FOUND\n"
    "expect() {\n"
    "    [ \"$2\" != \"$3\" ] || return 0\n"
    "    printf '%s: found %s, wanted %s\\n' \"$1\" \"${3:-nothing}\" \"$2\"\n"
    "    status=1\n"
    "}\n\n"
    "# Prints the values that follow the given words in the input.\n"
    "values() {\n"
    "    text=$(cat)\n"
    "    for key; do printf '%s\\n' \"$text\" | word_after \"$key\"; done | paste -sd ' ' -\n"
    "}\n\n"
    "qdisc() {\n"
    "    tc -j -d qdisc show dev \"$port\" |\n"
    "        jq -c \".[] | select(.handle == \\\"$1\\\") | [.kind, .offloaded, (.options | $2)]\"\n"
    "}\n\n";

static PRINTF_LIKE(2, 3) void line(const struct script *script, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(script->out, format, args);
    va_end(args);
    fputc('\n', script->out);
}

static PRINTF_LIKE(2, 3) void append(char text[TEXT_SIZE], const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;
    va_start(args, format);
    vsnprintf(text + used, TEXT_SIZE - used, format, args);
    va_end(args);
}

/* Keeps a user's text one word, whatever it holds. */
static void print_word(FILE *out, const char *text)
{
    fputc('"', out);
    for (; *text; text++)
        fprintf(out, strchr("\"$\\`", *text) ? "\\%c" : "%c", *text);
    fputc('"', out);
}

static void print_heading(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    line(script, "#!/bin/sh");
    line(script, "# %s RoCE on a Spectrum switch. Printed by verve-roce switch.",
         script->check ? "Checks" : "Sets up");
    line(script, "# It needs Linux's mlxsw driver, which Cumulus Linux and SONiC do not use.");
    line(script, "# Sized for %s and MTU %u.", plan->link.asic, plan->link.mtu);
    for (unsigned i = 0; i < plan->class_count; i++)
        line(script, "# RoCE: DSCP %u, priority %u, %s.", plan->classes[i].dscp,
             plan->classes[i].priority, plan->classes[i].lossless ? "lossless" : "lossy");
    line(script, "# CNPs: DSCP %u, priority %u.", plan->cnp.dscp, plan->cnp.priority);
    line(script, "set -eu\n");
    fputs(common_functions, script->out);
    fputs(script->check ? check_functions : apply_functions, script->out);
}

static void print_parameters(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    fputs(plan->port_count ? "set --" : "[ $# -gt 0 ] || die \"usage: $0 PORT...\"", script->out);
    for (size_t i = 0; i < plan->port_count; i++) {
        fputc(' ', script->out);
        print_word(script->out, plan->ports[i].name);
    }
    line(script, "\nfor port; do");
    line(script, "    ethtool -i \"$port\" | grep -q '^driver: mlxsw_spectrum' ||");
    line(script,
         "        die \"$port is not a port of the mlxsw driver, which this script needs\"");
    line(script,
         "    devlink port show \"$port\" >/dev/null || die \"$port is not a switch port\"");
    fputs("done\nchip=", script->out);
    if (plan->devlink)
        print_word(script->out, plan->devlink);
    else
        fputs("$(devlink port show \"$1\" | head -n 1 | cut -d / -f 1,2)", script->out);
    if (plan->buffer_size) {
        line(script, "\nsize=%llu", (unsigned long long)plan->buffer_size);
    } else {
        line(script, "\nsize=$(devlink sb show \"$chip\" | word_after size)");
        line(script, "[ -n \"$size\" ] || die \"cannot read the buffer size of $chip\"");
    }
    line(script, "cell=$(devlink sb pool show \"$chip\" pool 0 | sed -n 's/.*cell.size //p')");
    line(script,
         "[ \"${cell:=%u}\" -eq %u ] || die \"$chip has cells of $cell bytes; correct --asic\"\n",
         plan->headroom.cell, plan->headroom.cell);
}

static void print_pool(const struct script *script, int pool, const char *size)
{
    if (script->check)
        line(script,
             "expect 'pool %d' \"$(((%s + cell - 1) / cell * cell)) dynamic\" \\\n"
             "    \"$(devlink sb pool show \"$chip\" pool %d | values size thtype)\"",
             pool, size, pool);
    else
        line(script, "devlink sb pool set \"$chip\" pool %d size $((%s)) thtype dynamic", pool,
             size);
}

static void print_chip(const struct script *script)
{
    print_pool(script, INGRESS_LOSSY, script->lossless ? "size / 2" : "size");
    print_pool(script, EGRESS_LOSSY, script->lossless ? "size / 2" : "size");
    if (script->lossless) {
        print_pool(script, INGRESS_LOSSLESS, "size / 2");
        print_pool(script, EGRESS_LOSSLESS, "size");
    }
    line(script, "\n# Otherwise routing derives a new priority from the TOS.");
    if (script->check)
        line(script, "expect ip_forward_update_priority 0 "
                     "\"$(sysctl -n net.ipv4.ip_forward_update_priority)\"");
    else
        line(script, "sysctl -q -w net.ipv4.ip_forward_update_priority=0");
}

static void print_link(const struct script *script)
{
    if (script->check) {
        line(script,
             "    expect \"$port MTU\" %u \"$(ip link show dev \"$port\" | word_after mtu)\"",
             script->plan->link.mtu);
        line(script, "    expect \"$port global pause\" 'off off' "
                     "\"$(ethtool -a \"$port\" | values RX: TX:)\"");
        return;
    }
    line(script, "    ip link set dev \"$port\" mtu %u", script->plan->link.mtu);
    line(script, "    # Global pause excludes PFC. Status 78 means that it was off already.");
    line(script, "    ethtool -A \"$port\" autoneg off rx off tx off || [ $? -eq 78 ]");
}

static void print_dscp_map(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    char entries[TEXT_SIZE] = "0:0";
    for (unsigned dscp = 1; dscp < DSCP_COUNT; dscp++) {
        for (unsigned i = 0; i < plan->class_count; i++)
            if (plan->classes[i].dscp == dscp)
                append(entries, " %u:%u", dscp, plan->classes[i].priority);
        if (plan->cnp.dscp == dscp)
            append(entries, " %u:%u", dscp, plan->cnp.priority);
    }
    if (script->check)
        line(script,
             "    expect \"$port DSCP map\" '%s' \"$(dcb -j app show dev \"$port\" dscp-prio |\n"
             "        jq -r '.dscp_prio // [] | sort | map(join(\":\")) | join(\" \")')\"",
             entries);
    else
        line(script, "    map_dscp %s", entries);
}

/* Band 0 is the highest traffic class. */
static unsigned band_of(unsigned tc)
{
    return ETS_BANDS - 1 - tc;
}

static void print_ets(const struct script *script)
{
    const char *gap = script->check ? "," : " ";
    char quanta[TEXT_SIZE] = "";
    char bands[TEXT_SIZE] = "";
    for (unsigned band = ETS_STRICT; band < ETS_BANDS; band++)
        append(quanta, "%s%u", *quanta ? gap : "", switch_quantum_of(script->plan, band_of(band)));
    for (unsigned priority = 0; priority < PRIORITY_COUNT; priority++)
        append(bands, "%s%u", *bands ? gap : "", band_of(switch_tc_of(script->plan, priority)));
    if (script->check)
        line(script,
             "    expect \"$port ETS\" '[\"ets\",true,%d,[%s],[%s]]' \\\n"
             "        \"$(qdisc 1: '.strict, .quanta, .priomap[:8]')\"",
             ETS_STRICT, quanta, bands);
    else
        line(script,
             "    tc qdisc replace dev \"$port\" root handle 1: ets bands %d strict %d \\\n"
             "        quanta %s priomap %s\n"
             "    require_offload 'ets 1:'",
             ETS_BANDS, ETS_STRICT, quanta, bands);
}

/* Lossy data shares port buffer 0 with best-effort traffic. */
static unsigned port_buffer_of(const struct switch_plan *plan, unsigned priority)
{
    for (unsigned i = 0; i < plan->class_count; i++)
        if (plan->classes[i].priority == priority && !plan->classes[i].lossless)
            return 0;
    return switch_tc_of(plan, priority);
}

static void print_buffer_map(const struct script *script)
{
    char map[TEXT_SIZE] = "";
    for (unsigned priority = 0; priority < PRIORITY_COUNT; priority++) {
        unsigned buffer = port_buffer_of(script->plan, priority);
        if (script->check)
            append(map, "%s%u", *map ? "," : "", buffer);
        else if (buffer)
            append(map, " %u:%u", priority, buffer);
    }
    if (script->check)
        line(script,
             "    expect \"$port buffer map\" '[%s]' \\\n"
             "        \"$(dcb -j buffer show dev \"$port\" | jq -c .prio_buffer)\"",
             map);
    else
        line(script, "    dcb buffer set dev \"$port\" prio-buffer all:0%s", map);
}

static void print_headroom(const struct script *script, const struct switch_link *link,
                           uint32_t bytes, const char *ending)
{
    line(script, "headroom=%u%s # %uG, %g m", bytes, ending, link->gbps, link->cable_length);
}

/* Neighbours with the same link share a line. */
static void print_headrooms(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    if (!plan->port_count) {
        fputs("    ", script->out);
        print_headroom(script, &plan->link, plan->headroom.buffer, "");
        return;
    }
    line(script, "    case $port in");
    const struct switch_port *end = plan->ports + plan->port_count;
    const char *lead = "    ";
    for (const struct switch_port *port = plan->ports; port < end; port++) {
        fputs(lead, script->out);
        print_word(script->out, port->name);
        lead = " | ";
        if (port + 1 < end && port[1].gbps == port->gbps &&
            port[1].cable_length == port->cable_length)
            continue;
        struct switch_link link = switch_link_of(plan, port);
        fputs(") ", script->out);
        print_headroom(script, &link, port->headroom.buffer, " ;;");
        lead = "    ";
    }
    line(script, "    esac");
}

static void print_buffer_sizes(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    char sizes[TEXT_SIZE] = "";
    if (script->lossless) {
        print_headrooms(script);
        line(script, "    # An eight-lane port splits its headroom in two.");
        line(script, "    [ \"$(devlink port show \"$port\" | word_after lanes)\" != 8 ] || "
                     "headroom=$((2 * headroom))");
    }
    for (unsigned i = 0; i < plan->class_count; i++) {
        unsigned buffer = plan->classes[i].tc;
        if (!plan->classes[i].lossless)
            continue;
        append(sizes, " \"%u:$headroom\"", buffer);
        if (script->check)
            line(script,
                 "    expect \"$port headroom %u\" \"$headroom\" \\\n"
                 "        \"$(dcb -j buffer show dev \"$port\" | jq '.buffer_size[%u]')\"",
                 buffer, buffer);
    }
    if (!script->check)
        line(script, "    dcb buffer set dev \"$port\" buffer-size all:0%s", sizes);
}

static void print_port_pool(const struct script *script, int pool)
{
    if (script->check)
        line(script,
             "    expect \"$port pool %d\" %d \\\n"
             "        \"$(devlink sb port pool show \"$port\" pool %d | values threshold)\"",
             pool, THRESHOLD_64, pool);
    else
        line(script, "    devlink sb port pool set \"$port\" pool %d th %d", pool, THRESHOLD_64);
}

static void print_binding(const struct script *script, unsigned tc, int pool, int threshold)
{
    const char *type = pool < EGRESS_LOSSY ? "ingress" : "egress";
    if (script->check)
        line(script,
             "    expect \"$port %s %u\" '%d %d' \\\n"
             "        \"$(devlink sb tc bind show \"$port\" tc %u type %s | values pool "
             "threshold)\"",
             type, tc, pool, threshold, tc, type);
    else
        line(script, "    devlink sb tc bind set \"$port\" tc %u type %s pool %d th %d", tc, type,
             pool, threshold);
}

static void print_bindings(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    if (script->lossless) {
        print_port_pool(script, INGRESS_LOSSLESS);
        print_port_pool(script, EGRESS_LOSSLESS);
    }
    print_binding(script, 0, INGRESS_LOSSY, THRESHOLD_2);
    print_binding(script, 0, EGRESS_LOSSY, THRESHOLD_8);
    for (unsigned i = 0; i < plan->class_count; i++) {
        if (plan->classes[i].lossless) {
            print_binding(script, plan->classes[i].tc, INGRESS_LOSSLESS, THRESHOLD_2);
            print_binding(script, plan->classes[i].tc, EGRESS_LOSSLESS, THRESHOLD_64);
        } else {
            print_binding(script, plan->classes[i].tc, EGRESS_LOSSY, THRESHOLD_8);
        }
    }
    print_binding(script, plan->cnp.tc, script->lossless ? INGRESS_LOSSLESS : INGRESS_LOSSY,
                  THRESHOLD_8);
    print_binding(script, plan->cnp.tc, script->lossless ? EGRESS_LOSSLESS : EGRESS_LOSSY,
                  THRESHOLD_8);
}

/* Linux refuses the burst that tc would derive. Without nodrop, RED drops what it cannot mark. */
static void print_red(const struct script *script, const struct switch_class *class)
{
    unsigned minor = band_of(class->tc) + 1;
    if (script->check)
        line(script,
             "    expect \"$port ECN %u\" '[\"red\",true,%d,%d,%d,true,%s]' \\\n"
             "        \"$(qdisc 1%u: '.min, .max, (.probability * 100 | round), .ecn, .nodrop')\"",
             class->priority, RED_MIN, RED_MAX, RED_PERCENT, class->lossless ? "true" : "false",
             minor);
    else
        line(script,
             "    tc qdisc replace dev \"$port\" parent 1:%u handle 1%u: red ecn%s limit %d \\\n"
             "        min %d max %d probability %g avpkt 1000 burst 200\n"
             "    require_offload 'red 1%u:'",
             minor, minor, class->lossless ? " nodrop" : "", RED_LIMIT, RED_MIN, RED_MAX,
             RED_PERCENT / 100.0, minor);
}

static void print_pfc(const struct script *script)
{
    const struct switch_plan *plan = script->plan;
    char on[TEXT_SIZE] = "";
    for (unsigned priority = 0; priority < PRIORITY_COUNT; priority++) {
        if (priority == plan->cnp.priority || !port_buffer_of(plan, priority))
            continue;
        if (script->check)
            append(on, "%s%u", *on ? "," : "", priority);
        else
            append(on, " %u:on", priority);
    }
    if (script->check)
        line(script,
             "    expect \"$port PFC\" '[%s]' \\\n"
             "        \"$(dcb -j pfc show dev \"$port\" | jq -c '.prio_pfc | indices(true)')\"",
             on);
    else
        line(script, "    dcb pfc set dev \"$port\" prio-pfc all:off%s", on);
}

void switch_script_print(FILE *out, const struct switch_plan *plan, bool check)
{
    const struct script script = {out, plan, check, switch_plan_lossless(plan)};
    print_heading(&script);
    print_parameters(&script);
    print_chip(&script);

    line(&script, "\nfor port; do");
    print_link(&script);
    if (!script.lossless)
        print_pfc(&script); /* off before its buffers go, and on only once they are there */
    print_dscp_map(&script);
    print_ets(&script);
    print_buffer_map(&script);
    print_buffer_sizes(&script);
    print_bindings(&script);
    for (unsigned i = 0; i < plan->class_count; i++)
        print_red(&script, &plan->classes[i]);
    if (script.lossless)
        print_pfc(&script);
    line(&script, "done");
    if (check)
        line(&script, "[ \"$status\" -ne 0 ] || echo 'The switch matches.'\nexit \"$status\"");
}
