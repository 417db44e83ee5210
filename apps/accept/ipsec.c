#include "ipsec.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "alloc.h"
#include "bench/stop.h"
#include "run.h"
#include "verdict.h"

#define TEST_NAME  "ipsec"
#define IP_SECONDS 60

/* AES-256, and the salt of RFC 4106. */
#define KEY_BYTES 36

/* With the kernel's numbers. */
enum direction {
    IN,
    OUT
};

static const char *const direction_names[] = {"in", "out"};

/* Of the packets that one end sends. */
struct association {
    uint32_t id; /* the SPI */
    unsigned char key[KEY_BYTES];
};

struct end {
    const struct nic *nic, *peer;
    uint32_t ids[2]; /* by direction */
    uint32_t reqid;  /* of both directions */
    struct job *removal;
    bool installed;
};

struct protection {
    struct link *link;
    struct end ends[2];
    char *error;
};

struct ipsec {
    struct protection *protections;
    struct job **jobs; /* two for each */
    int count;
};

static void fill_randomly(struct association *association)
{
    if (getrandom(association, sizeof(*association), 0) != sizeof(*association))
        exit(app_error(APP_FAILED, "cannot make a key: %s", strerror(errno)));
    /* Above the reserved SPIs, and with room for a direction in the policy's index. */
    association->id = (association->id & 0x3ffffff8) | 0x40000000;
}

static uint32_t policy_index(const struct end *end, enum direction direction)
{
    return end->ids[direction] | direction;
}

static char *addresses(const struct end *end, enum direction direction)
{
    return text_of("src %s dst %s", (direction == OUT ? end->nic : end->peer)->gid,
                   (direction == OUT ? end->peer : end->nic)->gid);
}

/* The script is ip's input, so the keys are on no command line. Takes `script`. */
static struct job *run_ip(const struct end *end, char *script, bool deferred)
{
    char uid[FACT_SIZE], *input = text_of("%s\n", script);
    struct command command = {.input = input, .deferred = deferred};

    if (strcmp(host_fact(end->nic->host, uid, "uid"), "0") != 0) {
        command_add(&command, "sudo");
        command_add(&command, "-n");
    }
    command_add(&command, "ip");
    command_add(&command, deferred ? "-force" : "-statistics");
    command_add(&command, "-batch");
    command_add(&command, "-");
    struct job *job = job_start(end->nic->host, &command);
    command_free(&command);
    free(input);
    free(script);
    return job;
}

/* By index and SPI, so that a policy of the administrator's for the same addresses stays. */
static char *removal_script(const struct end *end)
{
    char *script = NULL;

    for (enum direction direction = IN; direction <= OUT; direction++) {
        char *pair = addresses(end, direction);
        text_append(&script, "\n", "xfrm policy delete index %u dir %s",
                    policy_index(end, direction), direction_names[direction]);
        text_append(&script, "\n", "xfrm state delete %s proto esp spi %u", pair,
                    end->ids[direction]);
        free(pair);
    }
    return script;
}

/* It must come last: ip exits after a listing, even in a batch. */
static void add_listing(char **script, const struct end *end)
{
    text_append(script, "\n", "xfrm state list nokeys reqid %u", end->reqid);
}

/* Only UDP is covered, so a login over the same addresses goes on. Soft-RoCE looks up its route
 * without ports, and would miss a policy for RoCE's port alone. */
static void add_direction(char **script, const struct end *end, enum direction direction,
                          const struct association *association, long lifetime)
{
    char key[2 * KEY_BYTES + 1], *pair = addresses(end, direction);
    const char *name = direction_names[direction];
    char *offload = end->nic->soft_roce ? text_of("%s", "")
                                        : text_of(" offload packet dev %s", end->nic->netdev);

    for (size_t i = 0; i < KEY_BYTES; i++)
        snprintf(key + 2 * i, 3, "%02x", association->key[i]);
    text_append(script, "\n",
                "xfrm state add %s proto esp spi %u reqid %u mode transport "
                "aead rfc4106(gcm(aes)) 0x%s 128 flag esn replay-window 128 limit time-hard %ld"
                "%s%s%s sel %s",
                pair, association->id, end->reqid, key, lifetime, offload, *offload ? " dir " : "",
                *offload ? name : "", pair);
    text_append(script, "\n",
                "xfrm policy add %s proto udp dir %s index %u limit time-hard %ld%s "
                "tmpl %s proto esp reqid %u mode transport",
                pair, name, policy_index(end, direction), lifetime, offload, pair, end->reqid);
    free(offload);
    free(pair);
}

