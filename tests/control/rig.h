/* Controls on loopback, with owners that record their events. */
#ifndef VERVE_TESTS_CONTROL_RIG_H
#define VERVE_TESTS_CONTROL_RIG_H

#include "control/codec.h"
#include "control/control.h"
#include "control/control_thread.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define AWAIT_TIMEOUT (60 * SECOND)

/* The owner of one channel. */
struct party {
    struct list link;
    struct node *node;
    struct channel *channel; /* NULL once closed */
    bool connected, ended, refused;
    int error;
    int messages;
    int silences;
    int64_t silent_ns;
    char last_message[32];
    char reason[400];
};

/* Stands for an endpoint. */
struct node {
    struct list link;
    struct settings settings;
    struct task_queue task_queue;
    struct control *control;
    char address[ADDRESS_TEXT_SIZE];
    struct list parties;
    struct party *newest;
    int accepted, connected, ended, messages;
    int refuse_with; /* the error that `accepted` gives; 0: none */
    bool echo;
    bool blocked; /* its task queue is left alone */
};

/* Returns a node with default settings, to be changed before node_open or node_listen. */
struct node *node_new(void);
int node_try_open(struct node *node);
struct node *node_open(struct node *node);
struct node *node_listen(struct node *node, const char *address);
struct node *node_serve(struct node *node); /* at a free port of 127.0.0.1 */
void node_close(struct node *node);
void close_all_nodes(void);

/* The address of `server`, with another host. Valid until the next call. */
const char *address_via(const char *host, const struct node *server);

struct party *party_new(struct node *node);
struct party *dial(struct node *node, const char *address, const char *endpoint_name);

/* Returns once the server has accepted it. */
struct party *establish(struct node *client, struct node *server);
void party_close(struct party *party, int error, const char *reason);
void party_free(struct party *party);

/* Sends a message and waits for the server's echo. */
void expect_echo(struct party *party);
void expect_end(struct party *party, int error, bool refused, const char *words);

/* Runs the tasks of every node, after a short sleep if there is none. */
void pump(void);
void pump_for(int64_t ns);

#define AWAIT(condition)                                                                           \
    for (int64_t give_up = clock_from_kernel() + AWAIT_TIMEOUT; !(condition); pump())              \
        if (clock_from_kernel() > give_up)                                                         \
    cr_assert_fail("never happened: %s", #condition)

#define EXPECT_WORDS(text, words) cr_assert(strstr(text, words), "'%s' lacks '%s'", text, words)

/* Writes a private temporary file, which close_all_nodes removes, as the node's key_file. */
struct node *with_key(struct node *node, const char *text);

/* Gives the node the files that pki_issue made under these names. */
struct node *with_certificate(struct node *node, const char *name, const char *authority);

/* Entries of a folder in /proc/self, such as "fd" or "task". */
int count_own(const char *folder);

/* Since the test began. */
int warnings_logged(void);
const char *first_warning(void);

/* A peer that the test drives by hand, on a blocking socket. */
struct raw_peer {
    int fd;
    struct codec codec;
    struct unread unread;
    uint8_t bytes[4096];
};

int tcp_connect(const char *address);

/* Listens at `address`, whose port may be 0, and never accepts. */
int tcp_listen(const char *address, int backlog, char bound[ADDRESS_TEXT_SIZE]);

void raw_peer_attach(struct raw_peer *raw_peer, int fd, bool server);

/* These two return after the handshake. */
void raw_peer_dial(struct raw_peer *raw_peer, const char *address);
void raw_peer_accept(struct raw_peer *raw_peer, int listen_fd);

/* These two return false once the connection is gone. */
bool raw_peer_flush(struct raw_peer *raw_peer);
bool raw_peer_send(struct raw_peer *raw_peer, struct tcp_frame frame);

/* The next codec_event, or -ECONNRESET. */
int raw_peer_next(struct raw_peer *raw_peer, struct tcp_frame *frame);
void raw_peer_expect_refusal(struct raw_peer *raw_peer, int error, const char *words);
void raw_peer_close(struct raw_peer *raw_peer);

void rig_start(void);

#define RIG_SUITE(name) TestSuite(name, .init = rig_start, .fini = close_all_nodes, .timeout = 200)

#endif
