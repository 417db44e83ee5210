/*
 * One lazy timer for each session. It is only ever moved earlier; when it fires, the session works
 * out what is really due. So a packet costs one comparison, and an idle session nothing.
 */
#ifndef VERVE_TRANSPORT_TIMERS_H
#define VERVE_TRANSPORT_TIMERS_H

#include "transport/session.h"

void timer_advance(struct session *session, int64_t at);
void timer_cancel(struct session *session);
void timers_run(struct engine *engine);

static inline void timer_no_later_than(struct session *session, int64_t at)
{
    if (unlikely(at < session->timer_at))
        timer_advance(session, at);
}

#endif
