/* The connections to the hosts' agents: at most --parallel of them, opened as they are needed. */
#ifndef VERVE_ACCEPT_LOGIN_H
#define VERVE_ACCEPT_LOGIN_H

#include <jansson.h>

#include "cluster.h"

struct login_handlers {
    void (*on_message)(struct host *host, const json_t *message);
    void (*on_end)(struct host *host, const char *why); /* not for one that was closed as idle */
};

void logins_init(const struct cluster *cluster, const struct login_handlers *handlers);

/* Waits for room, which hosts without jobs give up, and starts to log in. A login that fails, now
 * or later, sets `host->failure` and is not tried again. False after that, or after Ctrl-C. */
bool login_open(struct host *host);

/* These need an open login. */
void login_send(struct host *host, json_t *message); /* takes `message` */
bool login_is_ready(const struct host *host);        /* its agent has answered */
void login_abort(struct host *host);                 /* for a host that does not answer */

/* Waits briefly, and calls the handlers. */
void logins_poll(void);

/* Waits until every agent has cleaned up and gone. */
void logins_close(void);

double seconds_now(void);

/* In place. What a host prints must not steer the terminal, or give away a key. Returns `text`. */
char *printable_line(char *text);

#endif
