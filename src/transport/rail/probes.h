/*
 * Whether a rail carries packets. A new path must answer a probe before it is used. When traffic
 * stalls, every ready rail is probed, and one that stays silent while another answers is down. So
 * a peer that has paused loses no rail.
 */
#ifndef VERVE_TRANSPORT_RAIL_PROBES_H
#define VERVE_TRANSPORT_RAIL_PROBES_H

#include "transport/rail/rails.h"

/* Something has stalled. The caller backs off. */
void rails_probe(struct path_state *path);

/* The client's step for an unproven rail. */
void rail_prove(struct rails *rails, struct rail *rail);

void rail_on_probe(struct rails *rails, struct rail *rail, const struct frame_header *frame);

/* Does what is due, and returns when to look again. */
int64_t rail_probes_check(struct rails *rails);

/* A chunk has crossed it, however long its probes wait behind those. */
static inline void rail_note_progress(const struct path_state *path, unsigned rail)
{
    if (path->rails)
        path->rails->at[rail].misses = 0;
}

#endif
