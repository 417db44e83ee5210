/* Two hosts in raw verbs, used correctly, for tests to put one thing wrong. */
#ifndef VERVE_TESTS_SIMNIC_RIG_H
#define VERVE_TESTS_SIMNIC_RIG_H

#include "base/compiler.h"
#include "simnic/simnic.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>

#define DEPTH     8
#define INLINE    64
#define GRH       40
#define SLOT_SIZE 8192
#define SLOTS     (2 * DEPTH) /* receives use the first half and sends the second */
#define QKEY      0x1234
#define PSN       0xfffffe
#define RC_RTR_MASK                                                                                \
    (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |                \
     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

#define for_each_profile(name)                                                                     \
    for (const char *const *profile_at = simnic_profiles, *(name); ((name) = *profile_at);         \
         profile_at++)

/* `action` must break `rule`, which must not have been broken by anything else. */
#define assert_breaks(rule, action)                                                                \
    do {                                                                                           \
        unsigned before = simnic_violations(rule);                                                 \
        simnic_catch(rule);                                                                        \
        action;                                                                                    \
        cr_assert_eq(simnic_violations(rule), before + 1, "%s did not break %s once", #action,     \
                     #rule);                                                                       \
    } while (0)

struct host {
    struct simnic_port *port;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq; /* NULL unless the test sets it */
    struct ibv_qp *qp;
    struct ibv_ah *ah; /* UD: to the other host */
    struct ibv_mr *mr;
    uint8_t (*slots)[SLOT_SIZE];
    uint32_t peer_qp;
};

extern struct host a, b;

struct ibv_context *open_context(const char *device);
void host_open(struct host *host, struct simnic_port *port);

/* A fresh fabric of two hosts with no queue pairs, and no spurious events. */
void rig_open_hosts(const char *profile);
void rig_connect(enum ibv_qp_type type);
void rig_open(const char *profile, enum ibv_qp_type type);
void rig_close(void); /* and checks for leaks */

#define set_port(port, field, value)                                                               \
    do {                                                                                           \
        struct simnic_port_attr port_attr = simnic_port_attr(port);                                \
        port_attr.field = (value);                                                                 \
        simnic_set_port(port, &port_attr);                                                         \
    } while (0)

struct ibv_ah_attr address_of(const struct host *from, const struct host *to);
void replace_ah(struct host *host, struct ibv_ah_attr attr);
struct ibv_qp_init_attr qp_request(const struct host *host, enum ibv_qp_type type);
struct ibv_qp *make_qp(const struct host *host, struct ibv_qp_init_attr request); /* in INIT */
void start_ud(struct ibv_qp *qp);

/* Everything for RTR and RTS. The ACK timeout is short, where the profile has no floor. */
struct ibv_qp_attr rc_attr(const struct host *from, const struct host *to, uint32_t peer_qp);
void start_rc(struct ibv_qp *qp, struct ibv_qp_attr attr);
void rig_connect_rc_with(void (*change)(struct ibv_qp_attr *of_a));
void destroy_qp(struct host *host);
void add_srq(struct host *host);
int move_to(struct ibv_qp *qp, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct ibv_qp *qp);

struct ibv_sge slot_sge(const struct host *host, int slot, uint32_t len);
struct ibv_send_wr send_request(const struct host *host, struct ibv_sge *sge, unsigned flags);
int post_request(const struct host *host, struct ibv_send_wr wr);
int post_receive_sge(const struct host *host, struct ibv_sge sge, uint64_t id);

/* wr_id is `n`, which is below DEPTH and picks the slot. A send's bytes all equal `n`. */
int post_receive(const struct host *host, int n);
int post_send(const struct host *host, int n, uint32_t len, unsigned flags);

struct ibv_wc next_completion(const struct host *host); /* waits for it */
void assert_no_completion(const struct host *host);
bool readable(int fd, int milliseconds);
struct ibv_async_event next_event(const struct host *host); /* waits, and acknowledges it */

/* Sends one datagram from a to b, and says why it did not arrive. */
enum simnic_drop try_datagram(void);

#endif
