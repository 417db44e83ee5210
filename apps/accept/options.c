#include "options.h"

#include <stdio.h>
#include <string.h>

#include "usage.h"

#define MAX_QPS      64
#define MAX_SECONDS  86400
#define MAX_SIZE     (UINT64_C(1) << 31)
#define MAX_GPU      1023
#define MAX_ROUNDS   10000
#define MAX_FAN_IN   1024 /* the most clients that verve-bench gathers */
#define MAX_PARALLEL 65536

#define PERFTESTS (BIT(TEST_VERVE_LAT) - 1)

enum {
    OPTION_TESTS = 256,
    OPTION_CONN,
    OPTION_ALL_CONNECTIONS,
    OPTION_QP,
    OPTION_UNIDIR,
    OPTION_SD,
    OPTION_BW_SIZES,
    OPTION_LAT_SIZES,
    OPTION_USE_CUDA,
    OPTION_USE_CUDA_DMABUF,
    OPTION_SERVER_CUDA,
    OPTION_CLIENT_CUDA,
    OPTION_IPSEC,
    OPTION_HOSTS,
    OPTION_DEVICES,
    OPTION_PARALLEL,
    OPTION_ROUNDS,
    OPTION_SEED,
    OPTION_SAME_RAIL,
    OPTION_FAN_IN,
    OPTION_WAIVE,
    OPTION_MIN_BW,
    OPTION_MAX_LAT,
    OPTION_MAX_READ_LAT,
    OPTION_MAX_DROPS,
    OPTION_CORES,
    OPTION_PORT,
    OPTION_PATH,
};

const char *const test_names[TEST_COUNT] = {
    "ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_write_lat", "ib_read_lat",
    "ib_send_lat", "verve_lat",  "verve_rate", "verve_bw",     "incast",
};

const char *const connection_names[CONNECTION_COUNT] = {"RC", "XRC", "UC", "UD", "DC"};

const char *const check_names[CHECK_COUNT] = {
    "speed", "pcie", "acs", "gpu_memory", "firmware", "plan", "faults", "device",
};

static const struct option long_options[] = {
    {"tests", required_argument, NULL, OPTION_TESTS},
    {"conn", required_argument, NULL, OPTION_CONN},
    {"all_connection_types", no_argument, NULL, OPTION_ALL_CONNECTIONS},
    {"qp", required_argument, NULL, OPTION_QP},
    {"duration", required_argument, NULL, 'D'},
    {"unidir", no_argument, NULL, OPTION_UNIDIR},
    {"sd", no_argument, NULL, OPTION_SD},
    {"bw_message-size-list", required_argument, NULL, OPTION_BW_SIZES},
    {"bw_message_size_list", required_argument, NULL, OPTION_BW_SIZES},
    {"lat_message-size-list", required_argument, NULL, OPTION_LAT_SIZES},
    {"lat_message_size_list", required_argument, NULL, OPTION_LAT_SIZES},
    {"use_cuda", no_argument, NULL, OPTION_USE_CUDA},
    {"use_cuda_dmabuf", no_argument, NULL, OPTION_USE_CUDA_DMABUF},
    {"server_cuda", required_argument, NULL, OPTION_SERVER_CUDA},
    {"client_cuda", required_argument, NULL, OPTION_CLIENT_CUDA},
    {"ipsec", no_argument, NULL, OPTION_IPSEC},
    {"hosts", required_argument, NULL, OPTION_HOSTS},
    {"devices", required_argument, NULL, OPTION_DEVICES},
    {"parallel", required_argument, NULL, OPTION_PARALLEL},
    {"rounds", required_argument, NULL, OPTION_ROUNDS},
    {"seed", required_argument, NULL, OPTION_SEED},
    {"same-rail", no_argument, NULL, OPTION_SAME_RAIL},
    {"fan-in", required_argument, NULL, OPTION_FAN_IN},
    {"waive", required_argument, NULL, OPTION_WAIVE},
    {"min-bw", required_argument, NULL, OPTION_MIN_BW},
    {"max-lat", required_argument, NULL, OPTION_MAX_LAT},
    {"max-read-lat", required_argument, NULL, OPTION_MAX_READ_LAT},
    {"max-drops", required_argument, NULL, OPTION_MAX_DROPS},
    {"cores", required_argument, NULL, OPTION_CORES},
    {"port", required_argument, NULL, OPTION_PORT},
    {"path", required_argument, NULL, OPTION_PATH},
    {0},
};

