/*
 * unload LIBRARY: closes an endpoint and unloads the library while a name lookup is still running,
 * then lets the lookup end. It is a program of its own, since nothing else may hold the library.
 */
#include "verve.h"

#include <dirent.h>
#include <dlfcn.h>
#include <netdb.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FROM(library, name) ((__typeof__(&(name)))dlsym(library, #name))

static sem_t started, may_end;

__attribute__((visibility("default"))) int getaddrinfo(const char *name, const char *service,
                                                       const struct addrinfo *req,
                                                       struct addrinfo **pai)
{
    (void)name, (void)service, (void)pai;
    if (!(req->ai_flags & AI_NUMERICHOST)) {
        sem_post(&started);
        sem_wait(&may_end);
    }
    return EAI_NONAME;
}

static int library_threads(void)
{
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; tasks && (task = readdir(tasks));) {
        char text[300];
        snprintf(text, sizeof(text), "/proc/self/task/%s/comm", task->d_name);
        FILE *file = task->d_name[0] == '.' ? NULL : fopen(text, "re");
        if (!file)
            continue;
        count += fgets(text, sizeof(text), file) && strncmp(text, "verve-", 6) == 0;
        fclose(file);
    }
    if (tasks)
        closedir(tasks);
    return count;
}

int main(int argc, char **argv)
{
    sem_init(&started, 0, 0);
    sem_init(&may_end, 0, 0);
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    if (!library) {
        fputs("cannot load the library\n", stderr);
        return 1;
    }
    verve_endpoint *endpoint;
    verve_session *session;
    if (FROM(library, verve_open)(&endpoint, NULL) ||
        FROM(library, verve_connect)(endpoint, "server.invalid:1", NULL, &session)) {
        fprintf(stderr, "%s\n", FROM(library, verve_errmsg)());
        return 1;
    }
    while (sem_trywait(&started))
        FROM(library, verve_wait)(endpoint, 1000000);
    if (FROM(library, verve_close)(endpoint) || dlclose(library) || !library_threads()) {
        fputs("closing failed, or the lookup did not outlast it\n", stderr);
        return 1;
    }
    sem_post(&may_end);
    while (library_threads())
        usleep(1000);
    return 0;
}
