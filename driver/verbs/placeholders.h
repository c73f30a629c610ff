/* SPDX-License-Identifier: MIT */
/*
 * Every QP context names an XRC domain and an SRQ, even if the QP uses neither. Linux always gives
 * real ones, and nothing says that firmware takes zero, so each adapter keeps one of each. An XRC
 * QP likewise names the protection domain, the CQs and the XRC SRQ that it lacks.
 */
#ifndef VERBS_PLACEHOLDERS_H
#define VERBS_PLACEHOLDERS_H

#include "verbs/adapter.h"

/* Makes them for the first QP. */
int placeholders_fill(struct adapter *adapter, struct prm_qpc *qpc);

/* Follows that, for an XRC QP. The caller then writes what the QP does have over them. */
int placeholders_fill_xrc(struct adapter *adapter, struct prm_qpc *qpc);

/* For the owner of a shared card: all that an XRC receive QP of a client's names, with the UAR. */
int placeholders_lend(struct adapter *adapter, struct prm_qpc *qpc);

/* For such a client, after the rest of the context has been written. */
int placeholders_borrow(struct adapter *adapter, struct prm_qpc *qpc);

void placeholders_destroy(struct adapter *adapter);

#endif
