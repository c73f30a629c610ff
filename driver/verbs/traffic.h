/* SPDX-License-Identifier: MIT */
/* `bareverbs run --require-traffic` on a real card. In any other run these do nothing. */
#ifndef VERBS_TRAFFIC_H
#define VERBS_TRAFFIC_H

#include "hca/hca.h"

/* From now on, the card's RDMA packets count. A second call changes nothing. */
void traffic_watch(struct hca *hca);

/* So do its unicast Ethernet frames, which until now could only be the driver's or a stranger's. */
void traffic_watch_frames(struct hca *hca);

/* Takes a last look, before the card closes. */
void traffic_unwatch(struct hca *hca);

#endif
