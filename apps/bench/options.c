#include "options.h"

#include <string.h>

#include "common/app.h"
#include "gpu.h"
#include "protocol.h"
#include "usage.h"

#define MIB ((size_t)1 << 20)

#define LARGEST_SWEPT     (8 * MIB)
#define BYTES_IN_FLIGHT   (16 * MIB) /* the default depth shrinks to stay near this */
#define BULK_REPLY        32
#define DEFAULT_SENDERS   8
#define SECONDS_ALONE     2.0
#define SECONDS_EACH_SIZE 0.2
#define SECONDS_EACH_RATE 0.4
#define WARMUP_SHARE      0.2
#define LONGEST_WARMUP    1.0
#define MAX_CALLS         1000000000000000
#define MAX_GPU           1023
#define MAX_RATE          10000000000

enum {
    OPTION_REPLY_SIZE = 256,
    OPTION_WARMUP,
    OPTION_VERIFY,
    OPTION_SESSIONS,
    OPTION_RANDOM,
    OPTION_THREADS,
    OPTION_CORES,
    OPTION_RATE,
    OPTION_SENDERS,
    OPTION_CLIENTS,
    OPTION_CSV,
    OPTION_PLOT,
    OPTION_IDEMPOTENT,
    OPTION_HEDGE,
    OPTION_WORK,
    OPTION_DRAIN,
    OPTION_USE_CUDA,
};

static const struct {
    const char *name;
    size_t size;
    uint32_t depth;
    bool echoes;
} modes[] = {
    [MODE_SERVE] = {"serve", 0, 0, false}, [MODE_LAT] = {"lat", 32, 1, true},
    [MODE_RATE] = {"rate", 32, 32, true},  [MODE_BW] = {"bw", MIB, 8, false},
    [MODE_LOAD] = {"load", 32, 64, true},  [MODE_INCAST] = {"incast", MIB, 2, false},
    [MODE_POOL] = {"pool", 32, 32, true},
};

#define MODE_COUNT (sizeof(modes) / sizeof(modes[0]))
#define ONLY(mode) (1u << (mode))
#define CLOSED     (ONLY(MODE_LAT) | ONLY(MODE_RATE) | ONLY(MODE_BW))
#define POOL       ONLY(MODE_POOL)
#define CLIENTS    (~(ONLY(MODE_SERVE) | POOL))
#define ALL_MODES  (~0u)

static const struct {
    struct option option;
    unsigned modes; /* that it means something in */
} flags[] = {
    {{"size", required_argument, NULL, 's'}, CLIENTS | POOL},
    {{"all", no_argument, NULL, 'a'}, CLOSED},
    {{"reply-size", required_argument, NULL, OPTION_REPLY_SIZE}, CLIENTS},
    {{"depth", required_argument, NULL, 't'}, CLIENTS | POOL},
    {{"bidirectional", no_argument, NULL, 'b'}, CLOSED},
    {{"verify", no_argument, NULL, OPTION_VERIFY}, CLIENTS},
    {{"duration", required_argument, NULL, 'D'}, CLIENTS | POOL},
    {{"iters", required_argument, NULL, 'n'}, CLOSED},
    {{"warmup", required_argument, NULL, OPTION_WARMUP}, CLIENTS | POOL},
    {{"sessions", required_argument, NULL, OPTION_SESSIONS}, CLOSED | ONLY(MODE_LOAD)},
    {{"random", no_argument, NULL, OPTION_RANDOM}, CLOSED | ONLY(MODE_LOAD)},
    {{"threads", required_argument, NULL, OPTION_THREADS}, ~POOL},
    {{"cores", required_argument, NULL, OPTION_CORES}, ~POOL},
    {{"events", no_argument, NULL, 'e'}, ALL_MODES},
    {{"rate", required_argument, NULL, OPTION_RATE}, ONLY(MODE_LOAD) | POOL},
    {{"senders", required_argument, NULL, OPTION_SENDERS}, ONLY(MODE_INCAST)},
    {{"clients", required_argument, NULL, OPTION_CLIENTS}, ONLY(MODE_INCAST)},
    {{"csv", no_argument, NULL, OPTION_CSV}, CLIENTS},
    {{"plot", required_argument, NULL, OPTION_PLOT}, CLIENTS},
    {{"idempotent", no_argument, NULL, OPTION_IDEMPOTENT}, POOL},
    {{"hedge", no_argument, NULL, OPTION_HEDGE}, POOL},
    {{"work", required_argument, NULL, OPTION_WORK}, ONLY(MODE_SERVE)},
    {{"drain", no_argument, NULL, OPTION_DRAIN}, ONLY(MODE_SERVE)},
    {{"use_cuda", required_argument, NULL, OPTION_USE_CUDA}, ~POOL},
};