/* The kernel removes what is left after this, should an agent be killed too. */
static long lifetime_seconds(const struct options *options)
{
    long trials = (long)__builtin_popcount(options->tests & (BIT(TEST_COUNT) - 1)) *
                  __builtin_popcount(options->connections) *
                  (options->bw_sizes.count + options->lat_sizes.count - 1);

    return (trials + 1) * (options->seconds + RUN_OVERHEAD_SECONDS);
}

/* What a host reports goes into another host's script, so it must be one plain word. */
static char *obstacle(const struct nic *nic, const struct nic *peer)
{
    struct in6_addr address;

    if (!is_roce(nic) || strcmp(nic->gid_type, "RoCE v2") != 0)
        return text_of("IPsec covers only RoCE v2, and %s %s uses %s", nic->host->name, nic->name,
                       is_roce(nic) ? nic->gid_type : nic->link_layer);
    if (inet_pton(strchr(nic->gid, ':') ? AF_INET6 : AF_INET, nic->gid, &address) != 1 ||
        !*nic->netdev || strpbrk(nic->netdev, " \"'#\\"))
        return text_of("%s %s has no address or interface that ip takes", nic->host->name,
                       nic->name);
    if (nic->gid == peer->gid)
        return text_of("both ends have the address %s", nic->gid);
    return NULL;
}

static void install(struct protection *protection, struct job **jobs, long lifetime)
{
    struct nic *nics[] = {protection->link->client, protection->link->server};
    struct association associations[2];

    for (int i = 0; i < 2; i++) {
        fill_randomly(&associations[i]);
        protection->error = protection->error ? protection->error : obstacle(nics[i], nics[1 - i]);
    }
    for (int i = 0; i < 2 && !protection->error; i++) {
        struct end *end = &protection->ends[i];
        char *script = NULL;
        *end = (struct end){.nic = nics[i],
                            .peer = nics[1 - i],
                            .reqid = associations[0].id,
                            .ids = {[IN] = associations[1 - i].id, [OUT] = associations[i].id}};
        end->removal = run_ip(end, removal_script(end), true);
        add_direction(&script, end, IN, &associations[1 - i], lifetime);
        add_direction(&script, end, OUT, &associations[i], lifetime);
        add_listing(&script, end);
        jobs[i] = run_ip(end, script, false);
    }
}

static void add_job_error(struct protection *protection, const char *what, const struct job *job)
{
    char *error = job_error(job);

    text_append(&protection->error, "; ", "%s: %s", what, error);
    free(error);
}

/* An old kernel ignores a kind of offload that it does not know. */
static void check_installed(struct protection *protection, struct end *end, const struct job *job)
{
    end->installed = job->status == 0;
    if (!end->installed)
        add_job_error(protection,
                      end->nic->soft_roce
                          ? "cannot set up IPsec"
                          : "cannot set up IPsec with packet offload, without which "
                            "RoCE would go in the clear",
                      job);
    else if (!end->nic->soft_roce && (!strstr(job->output, "dir in mode packet") ||
                                      !strstr(job->output, "dir out mode packet")))
        text_append(&protection->error, "; ",
                    "%s did not offload IPsec to %s, so RoCE would go in the clear",
                    end->nic->host->name, end->nic->netdev);
}

