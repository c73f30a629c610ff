/* SPDX-License-Identifier: MIT */
/* Hands the driver forged events while it has one object of each kind. */
#include <string.h>

#include "tests/unit/hca/fuzz.h"

/* Few enough that most forgeries are of a type that the driver knows. */
#define EVENT_TYPES 24

/* The input is a list of these. */
struct forgery {
	uint8_t type, sub_type;
	uint8_t about; /* the deed whose object the event names, if that made one */
	uint8_t data[prm_length(eqe, data)];
};

static const struct forgery *forgeries;
static size_t forgery_count;

static void name_object(void *data, uint32_t number)
{
	prm_set(eqe_qp_srq, (struct prm_eqe_qp_srq *)data, qp_srq_n, number);
	prm_set(eqe_cq_err, (struct prm_eqe_cq_err *)data, cqn, number);
}

static void forge_events(void)
{
	for (size_t i = 0; i < forgery_count; i++) {
		struct deed deed = spy_deed(forgeries[i].about);
		struct prm_eqe eqe = { 0 };
		void *data = prm_bytes(eqe, &eqe, data);

		prm_set(eqe, &eqe, type, forgeries[i].type % EVENT_TYPES);
		prm_set(eqe, &eqe, sub_type, forgeries[i].sub_type);
		memcpy(data, forgeries[i].data, sizeof(forgeries[i].data));
		if (deed.answer)
			name_object(data, deed.answer);
		spy_forge_event(&eqe);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	forgeries = (const struct forgery *)data;
	forgery_count = size / sizeof(*forgeries);
	fuzz_workload(forge_events);
	return 0;
}
