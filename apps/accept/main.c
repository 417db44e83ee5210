#include <stdlib.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/stop.h"
#include "checks.h"
#include "verdict.h"
#include "watch.h"

static void compare_pairs(const struct rack *rack)
{
    struct round round;

    for (int number = 0; rack_round(rack, number, &round); number++) {
        for (int i = 0; i < round.count; i++)
            compare_ends(&round.links[i]);
        free(round.links);
    }
}

static void test_pairs(const struct rack *rack)
{
    struct round round;

    for (int number = 0; rack_round(rack, number, &round); number++) {
        for (enum test test = 0; test < TEST_INCAST && !stop_requested(); test++)
            if (rack->options->tests & BIT(test))
                (test < TEST_VERVE_LAT ? run_perftest : run_verve)(rack, &round, test);
        free(round.links);
    }
}

static void examine(const struct rack *rack)
{
    describe_nics(rack);
    compare_pairs(rack);
    test_pairs(rack);
    if (rack->options->tests & BIT(TEST_INCAST))
        run_incast(rack);
    report_costs();
    report_counters(rack);
    if (rack->options->hosts_file)
        rank_hosts(rack);
}

int main(int argc, char **argv)
{
    static struct options options;
    static struct rack rack;

    json_set_alloc_funcs(allocate, free);
    options_parse(&options, argc, argv);
    rack_create(&rack, &options);
    console_open("verve-accept", false);
    stop_on_signals();
    jobs_init(&options);
    verdict_open(options.args.json);

    int status = rack_probe(&rack);
    if (status == APP_OK)
        examine(&rack);
    int verdict = verdict_close(status == APP_OK);
    rack_destroy(&rack);
    return app_finish(status == APP_OK ? verdict : status);
}
