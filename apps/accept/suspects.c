/* What explains the failed links: a whole host, one NIC with its cable, or the path between two. */
#include <stdlib.h>

#include "alloc.h"
#include "checks.h"
#include "verdict.h"

#define MAX_PRINTED 40

struct tally {
    int passed, failed; /* links */
    int witnesses;      /* of the failed ones, those whose other end passed elsewhere */
    const char *test;   /* that one of them failed */
};

struct evidence {
    const struct cluster *cluster;
    struct tally *tallies; /* one for each NIC */
    int reported;
};

static struct tally *tally_of(const struct evidence *evidence, const struct nic *nic)
{
    return &evidence->tallies[nic_index(evidence->cluster, nic)];
}

static void count_links(const struct evidence *evidence, const struct batch *links)
{
    for (const struct link *link = links->links; link < links->links + links->count; link++) {
        struct tally *ends[] = {tally_of(evidence, link->client), tally_of(evidence, link->server)};
        for (int i = 0; i < 2; i++) {
            ends[i]->passed += !link->failed;
            ends[i]->failed += link->failed;
            ends[i]->test = link->failed ? link->worst_test : ends[i]->test;
        }
    }
    for (const struct link *link = links->links; link < links->links + links->count; link++) {
        struct tally *ends[] = {tally_of(evidence, link->client), tally_of(evidence, link->server)};
        for (int i = 0; link->failed && i < 2; i++)
            ends[i]->witnesses += ends[1 - i]->passed > 0;
    }
}

/* One failure could be the partner's or the path's. */
static bool is_suspect(const struct evidence *evidence, const struct nic *nic)
{
    const struct tally *tally = tally_of(evidence, nic);

    return nic->failed_check || (tally->witnesses >= 2 && tally->failed > tally->passed);
}

/* `peer` is NULL unless a path is meant. */
static void report(struct evidence *evidence, const struct nic *nic, bool whole_host,
                   const struct nic *peer, const char *test, const char *reason)
{
    const char *kind = whole_host ? "host" : "link";

    kind = peer ? "path" : kind;
    if (evidence->reported == 0)
        verdict_print("\nSuspects\n");
    if (evidence->reported++ < MAX_PRINTED) {
        verdict_print("  %s  %s%s%s", kind, nic->host->name, whole_host ? "" : " ",
                      whole_host ? "" : nic->name);
        if (peer)
            verdict_print(" > %s %s", peer->host->name, peer->name);
        verdict_print(": failed %s %s\n", test, reason);
    }
    verdict_item(json_pack("{s:s,s:s,s:s?,s:s?,s:s?,s:s}", "kind", kind, "host", nic->host->name,
                           "device", whole_host ? NULL : nic->name, "peer",
                           peer ? peer->host->name : NULL, "peer_device", peer ? peer->name : NULL,
                           "test", test));
}

static void report_host(struct evidence *evidence, const struct host *host)
{
    int width = evidence->cluster->width, suspects = 0;

    for (int i = 0; i < width; i++)
        suspects += is_suspect(evidence, &host->nics[i]);
    bool whole = host->failure || (width > 1 && suspects == width);
    for (const struct nic *nic = host->nics; nic < host->nics + (whole ? 1 : width); nic++) {
        const struct tally *tally = tally_of(evidence, nic);
        if (!is_suspect(evidence, nic))
            continue;
        char *reason =
            text_of("with %d of %d partners", tally->failed, tally->failed + tally->passed);
        report(evidence, nic, whole, NULL, nic->failed_check ? nic->failed_check : tally->test,
               nic->failed_check ? "by itself" : reason);
        free(reason);
    }
}

static void report_paths(struct evidence *evidence, const struct batch *links)
{
    for (const struct link *link = links->links; link < links->links + links->count; link++) {
        if (!link->failed || is_suspect(evidence, link->client) ||
            is_suspect(evidence, link->server))
            continue;
        bool cleared =
            tally_of(evidence, link->client)->passed && tally_of(evidence, link->server)->passed;
        report(evidence, link->client, false, link->server, link->worst_test,
               cleared ? "though both ends pass with others" : "and an end may be the cause");
    }
}

void report_suspects(const struct cluster *cluster, const struct batch *links)
{
    struct evidence evidence = {
        cluster, allocate((size_t)cluster_nic_count(cluster) * sizeof(struct tally)), 0};
    int passed = 0, crossed = 0, crossed_passed = 0;

    for (const struct link *link = links->links; link < links->links + links->count; link++) {
        bool crosses = nic_position(link->client) != nic_position(link->server);
        passed += !link->failed;
        crossed += crosses;
        crossed_passed += crosses && !link->failed;
    }
    count_links(&evidence, links);
    verdict_section("suspects");
    for (int i = 0; i < cluster->host_count; i++)
        report_host(&evidence, &cluster->hosts[i]);
    report_paths(&evidence, links);
    if (evidence.reported > MAX_PRINTED)
        verdict_print("  and %d more, which --json lists\n", evidence.reported - MAX_PRINTED);
    if (passed && crossed && !crossed_passed)
        verdict_note("every link between two rails failed; if the fabric does not join its rails, "
                     "give --same-rail");
    free(evidence.tallies);
}
