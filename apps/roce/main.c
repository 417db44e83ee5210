#include "roce.h"

#include <string.h>

/* The command decides which flags there are, so it is looked for before they are parsed. */
static const char *find_command(int argc, char **argv)
{
    static const char *const take_values[] = {"--config", "--profile", "--set",
                                              "--tclass", "-d",        "--prometheus"};
    for (int i = 1; i < argc; i++) {
        if (argv[i][0] != '-')
            return argv[i];
        for (size_t flag = 0; flag < COUNT_OF(take_values); flag++) {
            if (!strcmp(argv[i], take_values[flag])) {
                i++;
                break;
            }
        }
    }
    return "";
}

int main(int argc, char **argv)
{
    const char *command = find_command(argc, argv);
    if (!strcmp(command, "doroce"))
        return app_finish(run_doroce(argc, argv));
    if (!strcmp(command, "switch") || !strcmp(command, "headroom"))
        return app_finish(run_switch_command(argc, argv));
    return app_finish(run_host_command(argc, argv));
}
