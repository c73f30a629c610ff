/* SPDX-License-Identifier: MIT */
/*
 * XRC and DC have this in common: each request names where it goes, by the number of an XRC SRQ or
 * of a DC target. These helpers call either an inbox. Like those of support.h they suit any
 * provider.
 */
#ifndef TESTS_TRANSPORTS_INBOX_H
#define TESTS_TRANSPORTS_INBOX_H

#include "tests/support/support.h"

#define DC_KEY UINT64_C(0x0123456789abcdef)

struct inbox {
	struct ibv_srq *srq;
	struct ibv_qp *dct; /* NULL for XRC */
	struct ibv_cq *cq;
	bool owns_cq;
	uint32_t number;
};

struct ibv_xrcd *xrcd_make(struct rig *rig);

/* With @xrcd an XRC SRQ, and without it a DC target. Of @options, the receiving half counts. */
struct inbox inbox_make(struct rig *rig, struct ibv_xrcd *xrcd, const struct qp_options *options);
void inbox_post(const struct inbox *inbox, uint64_t id, struct ibv_sge sge);
void inbox_free(struct inbox *inbox);

/* These three start in RESET, and end_connect() takes them on. An initiator ignores the peer's QP.
 */
struct end xrc_sender_make(struct rig *rig, const struct qp_options *options);
struct end xrc_receiver_make(struct rig *rig, struct ibv_xrcd *xrcd,
			     const struct qp_options *options);
struct end dci_make(struct rig *rig, const struct qp_options *options);

/* Posts @wr to the inbox with @number, through the ibv_wr_*() interface. Gives 0 or an errno. */
int post_built(struct end *end, uint32_t number, uint64_t dc_key, const struct ibv_send_wr *wr);

/* As post_work() and run_work(). */
void post_to(struct end *end, uint32_t number, struct work work);
enum ibv_wc_status run_to(struct end *end, uint32_t number, struct work work);

#endif
