/* For LD_PRELOAD in place of the ideal NIC: the fake mlx5, beneath the real provider. */
#include "nic.h"

#include "fake-nic/stepping.h"
#include "simnic/simnic.h"

/* There is a step after each of the two ends' polls. */
void ideal_set_late(unsigned polls)
{
    simnic_reset_empty("mlx5-roce");
    simnic_add_host("mlx5_0", NULL, "192.0.2.1/24");
    simnic_unwatch_doorbells(2 * polls);
    /* eRPC's receives are below the MTU, and it reuses a send's buffer once the peer has answered.
     */
    simnic_catch(SIMNIC_RULE_RECEIVE_SIZE);
    simnic_catch(SIMNIC_RULE_SEND_BUFFER);
    set_fault(routers, 0);
    set_fault(lenient, true);
    set_fault(spurious_events, 0);
}

uint64_t ideal_packets(void)
{
    return simnic_counters().sends;
}

void ideal_step(void)
{
    simnic_step();
}