#define FLAG_COUNT (sizeof(flags) / sizeof(flags[0]))

struct parse {
    struct options *options;
    bool given[FLAG_COUNT];
};

const char *mode_name(enum mode mode)
{
    return modes[mode].name;
}

static size_t flag_index(int code)
{
    size_t index = 0;

    while (flags[index].option.val != code)
        index++;
    return index;
}

static bool given(const struct parse *parse, int code)
{
    return parse->given[flag_index(code)];
}

static void take_cores(struct options *options, const char *value)
{
    cpu_set_t allowed = {0};

    options->pinned = strcasecmp(value, "none") != 0;
    sched_getaffinity(0, sizeof(allowed), &allowed);
    options->cores = allowed;
    if (options->pinned && !cpu_list_parse(value, &options->cores))
        app_usage_error("--cores takes a list such as 2-5,8, or none, not '%s'", value);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &options->cores) && !CPU_ISSET(cpu, &allowed))
            app_usage_error("--cores names core %d, which this process may not use", cpu);
}

static void take_sizes(struct options *options, const char *value)
{
    struct list list;

    option_list("-s", value, &list);
    for (int i = 0; i < list.count; i++)
        options->sizes[i] = option_size("-s", list.items[i], MAX_SIZE);
    options->size_count = list.count;
}

static void take_all_sizes(struct options *options)
{
    options->size_count = 0;
    for (uint64_t size = 0; size <= LARGEST_SWEPT; size = size ? 2 * size : 1)
        options->sizes[options->size_count++] = size;
}

static void take_rates(struct options *options, const char *value)
{
    struct list list;

    option_list("--rate", value, &list);
    for (int i = 0; i < list.count; i++)
        options->rates[i] = option_count("--rate", list.items[i], 1, MAX_RATE);
    options->rate_count = list.count;
}

static void on_option(int code, const char *value, void *arg)
{
    struct parse *parse = arg;
    struct options *options = parse->options;

    parse->given[flag_index(code)] = true;
    switch (code) {
    case 's':
        take_sizes(options, value);
        break;
    case 'a':
        take_all_sizes(options);
        break;
    case OPTION_REPLY_SIZE:
        options->reply_size = (int64_t)option_size("--reply-size", value, MAX_SIZE);
        break;
    case 't':
        options->depth = (uint32_t)option_count("-t", value, 1, MAX_DEPTH);
        break;
    case 'D':
        options->seconds = option_seconds("-D", value, 0.001, MAX_SECONDS);
        break;
    case 'n':
        options->calls = option_count("-n", value, 1, MAX_CALLS);
        break;
    case OPTION_WARMUP:
        options->warmup = option_seconds("--warmup", value, 0, MAX_SECONDS);
        break;
    case OPTION_SESSIONS:
        options->sessions = (int)option_count("--sessions", value, 1, MAX_SESSIONS);
        break;
    case OPTION_THREADS:
        options->threads = (int)option_count("--threads", value, 1, MAX_THREADS);
        break;
    case OPTION_CORES:
        take_cores(options, value);
        break;
    case OPTION_RATE:
        take_rates(options, value);
        break;
    case OPTION_SENDERS:
        options->senders = (int)option_count("--senders", value, 1, MAX_SENDERS);
        break;
    case OPTION_CLIENTS:
        options->clients = (int)option_count("--clients", value, 1, MAX_CLIENTS);
        break;
    case OPTION_PLOT:
        options->plot = value;
        break;
    case OPTION_WORK:
        options->work = option_seconds("--work", value, 0, MAX_SECONDS);
        break;
    case OPTION_USE_CUDA:
        options->gpu = (int)option_count("--use_cuda", value, 0, MAX_GPU);
        options->bodies = true;
        break;
    case OPTION_HEDGE:
    case OPTION_IDEMPOTENT:
        options->call_flags |=
            VERVE_CALL_IDEMPOTENT | (code == OPTION_HEDGE ? VERVE_CALL_HEDGE : 0);
        break;
    default: /* a switch; `given` has it */
        break;
    }
}