unsigned connections_of(enum test test)
{
    unsigned reliable = BIT(CONNECTION_RC) | BIT(CONNECTION_XRC) | BIT(CONNECTION_DC);

    if (test == TEST_READ_BW || test == TEST_READ_LAT)
        return reliable;
    if (test == TEST_WRITE_BW || test == TEST_WRITE_LAT)
        return reliable | BIT(CONNECTION_UC);
    return reliable | BIT(CONNECTION_UC) | BIT(CONNECTION_UD);
}

enum check check_named(const char *name)
{
    enum check check = 0;

    while (check < CHECK_COUNT && strcmp(check_names[check], name) != 0)
        check++;
    return check;
}

static unsigned take_names(const char *flag, const char *value, const char *const *names, int count)
{
    struct list list;
    unsigned chosen = 0;

    option_list(flag, value, &list);
    for (int item = 0; item < list.count; item++) {
        char known[256] = "";
        int i = 0;
        for (; i < count && strcasecmp(list.items[item], names[i]) != 0; i++)
            snprintf(known + strlen(known), sizeof(known) - strlen(known), " %s", names[i]);
        if (i == count)
            app_usage_error("%s has no '%s'; it has:%s", flag, list.items[item], known);
        chosen |= BIT(i);
    }
    return chosen;
}

static void take_sizes(const char *flag, const char *value, struct sizes *sizes)
{
    struct list list;

    option_list(flag, value, &list);
    for (sizes->count = 0; sizes->count < list.count; sizes->count++) {
        sizes->bytes[sizes->count] = option_size(flag, list.items[sizes->count], MAX_SIZE);
        if (sizes->bytes[sizes->count] == 0)
            app_usage_error("%s: perftest cannot send 0 bytes", flag);
    }
}

static void take_min_bw(struct options *options, const char *value)
{
    char number[64];
    size_t len = strlen(value);

    options->min_bw_is_share = len > 0 && len < sizeof(number) && value[len - 1] == '%';
    if (options->min_bw_is_share) {
        snprintf(number, sizeof(number), "%.*s", (int)len - 1, value);
        options->min_bw = option_number("--min-bw N%", number, 0, 100);
    } else {
        options->min_bw = option_number("--min-bw", value, 0, 1e6);
    }
}

static void take_duration(struct options *options, const char *value)
{
    double seconds = option_seconds("--duration", value, 1, MAX_SECONDS);

    options->seconds = (int)seconds;
    if (options->seconds != seconds)
        app_usage_error("--duration takes whole seconds, as perftest does, not '%s'", value);
}

/* The options that ngc_rdma_test.sh does not have. */
static void on_own_option(int code, const char *value, struct options *options)
{
    switch (code) {
    case OPTION_HOSTS:
        options->hosts_file = value;
        break;
    case OPTION_DEVICES:
        options->devices = value;
        break;
    case OPTION_PARALLEL:
        options->parallel = (int)option_count("--parallel", value, 2, MAX_PARALLEL);
        break;
    case OPTION_ROUNDS:
        options->rounds = (int)option_count("--rounds", value, 1, MAX_ROUNDS);
        break;
    case OPTION_SEED:
        options->seed = (uint32_t)option_count("--seed", value, 0, UINT32_MAX);
        break;
    case OPTION_SAME_RAIL:
        options->same_rail = true;
        break;
    case OPTION_FAN_IN:
        options->fan_in = (int)option_count("--fan-in", value, 1, MAX_FAN_IN);
        break;
    case OPTION_WAIVE:
        options->waived |= take_names("--waive", value, check_names, CHECK_DEVICE);
        break;
    case OPTION_MIN_BW:
        take_min_bw(options, value);
        break;
    case OPTION_MAX_LAT:
        options->max_lat = option_number("--max-lat", value, 0, 1e9);
        break;
    case OPTION_MAX_READ_LAT:
        options->max_read_lat = option_number("--max-read-lat", value, 0, 1e9);
        break;
    case OPTION_MAX_DROPS:
        options->max_drops = (int64_t)option_count("--max-drops", value, 0, 1000000000000);
        break;
    case OPTION_CORES:
        options->cores_given = options->pinned = strcasecmp(value, "none") != 0;
        if (options->pinned && !cpu_list_parse(value, &options->cores))
            app_usage_error("--cores takes a list such as 2-5,8, or none, not '%s'", value);
        break;
    case OPTION_PORT:
        options->first_port = (int)option_count("--port", value, 1, UINT16_MAX);
        break;
    default:
        options->path = value;
    }
}

