#include "link/harness.h"

#include "base/clock.h"
#include "udp/udp.h"
#include "verbs/dc/dc.h"
#include "verbs/mlx5/self_test.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#else
#define simnic_mark_in_poll(inside) ((void)0)
#endif

#define OWNERS_MAX 41000
#define AREAS_MAX  8

struct end near, far;
struct path_options options;
struct nic_request request;
struct link_options link_options;

static struct owner owners[OWNERS_MAX];
static size_t owner_count;
static struct pages areas[AREAS_MAX];
static size_t area_count;

int64_t now(void)
{
    return clock_from_kernel();
}

enum verve_transport transport_under_test(void)
{
    const char *name = getenv("LINK_TRANSPORT");
    if (!name || strcmp(name, "udp") == 0)
        return VERVE_TRANSPORT_UDP;
    if (strcmp(name, "dc") == 0)
        return VERVE_TRANSPORT_DC;
    if (strcmp(name, "ud") == 0 || strcmp(name, "ud_x") == 0)
        return VERVE_TRANSPORT_UD;
    cr_assert(strcmp(name, "rc") == 0 || strcmp(name, "rc_x") == 0, "LINK_TRANSPORT is %s", name);
    return VERVE_TRANSPORT_RC;
}

bool is_direct(void)
{
    const char *name = getenv("LINK_TRANSPORT");
    return name && strstr(name, "_x");
}

void only_on(enum verve_transport one, enum verve_transport other)
{
    if (transport_under_test() != one && transport_under_test() != other)
        cr_skip_test("not for this link");
}

void only_on_verbs(void)
{
    only_on(VERVE_TRANSPORT_UD, VERVE_TRANSPORT_RC);
}

void fill_packet(void *packet, uint32_t number, size_t len)
{
    memcpy(packet, &number, sizeof(number));
    for (size_t i = sizeof(number); i < len; i++)
        ((uint8_t *)packet)[i] = (uint8_t)((number + i) % 251);
}

static void on_packet(void *arg, const void *data, size_t len, bool marked)
{
    struct end *end = arg;
    uint32_t number;
    uint8_t expected[LINK_MTU_MAX + LINK_SLACK];
    cr_assert(len >= sizeof(number) && len <= LINK_MTU_MAX && (uintptr_t)data % 8 == 0);
    memcpy(expected, data, len + LINK_SLACK);
    memcpy(&number, data, sizeof(number));
    fill_packet(expected, number, len);
    cr_assert(memcmp(expected, data, len) == 0, "packet %u of %zu bytes is damaged", number, len);
    end->out_of_order += number != end->received++;
    end->marked += marked;
    end->last_len = len;
    if (end->echo) {
        cr_assert(end->link->packet && !end->echo->full);
        memcpy(end->link->packet, data, len);
        end->link->ops->send(end->link, end->echo, len);
        end->link->ops->flush(end->link);
    }
}

static void on_failure(void *arg, int error)
{
    struct owner *owner = arg;
    cr_assert(owner->end && ++owner->failures == 1 && error < 0);
    owner->error = error;
    snprintf(owner->reason, sizeof(owner->reason), "%s", verve_errmsg());
}

static void on_chunk(void *arg, size_t len)
{
    struct owner *owner = arg;
    cr_assert(owner->end && !owner->failures);
    owner->chunk_len[owner->chunks++ % BULK_QP_DEPTH] = len;
}

static void on_closed(void *arg)
{
    struct owner *owner = arg;
    cr_assert(owner->closing);
    owner->closing = false;
}

void harness_init(void)
{
    static const struct link_upcalls upcalls = {on_packet, on_failure, on_chunk, on_failure,
                                                on_closed};
    verve_set_logger(VERVE_LOG_WARNING, NULL, NULL);
    options = (struct path_options){.tos = 106, .hop_limit = 64, .peer_timeout = PATIENCE};
    options.peer_ip.sin6_family = AF_INET6;
    inet_pton(AF_INET6, "::ffff:127.0.0.1", &options.peer_ip.sin6_addr);
    options.local_ip = options.peer_ip;
    request = (struct nic_request){.gid_index = -1, .pkey = -1};
    link_options = (struct link_options){.upcalls = &upcalls, .pages.numa_node = -1};
    link_options.paths = 1024;
    link_options.peer_timeout = PATIENCE;
    link_options.receive_ring = 256; /* large rings make simulated NICs slow to start */
}

int end_open(struct end *end, enum verve_transport transport)
{
    *end = (struct end){0};
    link_options.arg = end;
    if (transport == VERVE_TRANSPORT_UDP)
        return udp_link_open(&end->link, &link_options);
    int error = nic_open(&end->nic, &request);
    if (error)
        return error;
    link_opener *open = is_direct() ? rc_direct_link_open : rc_link_open;
    if (transport == VERVE_TRANSPORT_UD)
        open = is_direct() ? ud_direct_link_open : ud_link_open;
    if (transport == VERVE_TRANSPORT_DC)
        open = dc_link_open;
    return open(&end->link, end->nic, &link_options);
}

