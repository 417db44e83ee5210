#include <stdlib.h>
#include <string.h>

#include "agent.h"
#include "alloc.h"
#include "bench/console.h"
#include "bench/stop.h"
#include "checks.h"
#include "counters.h"
#include "ipsec.h"
#include "job.h"
#include "pairing.h"
#include "verdict.h"

static void run_tests(const struct cluster *cluster, struct batch batch, unsigned tests)
{
    struct ipsec *ipsec = tests && cluster->options->ipsec ? ipsec_start(cluster, &batch) : NULL;

    for (enum test test = 0; test < TEST_COUNT && batch.count && !stop_requested(); test++) {
        if (!(tests & BIT(test)))
            continue;
        if (test == TEST_INCAST)
            run_incast(cluster, &batch);
        else
            (test < TEST_VERVE_LAT ? run_perftest : run_verve)(cluster, &batch, test);
    }
    if (ipsec)
        ipsec_finish(ipsec);
}

static void run_round(const struct pairing *pairing, const struct batch *round, unsigned tests)
{
    int clients_per_server = tests & BIT(TEST_INCAST) ? pairing->fan_in : 1;

    for (int first = 0; first < round->count && !stop_requested();) {
        struct batch batch = pairing_batch(pairing, round, first, clients_per_server);
        run_tests(pairing->cluster, batch, tests);
        first += batch.count;
    }
}

/* Returns the links of all rounds, which the caller frees. */
static struct batch test_pairs(const struct pairing *pairing)
{
    struct batch all = {0};

    for (int number = 0; number < pairing->pair_rounds && !stop_requested(); number++) {
        struct batch round = pairing_pairs(pairing, number);
        if (pairing->pair_rounds > 1)
            verdict_print("\nRound %d of %d\n", number + 1, pairing->pair_rounds);
        for (int i = 0; i < round.count; i++)
            compare_ends(&round.links[i]);
        run_round(pairing, &round, pairing->cluster->options->tests & ~BIT(TEST_INCAST));
        all.links = reallocate(all.links, (size_t)(all.count + round.count) * sizeof(struct link));
        memcpy(all.links + all.count, round.links, (size_t)round.count * sizeof(struct link));
        all.count += round.count;
        free(round.links);
    }
    return all;
}

static void test_incasts(const struct pairing *pairing)
{
    for (int number = 0; number < pairing->incast_rounds && !stop_requested(); number++) {
        struct batch round = pairing_incasts(pairing, number);
        verdict_print("\nIncast %d of %d, with a fan-in of %d\n", number + 1,
                      pairing->incast_rounds, pairing->fan_in);
        run_round(pairing, &round, BIT(TEST_INCAST));
        free(round.links);
    }
}

static void examine(const struct cluster *cluster)
{
    struct pairing pairing;

    inspect_peers(cluster);
    describe_nics(cluster);
    pairing_create(&pairing, cluster);
    struct batch links = test_pairs(&pairing);
    if (cluster->options->tests & BIT(TEST_INCAST))
        test_incasts(&pairing);
    logins_close();
    for (int i = 0; i < cluster->host_count; i++)
        verdict_fail_if_unreachable(&cluster->hosts[i], cluster->width);
    judge_faults(cluster);

    report_nics(cluster);
    report_counters(cluster);
    if (cluster->options->hosts_file)
        rank_hosts(cluster, &links);
    if (cluster->options->hosts_file && !stop_requested())
        report_suspects(cluster, &links);
    free(links.links);
    pairing_destroy(&pairing);
}

int main(int argc, char **argv)
{
    static struct options options;
    static struct cluster cluster;

    json_set_alloc_funcs(allocate, free);
    if (argc == 2 && strcmp(argv[1], AGENT_FLAG) == 0)
        return agent_main();
    options_parse(&options, argc, argv);
    console_open("verve-accept", false);
    cluster_create(&cluster, &options);
    stop_on_signals();
    jobs_init(&cluster);
    verdict_open(&options);

    bool misnamed = probe_hosts(&cluster) && !options.hosts_file;
    examine(&cluster);
    int status = verdict_close();
    cluster_destroy(&cluster);
    return app_finish(misnamed ? APP_BAD_USAGE : status);
}