static void take_operands(struct options *options, const struct app_args *args)
{
    size_t mode = 0;

    if (args->operand_count == 0)
        app_usage_error("name a command: serve, lat, rate, bw, load, incast or pool");
    while (mode < MODE_COUNT && strcmp(args->operands[0], modes[mode].name) != 0)
        mode++;
    if (mode == MODE_COUNT)
        app_usage_error("'%s' is not one of serve, lat, rate, bw, load, incast and pool",
                        args->operands[0]);
    options->mode = (enum mode)mode;
    if (args->operand_count > 2)
        app_usage_error("'%s' is one argument too many; join addresses with commas",
                        args->operands[2]);
    if (args->operand_count == 2)
        option_list("ADDRESS", args->operands[1], &options->addresses);
    else if (options->mode == MODE_SERVE)
        app_usage_error("serve needs an address, such as :7000 or 10.0.0.1:7000");
    else if (options->mode == MODE_POOL)
        app_usage_error("pool needs the addresses of its servers");
}

static void refuse_conflicts(const struct parse *parse, const struct app_args *args)
{
    const struct options *options = parse->options;

    for (size_t i = 0; i < FLAG_COUNT; i++)
        if (parse->given[i] && !(flags[i].modes & ONLY(options->mode)))
            app_usage_error("--%s does not apply to %s", flags[i].option.name,
                            mode_name(options->mode));
    if (given(parse, 'a') && given(parse, 's'))
        app_usage_error("give -a or -s, not both");
    if (given(parse, 'n') && given(parse, 'D'))
        app_usage_error("give -n or -D, not both");
    if (given(parse, OPTION_CSV) && args->json)
        app_usage_error("give --json or --csv, not both");
    if (options->size_count > 1 && !(ONLY(options->mode) & CLOSED))
        app_usage_error("%s takes one size", mode_name(options->mode));
    if (options->rate_count > 1 && options->mode == MODE_POOL)
        app_usage_error("pool takes one rate");
    if (options->clients > 1 && options->addresses.count != 1)
        app_usage_error("--clients needs the address of the one server that they share");
}

/* One configuration for each item of -d or of --profile, or for each pair of them. */
static void configure_nics(struct options *options, struct app_args *args)
{
    struct list devices = {0}, profiles = {0};
    struct app_setting *device = NULL;

    for (int i = 0; i < args->setting_count; i++)
        if (strcmp(args->settings[i].flag, "ib-dev") == 0)
            device = &args->settings[i];
    if (device)
        option_list("-d", device->value, &devices);
    if (args->profile)
        option_list("--profile", args->profile, &profiles);
    if (devices.count > 1 && profiles.count > 1 && devices.count != profiles.count)
        app_usage_error("-d names %d devices, but --profile %d profiles", devices.count,
                        profiles.count);

    do {
        int nic = options->nic_count++;
        if (devices.count)
            device->value = devices.items[nic % devices.count];
        options->nics[nic] =
            app_config(args, profiles.count ? profiles.items[nic % profiles.count] : NULL);
    } while (options->nic_count < devices.count || options->nic_count < profiles.count);
    if (device)
        device->value = NULL;
}