static void on_option(int code, const char *value, void *arg)
{
    struct options *options = arg;

    switch (code) {
    case OPTION_TESTS:
        options->tests = strcasecmp(value, "none") == 0
                             ? 0
                             : take_names("--tests", value, test_names, TEST_COUNT);
        break;
    case OPTION_CONN:
        options->connections |= take_names("--conn", value, connection_names, CONNECTION_COUNT);
        break;
    case OPTION_ALL_CONNECTIONS:
        options->connections = BIT(CONNECTION_COUNT) - 1;
        break;
    case OPTION_QP:
        options->qps = (int)option_count("--qp", value, 1, MAX_QPS);
        break;
    case 'D':
        take_duration(options, value);
        break;
    case OPTION_UNIDIR:
        options->one_way = true;
        break;
    case OPTION_SD:
        options->socket_direct = true;
        break;
    case OPTION_BW_SIZES:
        take_sizes("--bw_message-size-list", value, &options->bw_sizes);
        break;
    case OPTION_LAT_SIZES:
        take_sizes("--lat_message-size-list", value, &options->lat_sizes);
        break;
    case OPTION_USE_CUDA:
        options->cuda = true;
        break;
    case OPTION_USE_CUDA_DMABUF:
        options->cuda_dmabuf = true;
        break;
    case OPTION_SERVER_CUDA:
        options->server_gpu = (int)option_count("--server_cuda", value, 0, MAX_GPU);
        break;
    case OPTION_CLIENT_CUDA:
        options->client_gpu = (int)option_count("--client_cuda", value, 0, MAX_GPU);
        break;
    case OPTION_IPSEC:
        options->ipsec = true;
        break;
    default:
        on_own_option(code, value, options);
    }
}

/* A bad value is refused here, before any host is asked. */
static void check_settings(const struct app_args *args)
{
    verve_config *config = verve_config_new();

    for (int i = 0; config && i < args->setting_count; i++) {
        const struct app_setting *setting = &args->settings[i];
        if (strcasecmp(setting->key, "device") == 0)
            app_usage_error("name the devices after each host, not with --%s", setting->flag);
        if (verve_config_set(config, setting->key, setting->value)) {
            verve_config_free(config);
            app_usage_error("--%s: %s", setting->flag, verve_errmsg());
        }
    }
    verve_config_free(config);
}

static void refuse_conflicts(const struct options *options, unsigned every_test)
{
    unsigned runnable = 0;

    if (options->args.operand_count != (options->hosts_file ? 0 : 4))
        app_usage_error("give CLIENT DEVICES SERVER DEVICES, or --hosts FILE");
    if (!options->cuda &&
        (options->client_gpu != UNSET || options->server_gpu != UNSET || options->cuda_dmabuf))
        app_usage_error("--client_cuda, --server_cuda and --use_cuda_dmabuf need --use_cuda");
    if (!options->hosts_file && (options->devices || options->fan_in != UNSET))
        app_usage_error("--devices and --fan-in need --hosts FILE");
    if (options->fan_in >= options->parallel)
        app_usage_error("--fan-in %d needs --parallel %d or more", options->fan_in,
                        options->fan_in + 1);
    if (options->ipsec && !options->tests)
        app_usage_error("--ipsec needs a test to protect");
    if (!options->hosts_file && options->tests != every_test && options->tests & BIT(TEST_INCAST))
        app_usage_error("the incast needs --hosts FILE");
    for (int test = 0; test < TEST_COUNT; test++)
        if (options->tests & PERFTESTS & BIT(test))
            runnable |= connections_of((enum test)test);
    for (int i = 0; options->connections != BIT(CONNECTION_COUNT) - 1 && i < CONNECTION_COUNT; i++)
        if (options->connections & ~runnable & BIT(i))
            app_usage_error("none of the chosen tests runs on %s", connection_names[i]);
}

void options_parse(struct options *options, int argc, char **argv)
{
    static const struct app app = {
        .name = "verve-accept",
        .usage = USAGE,
        .short_options = "D:",
        .long_options = long_options,
        .on_option = on_option,
    };
    const unsigned every_test = ~0U;

    *options = (struct options){
        .parallel = 256,
        .rounds = UNSET,
        .fan_in = UNSET,
        .seed = 1,
        .tests = every_test,
        .bw_sizes = {{65536}, 1},
        .lat_sizes = {{2}, 1},
        .seconds = 30,
        .qps = UNSET,
        .first_port = 10000,
        .client_gpu = UNSET,
        .server_gpu = UNSET,
        .pinned = true,
        .min_bw = 90,
        .min_bw_is_share = true,
        .max_lat = 2.5,
        .max_read_lat = 4.5,
        .max_drops = UNSET,
    };
    app_parse(&app, argc, argv, &options->args, options);
    refuse_conflicts(options, every_test);
    check_settings(&options->args);
    if (!options->connections)
        options->connections = BIT(CONNECTION_RC);
    if (!options->hosts_file)
        options->tests &= ~BIT(TEST_INCAST);
}
