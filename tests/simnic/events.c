/* Event queues behind real descriptors, their acknowledgement, and asynchronous events. */
#include "simnic/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* How long a destroy waits for another thread to acknowledge an event. */
#define ACK_PATIENCE (5 * SECOND)

struct queued_event {
    struct list node;
    struct ibv_async_event event;
    void *object; /* NULL for a port or device */
};

static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

int sim_queue_open(struct sim_event_queue *queue)
{
    list_init(&queue->events);
    queue->fd = eventfd(0, EFD_CLOEXEC);
    return queue->fd < 0 ? errno : 0;
}

void sim_queue_close(struct sim_event_queue *queue)
{
    list_for_each (node, &queue->events)
        free(container_of(node, struct queued_event, node));
    close(queue->fd);
}

void sim_queue_push(struct sim_event_queue *queue, struct ibv_async_event event, void *object)
{
    struct queued_event *queued = sim_alloc(sizeof(*queued));
    queued->event = event;
    queued->object = object;
    list_append(&queue->events, &queued->node);
    if (eventfd_write(queue->fd, 1) != 0)
        sim_misuse("the program closed descriptor %d, which belongs to verbs", queue->fd);
}

static void remove_event(struct sim_event_queue *queue, struct queued_event *queued)
{
    eventfd_t count;
    list_unlink(&queued->node);
    free(queued);
    if (list_empty(&queue->events))
        eventfd_read(queue->fd, &count);
}

int sim_queue_pop(struct sim_event_queue *queue, struct ibv_async_event *event)
{
    while (list_empty(&queue->events)) {
        struct pollfd readable = {.fd = queue->fd, .events = POLLIN};
        if (fcntl(readable.fd, F_GETFL) & O_NONBLOCK)
            return EAGAIN;
        sim_leave(NULL);
        int error = poll(&readable, 1, -1) < 0 ? errno : 0;
        sim_enter();
        if (error)
            return error;
    }
    struct queued_event *first = container_of(queue->events.next, struct queued_event, node);
    *event = first->event;
    remove_event(queue, first);
    return 0;
}

void sim_queue_forget(struct sim_event_queue *queue, const void *object)
{
    list_for_each (node, &queue->events) {
        struct queued_event *queued = container_of(node, struct queued_event, node);
        if (queued->object == object)
            remove_event(queue, queued);
    }
}

void sim_debt_add(struct sim_debt *debt)
{
    debt->count++;
    debt->reader = pthread_self();
}

void sim_debt_pay(struct sim_debt *debt, unsigned count)
{
    if (count > debt->count)
        sim_violate(SIMNIC_RULE_EVENT_ACK, "%u events acknowledged, but %u read", count,
                    debt->count);
    debt->count -= MIN(count, debt->count);
    pthread_cond_broadcast(&acknowledged);
}

int sim_debt_await(struct sim_debt *debt, const char *verb)
{
    int64_t deadline = sim_now() + ACK_PATIENCE;
    while (debt->count) {
        if (pthread_equal(debt->reader, pthread_self()) || sim_now() >= deadline)
            return sim_violate(SIMNIC_RULE_EVENT_ACK, "%s would hang on %u unacknowledged events",
                               verb, debt->count);
        sim_wait(&acknowledged, deadline);
    }
    return 0;
}

void sim_raise_port(struct simnic_port *port, enum ibv_event_type type)
{
    struct ibv_async_event event = {.event_type = type};
    if (type != IBV_EVENT_DEVICE_FATAL)
        event.element.port_num = port->number;
    list_for_each (node, &port->device->contexts) {
        struct sim_context *context = container_of(node, struct sim_context, node);
        if (!context->dead && context->forks == sim.forks)
            sim_queue_push(&context->async, event, NULL);
    }
}

void sim_raise_qp(struct sim_qp *qp, enum ibv_event_type type)
{
    struct ibv_async_event event = {.element.qp = &qp->verbs, .event_type = type};
    if (!CONTEXT(qp->verbs.context)->dead)
        sim_queue_push(&CONTEXT(qp->verbs.context)->async, event, qp);
}

void sim_raise_srq(struct sim_srq *srq, enum ibv_event_type type)
{
    struct ibv_async_event event = {.element.srq = &srq->verbs, .event_type = type};
    sim_queue_push(&CONTEXT(srq->verbs.context)->async, event, srq);
}

static struct sim_debt *debt_of(const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return &CQ(event->element.cq)->async_debt;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return &SRQ(event->element.srq)->debt;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return &QP(event->element.qp)->debt;
    default:
        return NULL;
    }
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    HOLD_FABRIC();
    int error = sim_check_process(context);
    if (!error)
        error = sim_queue_pop(&CONTEXT(context)->async, event);
    if (error) {
        errno = error;
        return -1;
    }
    if (debt_of(event))
        sim_debt_add(debt_of(event));
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    HOLD_FABRIC();
    if (debt_of(event))
        sim_debt_pay(debt_of(event), 1);
}