static void resolve_threads(const struct parse *parse)
{
    struct options *options = parse->options;
    int least = options->nic_count > options->addresses.count ? options->nic_count
                                                              : options->addresses.count;

    if (options->mode == MODE_POOL && options->nic_count > 1)
        app_usage_error("pool takes one NIC");
    if (options->mode == MODE_POOL)
        least = 1;
    if (!options->threads)
        options->threads = least;
    if (options->threads < least)
        app_usage_error("%d NICs or addresses need at least as many --threads", least);
    if (!options->senders)
        options->senders = options->threads > DEFAULT_SENDERS ? options->threads : DEFAULT_SENDERS;
    if (options->senders < options->threads)
        app_usage_error("%d threads need at least as many --senders", options->threads);

    int spinning = options->threads * (options->addresses.count ? 1 : 2);
    if (given(parse, OPTION_CORES) && options->pinned && CPU_COUNT(&options->cores) < spinning)
        app_usage_error("--cores must name a core for each of the %d threads%s", spinning,
                        options->addresses.count ? "" : ", the server's included");
}

static void resolve_run(const struct parse *parse)
{
    struct options *options = parse->options;

    if (!options->size_count)
        options->sizes[options->size_count++] = modes[options->mode].size;
    if (options->reply_size < 0 && !modes[options->mode].echoes)
        options->reply_size = BULK_REPLY;

    double seconds = SECONDS_ALONE;
    if (given(parse, 'D'))
        seconds = options->seconds;
    else if (options->mode == MODE_LOAD && options->rate_count != 1)
        seconds = SECONDS_EACH_RATE;
    else if (options->size_count > 1)
        seconds = SECONDS_ALONE / options->size_count > SECONDS_EACH_SIZE
                      ? SECONDS_ALONE / options->size_count
                      : SECONDS_EACH_SIZE;
    options->seconds = options->calls ? 0 : seconds;
    if (!given(parse, OPTION_WARMUP))
        options->warmup =
            WARMUP_SHARE * seconds < LONGEST_WARMUP ? WARMUP_SHARE * seconds : LONGEST_WARMUP;
}

void options_parse(struct options *options, int argc, char **argv)
{
    struct option long_options[FLAG_COUNT + 1] = {{0}};
    const struct app app = {
        .name = "verve-bench",
        .usage = USAGE,
        .short_options = "s:at:bD:n:e",
        .long_options = long_options,
        .on_option = on_option,
    };
    struct parse parse = {.options = options};
    struct app_args args;

    for (size_t i = 0; i < FLAG_COUNT; i++)
        long_options[i] = flags[i].option;
    *options = (struct options){
        .sessions = 1, .clients = 1, .reply_size = -1, .gpu = NO_GPU, .pinned = true};
    sched_getaffinity(0, sizeof(options->cores), &options->cores);

    app_parse(&app, argc, argv, &args, &parse);
    take_operands(options, &args);
    refuse_conflicts(&parse, &args);
    options->both_ways = given(&parse, 'b');
    options->at_random = given(&parse, OPTION_RANDOM);
    options->verify = given(&parse, OPTION_VERIFY);
    options->drains = given(&parse, OPTION_DRAIN);
    options->events = given(&parse, 'e');
    if (args.json || given(&parse, OPTION_CSV))
        options->format = args.json ? FORMAT_JSON : FORMAT_CSV;
    configure_nics(options, &args);
    resolve_threads(&parse);
    resolve_run(&parse);
}

void options_free(struct options *options)
{
    for (int i = 0; i < options->nic_count; i++)
        verve_config_free(options->nics[i]);
}

struct workload options_workload(const struct options *options, size_t size)
{
    struct workload workload = {
        .size = size,
        .reply_size = options->reply_size < 0 ? size : (size_t)options->reply_size,
        .depth = options->depth ? options->depth : modes[options->mode].depth,
        .verify = options->verify,
        .at_random = options->at_random,
        .bodies = options->bodies,
    };
    size_t larger = size > workload.reply_size ? size : workload.reply_size;

    while (!options->depth && workload.depth > 2 && workload.depth * larger > BYTES_IN_FLIGHT)
        workload.depth /= 2;
    workload.sampled = options->mode == MODE_RATE && larger <= SAMPLED_UP_TO;
    return workload;
}
