#include "fake-nic/stepping.h"

#include "fake-nic/mlx5.h"

#define PERIOD MICROSECOND /* since callgrind's runs slow the clock */

bool fake_unwatched;

static struct sim_timer timer;
static unsigned steps, lag_steps;

static void step(void)
{
    list_for_each (node, &fake_cqs) {
        struct fake_cq *cq = container_of(node, struct fake_cq, node);
        uint32_t command = be32toh(__atomic_load_n(&cq->ring.record[1], __ATOMIC_ACQUIRE));
        if (command != cq->last_arming) /* a new CQ's record counts too, for want of a doorbell */
            fake_mlx5_arm(cq, command);
    }
    list_for_each (node, &fake_qps) {
        struct fake_qp *qp = container_of(node, struct fake_qp, node);
        if (!qp->sends.entries)
            continue;
        uint32_t record = be32toh(__atomic_load_n(qp->sends.record, __ATOMIC_ACQUIRE));
        if (lag_steps) {
            qp->records_seen[steps % COUNT_OF(qp->records_seen)] = (uint16_t)record;
            record = qp->records_seen[(steps - lag_steps) % COUNT_OF(qp->records_seen)];
        }
        if ((uint16_t)record != (uint16_t)qp->sends.next)
            fake_mlx5_run_sends(qp, record);
    }
    steps++;
}

static void step_by_itself(struct sim_timer *expired)
{
    for (unsigned i = 0; i <= lag_steps; i++)
        step();
    sim_timer_start(expired, PERIOD);
}

void simnic_unwatch_doorbells(unsigned lag)
{
    HOLD_FABRIC();
    fake_unwatched = true;
    lag_steps = MIN(lag, SIMNIC_LAG_MAX);
    sim_timer_init(&timer, step_by_itself);
    sim_timer_start(&timer, PERIOD);
}

void simnic_step(void)
{
    HOLD_FABRIC();
    sim_timer_stop(&timer);
    step();
}
