/* SPDX-License-Identifier: MIT */
/* Usage: mistakes NAME right|wrong [_exit|kill]. It prints "done" if it notices nothing amiss. */
#include "tests/check/mistakes.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void post(struct end *end, enum ibv_wr_opcode opcode, const struct buffer *local,
	  const struct buffer *remote, unsigned int flags)
{
	struct work work = work_between(opcode, local, remote, 0, MESSAGE);
	struct ibv_send_wr *bad, request = work_request(end, &work);

	request.send_flags = flags;
	must(ibv_post_send(end->qp, &request, &bad));
}

void succeed(struct ibv_cq *cq)
{
	expect_completion(cq, 0, IBV_WC_SUCCESS);
}

static const struct mistake *find(const struct mistake *table, const char *name)
{
	while (table->name && strcmp(table->name, name) != 0)
		table++;
	return table->name ? table : NULL;
}

int main(int argc, char **argv)
{
	const struct mistake *mistake =
		argc > 2 ? find(findings, argv[1]) ?: find(timings, argv[1]) : NULL;
	struct stage stage;

	if (!mistake)
		support_fail("usage: mistakes NAME right|wrong [_exit|kill]");
	stage.rig = rig_open();
	stage.pair = pair_make(stage.rig, &(struct qp_options){ .inline_size = MESSAGE });
	stage.local = buffer_make(stage.rig->pd, MESSAGE, ACCESS_ALL);
	stage.remote = buffer_make(stage.rig->pd, MESSAGE, ACCESS_ALL);
	stage.spare = buffer_make(stage.rig->pd, MESSAGE, ACCESS_ALL);
	pattern_fill(stage.remote.data, MESSAGE, SEED);

	mistake->run(&stage, !strcmp(argv[2], "wrong"));
	puts("done");
	fflush(stdout);
	if (argc > 3 && !strcmp(argv[3], "kill"))
		raise(SIGKILL);
	if (argc > 3)
		_exit(0);
	return 0;
}
