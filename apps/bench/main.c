#include "client.h"
#include "common/app.h"
#include "console.h"
#include "plot.h"
#include "pool.h"
#include "server.h"
#include "stop.h"
#include "timing.h"

static int benchmark(struct options *options)
{
    pid_t server = 0;
    int status = options->plot ? plot_check(options->plot) : APP_OK;

    if (status == APP_OK && options->addresses.count == 0)
        status = own_server_start(options, &server);
    if (status == APP_OK)
        status = run_client(options);
    if (server && own_server_stop(server) != APP_OK && status == APP_OK)
        status = APP_FAILED;
    return status;
}

int main(int argc, char **argv)
{
    static struct options options;

    options_parse(&options, argc, argv);
    console_open("verve-bench", true);
    stop_on_signals();
    clock_init();
    int status = options.mode == MODE_SERVE  ? serve(&options)
                 : options.mode == MODE_POOL ? run_pool(&options)
                                             : benchmark(&options);
    options_free(&options);
    return app_finish(status);
}
