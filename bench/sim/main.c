/* Prints the simulated figures of docs/performance.md. */
#include "sim/rail_figures.h"
#include "sim/schedule.h"
#include "sim/traffic.h"

#include <inttypes.h>

static void print_loss(void)
{
    const double rates[] = {0, 0.0001, 0.001, 0.01, 0.05};
    double lossless[2] = {0};
    puts("| Random loss, both ways | Requests, Gb/s | Of lossless | Replies, Gb/s | Of lossless |\n"
         "|---|---|---|---|---|");
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        printf("| %g%% |", 100 * rates[i]);
        for (int as_replies = 0; as_replies < 2; as_replies++) {
            struct traffic traffic = traffic_alone();
            traffic.network.loss = rates[i];
            traffic.as_replies = as_replies;
            double gbps = traffic_run(&traffic).gbps;
            if (i == 0)
                lossless[as_replies] = gbps;
            printf(" %.1f | %.0f%% |", gbps, 100 * gbps / lossless[as_replies]);
        }
        putchar('\n');
    }
}

static void print_incast_row(const char *name, struct traffic traffic)
{
    struct traffic_result result = traffic_run(&traffic);
    printf("| %d, %s | %.1f | %.3f | %.0f | %.0f | %.2f%% | %.2f%% |\n", traffic.senders, name,
           result.gbps, result.fairness, result.small_p50_us, result.small_p99_us,
           100 * result.start_up_loss, 100 * result.loss);
}

static void print_incast(void)
{
    const int senders[] = {2, 10, 100, 400};
    puts("| Senders | Gb/s | Fairness | Small call p50, us | p99, us | Loss in warm-up | After |\n"
         "|---|---|---|---|---|---|---|");
    for (size_t i = 0; i < COUNT_OF(senders); i++)
        print_incast_row("requests", traffic_incast(senders[i]));
    struct traffic traffic = traffic_incast(100);
    traffic.as_replies = true;
    print_incast_row("replies to one client", traffic);
    traffic = traffic_incast(100);
    traffic.network.mark_above = 0;
    print_incast_row("a switch without ECN", traffic);
    traffic = traffic_incast(100);
    traffic.uncontrolled = true;
    print_incast_row("`congestion_control = no`", traffic);
}

static void print_idle(void)
{
    const size_t sizes[] = {32, 4000, MIB};
    const int64_t handler_times[] = {0, 200 * MICROSECOND, 2 * MILLISECOND};
    puts("| Request bytes | Handler at once | 200 us | 2 ms |\n|---|---|---|---|");
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        printf("| %zu |", sizes[i]);
        for (size_t j = 0; j < COUNT_OF(handler_times); j++) {
            struct traffic traffic = traffic_alone();
            traffic.depth = 60;
            traffic.size = sizes[i];
            traffic.handler_time = handler_times[j];
            traffic.noise = 300 * MICROSECOND;
            double controlled = (double)traffic_run(&traffic).calls;
            traffic.uncontrolled = true;
            printf(" %.3f |", controlled / (double)traffic_run(&traffic).calls);
        }
        putchar('\n');
    }
}

static void print_rails(void)
{
    static const char *const faults[FAULT_KINDS] = {
        "The client's port goes down",  "The server's port goes down",
        "A rail goes silent",           "One NIC: the queue pair fails",
        "One NIC: the flow is dropped", "One NIC: the last packets are lost"};
    puts("| Bodies | Four equal rails | One at a quarter |\n|---|---|---|");
    const struct {
        size_t mib;
        int in_flight;
    } loads[] = {{48, 1}, {16, 1}, {1, 8}, {1, 1}};
    for (size_t i = 0; i < COUNT_OF(loads); i++)
        printf("| %zu MiB, %d in flight | %.1f%% | %.1f%% |\n", loads[i].mib, loads[i].in_flight,
               100 * striped_share(loads[i].mib * MIB, loads[i].in_flight, 1, true),
               100 * striped_share(loads[i].mib * MIB, loads[i].in_flight, 0.25, true));
    printf("\nPage lists fill %.1f%% of 400 Gb/s, and %.1f%% with 6 SGEs.\n\n",
           100 * page_list_share(BULK_QP_SGES), 100 * page_list_share(6));
    puts("| Longest call, ms | UD, small | 1 MiB | RC, small | 1 MiB | In use again after |\n"
         "|---|---|---|---|---|---|");
    for (int fault = 0; fault < FAULT_KINDS; fault++) {
        struct outage ud = outage_of(fault, false, 1);
        struct outage rc = outage_of(fault, true, 1);
        printf("| %s | %.1f | %.1f | %.1f | %.1f | %.0f |\n", faults[fault],
               1e-6 * (double)ud.small, 1e-6 * (double)ud.large, 1e-6 * (double)rc.small,
               1e-6 * (double)rc.large, 1e-6 * (double)MAX(ud.healing, rc.healing));
    }
    printf("\n1,000 busy UD sessions leave a silent rail in %.1f ms.\n",
           1e-6 * (double)outage_of(FAULT_SILENCE, false, 1000).small);
}

static void run_schedules(uint64_t count, uint64_t first_seed)
{
    struct schedule_tally tally = {0};
    for (uint64_t i = 0; i < count; i++)
        schedule_run(first_seed + i, &tally, NULL, NULL);
    printf("%" PRIu64 " schedules held. Of %" PRIu64 " calls, %" PRIu64 " succeeded, %" PRIu64
           " were cancelled, %" PRIu64 " timed out and %" PRIu64 " lost their session.\n",
           count, tally.calls, tally.succeeded, tally.cancelled, tally.timed_out, tally.reset);
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";
    if (!strcmp(what, "loss")) {
        print_loss();
    } else if (!strcmp(what, "incast")) {
        print_incast();
    } else if (!strcmp(what, "idle")) {
        print_idle();
    } else if (!strcmp(what, "rails")) {
        print_rails();
    } else if (!strcmp(what, "faults") && argc > 2 && strtoull(argv[2], NULL, 10)) {
        run_schedules(strtoull(argv[2], NULL, 10), argc > 3 ? strtoull(argv[3], NULL, 10) : 1);
    } else {
        fputs("Usage: bench-sim loss|incast|idle|rails|faults COUNT [FIRST-SEED]\n", stderr);
        return 2;
    }
    return 0;
}
