#include "info/rig.h"

TestSuite(counters, .fini = made_up_down);

Test(counters, counters_read__asks_the_interface_below_a_bond)
{
    struct surveyed_port *port = add_connectx("mlx4_0", 2, IBV_PORT_ACTIVE, "bond0", "10.0.0.1");
    write_sysfs(port, "device/net/ens1f0/dev_port", "0");
    write_sysfs(port, "device/net/ens1f1/dev_port", "1");
    json_t *counters = counters_read(port);
    char *text = json_dumps(counters, JSON_SORT_KEYS);
    cr_expect_str_eq(text, "{\"ethtool/a_name_without_terminator_errors\": 4, "
                           "\"ethtool/rx_prio3_pause\": 5000000000}");
    free(text);
    json_decref(counters);
}

Test(counters, counters_read__asks_every_member_of_a_lag_but_none_of_another_device)
{
    struct surveyed_port *port =
        add_connectx("mlx5_bond_0", 1, IBV_PORT_ACTIVE, "bond0", "10.0.0.1");
    static const char *const steps[][3] = {
        {"master/lower_ens1f1/dev_port", "0", "!ens1f1"}, /* a bridge */
        {"master/bonding/miimon", "100", "'ethtool:ens1f1/rx_prio3_pause':5000000000"},
        {"master/lower_ens1f1/device/infiniband/mlx5_1/node_type", "1", "!ens1f1"},
    };
    write_sysfs(port, "device/net/ens1f0/dev_port", "0");
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct text file = {0};
        text_add(&file, "device/net/ens1f0/%s", steps[i][0]);
        write_sysfs(port, file.chars, steps[i][1]);
        json_t *counters = counters_read(port);
        expect_json(counters, steps[i][2]);
        json_decref(counters);
    }
}

Test(counters, counter_kind_of__knows_the_names_of_several_drivers)
{
    static const char *const kinds[][2] = {
        {"faults",
         "rx_crc_errors_phy rx_symbol_err_phy rx_pcs_symbol_err_phy link_down_events_phy "
         "rx_pci_signal_integrity tx_pci_signal_integrity module_high_temp rx_jabbers_phy "
         "rx_fcs_err_frames rx_fec_uncorrectable_blocks counters/link_downed symbol_error"},
        {"drops", "rx_discards_phy rx_prio3_cong_discard rx_prio3_buf_discard rx_oversize_pkts_phy "
                  "rx_out_of_range_len_phy outbound_pci_buffer_overflow local_ack_timeout_err "
                  "roce_adp_retrans ip4InDiscards out_of_buffer packet_seq_err"},
        {"signal", "rx_err_lane_0_phy rx_corrected_bits_phy rx_fec_corrected_blocks"},
        {"pause", "rx_prio3_pause_duration rx_priority_3_xoff.nic rx_pfc_ena_frames_pri3"},
        {"congestion", "np_ecn_marked_roce_packets RxECNMrkd cnpHandled rx_prio3_marked "
                       "outbound_pci_stalled_wr_events"},
        {"errors", "rnr_nak_retry_err req_cqe_error rx_steer_missed_packets"},
        {"none", "ack_deferred rx7_wqe_err rx_queue_0_drops tx_bytes_phy outbound_pci_stalled_wr"},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct text names = {0};
        text_add(&names, "%s", kinds[i][1]);
        for (char *rest = names.chars, *name; (name = strsep(&rest, " "));) {
            const struct counter_kind *kind = counter_kind_of(name);
            const char *found = !kind ? "none" : kind->field ? kind->field : kind->group;
            cr_expect_str_eq(found, kinds[i][0], "%s is in %s", name, found);
        }
    }
}
