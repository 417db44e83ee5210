/* Two ends in one process, on the link that $LINK_TRANSPORT names: udp (the default), ud, rc,
 * ud_x, rc_x or dc. */
#ifndef VERVE_TESTS_LINK_HARNESS_H
#define VERVE_TESTS_LINK_HARNESS_H

#include "base/error.h"
#include "verbs/device/nic.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#define PATIENCE (20 * SECOND) /* only a failing test waits this long */
#define FULL     0             /* as a length: the path's MTU */

#define assert_ok(call) cr_assert_eq((call), 0, "%s", verve_errmsg())
#define assert_contains(text, part)                                                                \
    cr_assert_not_null(strstr((text), (part)), "\"%s\" is not in: %s", (part), (text))

/* Polls both ends until the condition holds. */
#define pump_until(condition)                                                                      \
    for (int64_t give_up = now() + PATIENCE; !(condition); pump())                                 \
    cr_assert_lt(now(), give_up, "never: %s", #condition)

struct end {
    struct nic *nic;
    struct link *link;
    struct path *echo; /* if set, each packet is answered on it from the upcall */
    uint32_t received, marked, out_of_order;
    bool paused; /* pump leaves it alone */
    size_t last_len;
};

/* The owner of a path or bulk QP. */
struct owner {
    struct end *end; /* NULL once closed */
    struct path *path;
    struct bulk_qp *bulk_qp;
    struct link_address address;
    uint32_t sent;
    int failures, error;
    char reason[512];
    bool closing; /* the NIC has yet to let go of its chunks */
    uint32_t chunks;
    size_t chunk_len[BULK_QP_DEPTH];
};

struct connection {
    struct owner *near, *far;
};

extern struct end near, far;
extern struct path_options options; /* for the next path */
extern struct nic_request request;  /* for the next end */
extern struct link_options link_options;

int64_t now(void);
enum verve_transport transport_under_test(void);
bool is_direct(void);
void only_on(enum verve_transport one, enum verve_transport other);
void only_on_verbs(void);

void harness_init(void);
void open_both(void); /* harness_init, then both ends */
void close_all(void);
int end_open(struct end *end, enum verve_transport transport);
void end_close(struct end *end);

struct owner *owner_new(struct end *end);
int owner_open_path(struct owner *owner);
int owner_connect(struct owner *owner, const struct owner *peer);
void owner_close(struct owner *owner);
struct connection connect_paths(struct end *from, struct end *to);
struct connection connect_ends(void);
struct connection connect_bulk_qps(struct connection paths); /* near sends */
void disconnect(struct connection connection);

int pump(void);
void pump_for(int64_t duration);

/* Packets carry their number and a pattern, which every receiver checks. `len` is at least 4. */
void fill_packet(void *packet, uint32_t number, size_t len);
bool can_send(const struct owner *owner);
void queue_packet(struct owner *owner, size_t len); /* waits for room */
void exchange(struct connection connection, size_t len);

bool is_readable(const struct link *link, int64_t timeout);
struct sge registered_sge(struct end *end, size_t len); /* lasts until close_all */

#endif
