/*
 * A host's score is its worst test, as a multiple of that test's threshold. In each test it counts
 * with its better partner, so a sound host is not marked down for a slow neighbour.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "checks.h"
#include "verdict.h"

struct rank {
    const struct host *host;
    double score;        /* 1 just passes; NAN if no test with a threshold ran */
    const json_t *worst; /* the result behind it */
};

static double margin_of(const json_t *result)
{
    double value = field_number(result, "value"), threshold = field_number(result, "threshold");

    if (value <= 0)
        return 0;
    return strcmp(field_text(result, "unit"), "us") == 0 ? threshold / value : value / threshold;
}

/* The host's device in this result, or NULL if it took no part or the result has no margin. */
static const char *device_in(const json_t *result, const struct host *host)
{
    if (field_number(result, "threshold") <= 0 || !*field_text(result, "client"))
        return NULL;
    if (strcmp(field_text(result, "client"), host->name) == 0)
        return field_text(result, "client_device");
    if (strcmp(field_text(result, "server"), host->name) == 0)
        return field_text(result, "server_device");
    return NULL;
}

/* {"test connection size device": the result with the better margin}; the caller releases it. */
static json_t *best_results(const struct host *host)
{
    const json_t *results = verdict_results();
    json_t *best = json_object();

    for (size_t i = 0; i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        const char *device = device_in(result, host);
        if (!device)
            continue;
        char *key = text_of("%s %s %.0f %s", field_text(result, "test"),
                            field_text(result, "connection"), field_number(result, "size"), device);
        const json_t *rival = json_object_get(best, key);
        if (!rival || margin_of(result) > margin_of(rival))
            json_object_set(best, key, result);
        free(key);
    }
    return best;
}

static struct rank rank_of(const struct host *host)
{
    struct rank rank = {host, NAN, NULL};
    json_t *best = best_results(host);

    for (void *at = json_object_iter(best); at; at = json_object_iter_next(best, at)) {
        const json_t *result = json_object_iter_value(at);
        if (!rank.worst || margin_of(result) < rank.score)
            rank = (struct rank){host, margin_of(result), result};
    }
    json_decref(best);
    return rank;
}

/* Best first, and otherwise in the order of the file. */
static int by_score(const void *left, const void *right)
{
    const struct rank *one = left, *other = right;

    if (one->score != other->score)
        return one->score > other->score ? -1 : 1;
    return one->host < other->host ? -1 : 1;
}

void rank_hosts(const struct rack *rack)
{
    struct rank *ranks = allocate((size_t)rack->host_count * sizeof(*ranks));
    json_t *ranking = json_array();
    size_t count = 0;

    for (int i = 0; i < rack->host_count; i++) {
        ranks[count] = rank_of(&rack->hosts[i]);
        count += ranks[count].worst != NULL;
    }
    qsort(ranks, count, sizeof(*ranks), by_score);
    if (count)
        verdict_print(
            "\nHosts, best first. A score under 1 misses a threshold with every partner.\n");
    for (size_t i = 0; i < count; i++) {
        const struct rank *rank = &ranks[i];
        const char *test = field_text(rank->worst, "test");
        const char *device = device_in(rank->worst, rank->host);
        verdict_print("%4zu  %-20s %6.3f  worst at %s on %s\n", i + 1, rank->host->name,
                      rank->score, test, device);
        json_array_append_new(ranking,
                              json_pack("{s:s,s:f,s:s,s:s}", "host", rank->host->name, "score",
                                        rank->score, "worst_test", test, "worst_device", device));
    }
    verdict_attach("ranking", ranking);
    free(ranks);
}