/* In `ip -statistics`, a state's "lifetime current:" is followed by "N(bytes), N(packets)". */
static void check_used(struct protection *protection, struct end *end, const struct job *job)
{
    static const char before_packets[] = "(bytes), ";
    int used = 0;

    for (const char *at = job->output; (at = strstr(at, "lifetime current:")); at++) {
        const char *packets = strstr(at, before_packets);
        used += packets && strtoull(packets + strlen(before_packets), NULL, 10) > 0;
    }
    if (job->status)
        add_job_error(protection, "cannot read the associations", job);
    else if (used != 2)
        text_append(&protection->error, "; ",
                    "an association on %s carried no packet: the tests went in the clear, or not "
                    "at all",
                    end->nic->host->name);
}

static void check_removed(struct protection *protection, struct end *end, const struct job *job)
{
    if (job->status && end->installed)
        add_job_error(protection, "associations may be left until they expire", job);
}

static void take_jobs(struct ipsec *ipsec,
                      void (*check)(struct protection *, struct end *, const struct job *))
{
    for (int i = 0; i < 2 * ipsec->count; i++) {
        struct protection *protection = &ipsec->protections[i / 2];
        if (ipsec->jobs[i] && (!ipsec->jobs[i]->stopped || !stop_requested()))
            check(protection, &protection->ends[i % 2], ipsec->jobs[i]);
        job_free(ipsec->jobs[i]);
        ipsec->jobs[i] = NULL;
    }
}

static void move_failed_links(struct ipsec *ipsec, struct batch *batch)
{
    struct link *links = allocate((size_t)ipsec->count * sizeof(*links));
    int end = ipsec->count;

    memcpy(links, batch->links, (size_t)ipsec->count * sizeof(*links));
    batch->count = 0;
    for (int i = 0; i < ipsec->count; i++) {
        struct protection *protection = &ipsec->protections[i];
        protection->link = &batch->links[protection->error ? --end : batch->count++];
        *protection->link = links[i];
    }
    free(links);
}

struct ipsec *ipsec_start(const struct cluster *cluster, struct batch *batch)
{
    struct ipsec *ipsec = allocate(sizeof(*ipsec));

    ipsec->count = batch->count;
    ipsec->protections = allocate((size_t)batch->count * sizeof(struct protection));
    ipsec->jobs = allocate(2 * (size_t)batch->count * sizeof(struct job *));
    for (size_t i = 0; i < (size_t)batch->count && !stop_requested(); i++) {
        ipsec->protections[i].link = &batch->links[i];
        install(&ipsec->protections[i], &ipsec->jobs[2 * i], lifetime_seconds(cluster->options));
    }
    jobs_finish(ipsec->jobs, 2 * ipsec->count, IP_SECONDS);
    take_jobs(ipsec, check_installed);
    move_failed_links(ipsec, batch);
    return ipsec;
}

void ipsec_finish(struct ipsec *ipsec)
{
    for (int i = 0; i < 2 * ipsec->count && !stop_requested(); i++) {
        const struct protection *protection = &ipsec->protections[i / 2];
        char *script = NULL;
        if (protection->error)
            continue;
        add_listing(&script, &protection->ends[i % 2]);
        ipsec->jobs[i] = run_ip(&protection->ends[i % 2], script, false);
    }
    jobs_finish(ipsec->jobs, 2 * ipsec->count, IP_SECONDS);
    take_jobs(ipsec, check_used);

    bool verified = !stop_requested();
    for (int i = 0; i < 2 * ipsec->count; i++)
        if ((ipsec->jobs[i] = ipsec->protections[i / 2].ends[i % 2].removal))
            job_release(ipsec->jobs[i]);
    jobs_finish_cleanup(ipsec->jobs, 2 * ipsec->count, IP_SECONDS);
    take_jobs(ipsec, check_removed);

    for (int i = 0; i < ipsec->count; i++) {
        if (verified || ipsec->protections[i].error)
            verdict_check(ipsec->protections[i].link, TEST_NAME, ipsec->protections[i].error);
        free(ipsec->protections[i].error);
    }
    free(ipsec->protections);
    free(ipsec->jobs);
    free(ipsec);
}
