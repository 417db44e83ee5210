#include "stop.h"

#include <signal.h>
#include <stddef.h>

atomic_bool stop_flag;

static void request_stop(int signal_number)
{
    (void)signal_number;
    atomic_store(&stop_flag, true);
}

void stop_on_signals(void)
{
    struct sigaction action = {.sa_handler = request_stop, .sa_flags = SA_RESETHAND | SA_RESTART};
    struct sigaction hangup;

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* A server under nohup stays. */
    sigaction(SIGHUP, NULL, &hangup);
    if (hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}
