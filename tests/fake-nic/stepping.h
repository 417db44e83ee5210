/* The fake mlx5 without its signals, for callgrind and for tests that read a doorbell. */
#ifndef VERVE_TESTS_FAKE_NIC_STEPPING_H
#define VERVE_TESTS_FAKE_NIC_STEPPING_H

#define SIMNIC_LAG_MAX 31

/* Before any device is opened. Doorbells become plain memory, and the device goes by the doorbell
 * records: on a timer, until the first simnic_step. It takes each request `lag` steps late. */
void simnic_unwatch_doorbells(unsigned lag);

void simnic_step(void);

#endif
