/* A file of hosts, as people type it or a spreadsheet exports it. verve-accept(1) has the forms. */
#ifndef VERVE_ACCEPT_HOST_LIST_H
#define VERVE_ACCEPT_HOST_LIST_H

struct names {
    const char **items;
    int count;
};

/* `where` is "FILE:LINE: ". */
typedef void host_taker(void *arg, const char *where, const char *host,
                        const struct names *devices);

/* `devices`, which may be NULL, is for hosts that have none in the file. Exits if either is bad. */
void host_list_read(const char *path, const char *devices, host_taker *take, void *arg);

#endif