void end_close(struct end *end)
{
    for (size_t i = 0; i < owner_count; i++) {
        if (owners[i].end == end)
            owner_close(&owners[i]);
    }
    if (end->link)
        end->link->ops->close(end->link);
    if (end->nic)
        nic_close(end->nic);
    *end = (struct end){0};
}

void open_both(void)
{
    harness_init();
    assert_ok(end_open(&near, transport_under_test()));
    assert_ok(end_open(&far, transport_under_test()));
}

void close_all(void)
{
    end_close(&near);
    end_close(&far);
    while (area_count)
        pages_unmap(&areas[--area_count]);
}

struct owner *owner_new(struct end *end)
{
    cr_assert_lt(owner_count, OWNERS_MAX);
    owners[owner_count].end = end;
    return &owners[owner_count++];
}

int owner_open_path(struct owner *owner)
{
    struct link *link = owner->end->link;
    return link->ops->path_open(link, &options, &owner->path, &owner->address);
}

int owner_connect(struct owner *owner, const struct owner *peer)
{
    struct link *link = owner->end->link;
    int error = owner->bulk_qp ? link->ops->bulk_qp_connect(link, owner->bulk_qp, &peer->address)
                               : link->ops->path_connect(link, owner->path, &peer->address);
    if (!error)
        *(owner->bulk_qp ? &owner->bulk_qp->owner : &owner->path->owner) = owner;
    return error;
}

void owner_close(struct owner *owner)
{
    struct link *link = owner->end->link;
    simnic_mark_in_poll(true);
    if (owner->bulk_qp)
        owner->closing = !link->ops->bulk_qp_close(link, owner->bulk_qp);
    else if (owner->path)
        link->ops->path_close(link, owner->path);
    simnic_mark_in_poll(false);
    owner->end = NULL;
}

static struct connection join(struct connection connection)
{
    assert_ok(owner_connect(connection.far, connection.near));
    assert_ok(owner_connect(connection.near, connection.far));
    return connection;
}

struct connection connect_paths(struct end *from, struct end *to)
{
    struct connection connection = {owner_new(from), owner_new(to)};
    assert_ok(owner_open_path(connection.near));
    assert_ok(owner_open_path(connection.far));
    return join(connection);
}

struct connection connect_ends(void)
{
    return connect_paths(&near, &far);
}

static struct owner *open_bulk_qp(const struct owner *beside, bool sending)
{
    struct owner *owner = owner_new(beside->end);
    struct link *link = beside->end->link;
    assert_ok(link->ops->bulk_qp_open(link, &options, sending, &owner->bulk_qp, &owner->address));
    return owner;
}

struct connection connect_bulk_qps(struct connection paths)
{
    return join(
        (struct connection){open_bulk_qp(paths.near, true), open_bulk_qp(paths.far, false)});
}

void disconnect(struct connection connection)
{
    owner_close(connection.near);
    owner_close(connection.far);
}

static int turn(struct end *end)
{
    if (!end->link || end->paused)
        return 0;
    uint32_t before = end->received;
    simnic_mark_in_poll(true);
    end->link->ops->flush(end->link);
    int work = end->link->ops->poll(end->link);
    simnic_mark_in_poll(false);
    if (end->received - before > MIN(LINK_BATCH, (uint32_t)work))
        cr_assert_fail("a poll gave %u packets and returned %d", end->received - before, work);
    return work;
}

int pump(void)
{
    int work = turn(&near) + turn(&far);
    if (!work)
        sched_yield();
    return work;
}

void pump_for(int64_t duration)
{
    for (int64_t end = now() + duration; now() < end;) {
        if (!pump())
            poll(NULL, 0, 1);
    }
}

bool can_send(const struct owner *owner)
{
    return owner->end->link->packet && !owner->path->full;
}

void queue_packet(struct owner *owner, size_t len)
{
    struct link *link = owner->end->link;
    pump_until(can_send(owner));
    len = len == FULL ? owner->path->mtu : len;
    fill_packet(link->packet, owner->sent++, len);
    memset((char *)link->packet + len, 0xee, LINK_SLACK);
    link->ops->send(link, owner->path, len);
}

static void send_one(struct owner *from, const struct end *to, size_t len)
{
    uint32_t expected = to->received + 1;
    queue_packet(from, len);
    pump_until(to->received == expected);
    cr_assert_eq(to->last_len, len == FULL ? from->path->mtu : len);
}

void exchange(struct connection connection, size_t len)
{
    send_one(connection.near, connection.far->end, len);
    send_one(connection.far, connection.near->end, len);
}

bool is_readable(const struct link *link, int64_t timeout)
{
    struct pollfd watched = {.fd = link->fd, .events = POLLIN};
    return poll(&watched, 1, (int)(timeout / MILLISECOND)) == 1;
}

struct sge registered_sge(struct end *end, size_t len)
{
    cr_assert_lt(area_count, AREAS_MAX);
    struct pages *area = &areas[area_count++];
    assert_ok(pages_map(area, len, &link_options.pages));
    if (end->nic)
        assert_ok(nic_register(end->nic, area->base, len));
    struct sge sge = {.base = area->base, .len = (uint32_t)len};
    cr_assert(end->link->ops->find_key(end->link, sge.base, len, &sge.key));
    return sge;
}
