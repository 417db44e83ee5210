/* A simulated Ethernet interface. It lives in a file, so that a test and the programs that it
 * starts see the same one, and it outlasts a program that is killed. */
#ifndef VERVE_TESTS_HOST_SIM_LINK_H
#define VERVE_TESTS_HOST_SIM_LINK_H

#include <linux/dcbnl.h>
#include <linux/netlink.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* All zeros is a working mlx5 port. */
struct sim_link {
    int mtu;
    bool rx_pause, tx_pause;
    struct ieee_pfc pfc;
    uint8_t dscp[64]; /* a bit for each priority */
    struct dcbnl_buffer buffer;

    bool no_dcb, no_pfc, no_pause;
    bool other_vendor; /* keeps several priorities for a DSCP, and refuses a repeated entry */
    bool firmware_dcbx;
    bool ignores_pfc;
    int pfc_errno;
};

/* $SIM_ROOT; aborts without it. */
const char *sim_root(void);

/* Mapped shared. NULL if there is no such interface. */
struct sim_link *sim_link_open(const char *netdev);

/* Adds a line to sim/log. */
__attribute__((format(printf, 1, 2))) void sim_log(const char *format, ...);

/* Answers a DCB request as dcbnl does, and returns the answer's length. */
size_t sim_dcb_answer(const struct nlmsghdr *request, void *answer);

#endif
