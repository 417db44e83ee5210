/* What the card can do against what it does: its link, its slot, its firmware and GPU memory. */
#include "base/sysfs.h"
#include "info/info.h"

#include <stdlib.h>
#include <string.h>

/* Lanes, from a rate such as "100 Gb/sec (4X EDR)". On Ethernet, drivers make that part up. */
static json_t *infiniband_width(const struct surveyed_port *port)
{
    char rate[SYSFS_LINE_SIZE];
    sysfs_line(rate, "%s/ports/%u/rate", port->path, port->number);
    const char *lanes = strchr(rate, '(');
    bool known = lanes && port->kind == PORT_INFINIBAND && port->attr.state != IBV_PORT_DOWN;
    return number_or_null(known ? strtol(lanes + 1, NULL, 10) : -1);
}

static void add_link(json_t *json, json_t *checks, const struct surveyed_port *port, double gbps)
{
    struct link_rate top = port->kind == PORT_ROCE ? ethtool_top_rate(port) : (struct link_rate){0};
    json_t *width = infiniband_width(port);
    if (gbps > 0 && gbps < top.gbps)
        check_add(checks, "speed", CHECK_WARNING,
                  "the link runs at %g Gb/s, and the card can do %g Gb/s; check the cable and the "
                  "switch port",
                  gbps, top.gbps);
    if (json_integer_value(width) == 1)
        check_add(checks, "speed", CHECK_WARNING,
                  "the link runs on one lane; reseat or replace the cable");
    json_object_set_new(json, "width", width);
    json_object_set_new(json, "capable",
                        top.width ? json_pack("{sf si}", "speed_gbps", top.gbps, "width", top.width)
                                  : json_null());
}

static void add_board(json_t *json, json_t *checks, const struct surveyed_port *port,
                      const struct survey *survey)
{
    char board[SYSFS_LINE_SIZE];
    sysfs_line(board, "%s/board_id", port->path);
    json_object_set_new(json, "board_id", text_or_null(board));
    for (size_t i = 0; *board && *port->firmware && i < survey->count; i++) {
        const struct surveyed_port *other = &survey->ports[i];
        char other_board[SYSFS_LINE_SIZE];
        if (!*other->firmware || strcmp(other->firmware, port->firmware) == 0)
            continue;
        sysfs_line(other_board, "%s/board_id", other->path);
        if (strcmp(board, other_board) == 0) {
            check_add(checks, "firmware", CHECK_WARNING,
                      "%s has firmware %s, but %s, the same model, has %s", port->device,
                      port->firmware, other->device, other->firmware);
            return;
        }
    }
}

void card_describe(json_t *json, json_t *checks, const struct surveyed_port *port,
                   const struct machine *machine)
{
    double gbps = json_number_value(json_object_get(json, "speed_gbps"));
    add_link(json, checks, port, gbps);
    add_board(json, checks, port, machine->survey);
    json_object_set_new(json, "pcie", pcie_of_port(checks, port, gbps, &machine->gpus));
    json_t *dma_buf = nic_takes_dma_buf(port);
    check_gpu_memory(checks, &machine->gpus, dma_buf);
    json_object_set_new(json, "dma_buf", dma_buf);
}

void cards_describe(json_t *report, json_t *checks, const struct machine *machine)
{
    json_t *ports = json_object_get(report, "ports");
    json_t *unheeded = json_array();
    for (size_t i = 0; i < machine->survey->count; i++) {
        json_t *json = json_array_get(ports, i);
        bool selected = json_is_true(json_object_get(json, "selected"));
        card_describe(json, selected ? checks : unheeded, &machine->survey->ports[i], machine);
    }
    json_decref(unheeded);
    json_object_set_new(report, "gpus", gpus_json(&machine->gpus));
}
