/* SPDX-License-Identifier: MIT */
/* Questions about domains, regions, windows and indirect keys. */
#include <sys/mman.h>

#include "tests/answers/answers.h"

#define LENGTH LARGEST_PAGE
#define WRITABLE IBV_ACCESS_LOCAL_WRITE
#define ON_DEMAND (IBV_ACCESS_ON_DEMAND | WRITABLE)

/* Linux makes no thread domain in a guest, where it finds no write-combining. */
static void ask_domains(void)
{

	struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context)), *parent;
	struct ibv_parent_domain_init_attr attr = { .pd = pd };

	ask_new(ibv_alloc_td(rig->context, &(struct ibv_td_init_attr){ .comp_mask = 1 }),
		ibv_dealloc_td, "alloc_td comp_mask=1");
	for_each(uint32_t, mask, 0, 1, 2, 4, 8, 1U << 31) {
		attr.comp_mask = mask;
		ask_new(ibv_alloc_parent_domain(rig->context, &attr), ibv_dealloc_pd,
			"alloc_parent_domain comp_mask=%#x", mask);
	}
	ask_new(ibv_alloc_parent_domain(rig->context, &(struct ibv_parent_domain_init_attr){ 0 }),
		ibv_dealloc_pd, "alloc_parent_domain pd=NULL");

	attr.comp_mask = 0;
	parent = must_make(ibv_alloc_parent_domain(rig->context, &attr));

	ask(ibv_dealloc_pd(pd), "dealloc_pd under a parent domain");
	attr.pd = parent;
	ask_new(ibv_alloc_parent_domain(rig->context, &attr), ibv_dealloc_pd,
		"alloc_parent_domain on a parent domain");
	must(ibv_dealloc_pd(parent));
	must(ibv_dealloc_pd(pd));
}

/* A domain that goes while an object still has it must leave that object able to go too. */
#define ask_busy_domain(make, destroy, what)                               \
	do {                                                               \
		struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context)); \
		__typeof__(make) object = must_make(make);                 \
		bool gone = returned(ibv_dealloc_pd(pd));                  \
                                                                           \
		answer("dealloc_pd under " what);                          \
		must(destroy(object));                                     \
		must(gone ? 0 : ibv_dealloc_pd(pd));                       \
	} while (0)

static void ask_busy_domains(void *memory)
{
	struct end end = { .rig = rig, .peer = { .gid = rig->gid, .lid = rig->port.lid } };
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_ah_attr path = end_path(&end);

	ask_busy_domain(ibv_reg_mr(pd, memory, LENGTH, 0), ibv_dereg_mr, "a region");
	ask_busy_domain(ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw, "a window");
	ask_busy_domain(ibv_create_srq(pd, &srq), ibv_destroy_srq, "an SRQ");
	ask_busy_domain(ibv_create_ah(pd, &path), ibv_destroy_ah, "an address handle");
	ask_busy_domain(ibv_alloc_null_mr(pd), ibv_dereg_mr, "the null region");
}

static void ask_region(const char *what, void *memory, size_t length, uint64_t iova)
{
	for_each(unsigned int, access, 0, WRITABLE, ON_DEMAND)
		ask_new(ibv_reg_mr_iova2(rig->pd, memory, length, iova, access), ibv_dereg_mr,
			"reg_mr %s %s",
			access == ON_DEMAND ? "on demand"
			: access	    ? "writable"
					    : "read-only",
			what);
}

static void ask_regions(uint8_t *memory)
{
	uint8_t *odd = pages_make(3 * LENGTH), *hole = odd + LENGTH, *closed = hole + LENGTH;
	uintptr_t start = (uintptr_t)memory;

	for (unsigned int bit = 0; bit < 32; bit++)
		ask_new(ibv_reg_mr_iova2(rig->pd, memory, LENGTH, start, 1U << bit), ibv_dereg_mr,
			"reg_mr access=bit %u", bit);
	for_each(unsigned int, access, ACCESS_ALL | IBV_ACCESS_HUGETLB,
		 ACCESS_ALL | IBV_ACCESS_ZERO_BASED, ON_DEMAND | IBV_ACCESS_HUGETLB,
		 ON_DEMAND | IBV_ACCESS_ZERO_BASED, ON_DEMAND | ACCESS_ALL)
		ask_new(ibv_reg_mr_iova2(rig->pd, memory, LENGTH, start, access), ibv_dereg_mr,
			"reg_mr access=%#x", access);

	ask_region("length=0", memory, 0, start);
	ask_region("length=0 off a page boundary", memory + 1, 0, start + 1);
	ask_region("length=1", memory + 1, 1, start + 1);
	ask_region("length=SIZE_MAX", memory, SIZE_MAX, start);
	ask_region("addr=NULL", NULL, LENGTH, 0);
	ask_region("addr=NULL length=0", NULL, 0, 0);
	ask_region("iova=0", memory, LENGTH, 0);
	ask_region("iova at another offset in its page", memory + 8, 64, PAGE + 16);

	for_each(uint64_t, iova, 0, PAGE)
		ask_new(ibv_reg_mr_iova2(rig->pd, NULL, SIZE_MAX, iova, ON_DEMAND), ibv_dereg_mr,
			"reg_mr implicit iova=%#lx", iova);

	must(mprotect(odd, LENGTH, PROT_READ));
	must(mprotect(closed, LENGTH, PROT_NONE));
	ask_region("on PROT_READ memory", odd, LENGTH, (uintptr_t)odd);
	ask_region("on PROT_NONE memory", closed, LENGTH, (uintptr_t)closed);
	ask_new(ibv_reg_mr(rig->pd, odd, LENGTH, IBV_ACCESS_MW_BIND), ibv_dereg_mr,
		"reg_mr for windows on PROT_READ memory");
	must(munmap(hole, LENGTH));
	ask_new(ibv_reg_mr(rig->pd, hole, LENGTH, 0), ibv_dereg_mr, "reg_mr on unmapped memory");
	must(munmap(odd, LENGTH));
	must(munmap(closed, LENGTH));
}

static void ask_change(const char *what, int flags, struct ibv_pd *pd, void *memory, size_t length,
		       int access)
{
	struct buffer buffer = buffer_make(rig->pd, LENGTH, WRITABLE);
	int result;

	errno = 0;
	result = ibv_rereg_mr(buffer.mr, flags, pd, memory, length, access);
	note_object(result ? NULL : buffer.mr);
	answer("rereg_mr %s", what);
	buffer_free(&buffer);
}

static void ask_changes(uint8_t *memory)
{
	const int place = IBV_REREG_MR_CHANGE_TRANSLATION, rights = IBV_REREG_MR_CHANGE_ACCESS;
	struct ibv_mr *null = must_make(ibv_alloc_null_mr(rig->pd));
	struct ibv_pd *pd = must_make(ibv_alloc_pd(rig->context));

	ask_change("flags=0", 0, NULL, NULL, 0, 0);
	ask_change("flags=8", 8, NULL, NULL, 0, 0);
	ask_change("everything", place | rights | IBV_REREG_MR_CHANGE_PD, pd, memory, 1, 0);
	ask_change("to the same domain", IBV_REREG_MR_CHANGE_PD, rig->pd, NULL, 0, 0);
	ask_change("with an address that flags do not name", rights, NULL, memory, 1, 0);
	ask_change("with access that flags do not name", place, NULL, memory, 1, WRITABLE);
	ask_change("addr=NULL", place, NULL, NULL, 1, 0);
	ask_change("length=0", place, NULL, memory, 0, 0);
	ask_change("to unmapped memory", place, NULL, (void *)PAGE, 1, 0);
	ask_change("to remote write alone", rights, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE);
	ask_change("to on demand", rights, NULL, NULL, 0, ON_DEMAND);
	ask_change("to HUGETLB", rights, NULL, NULL, 0, WRITABLE | IBV_ACCESS_HUGETLB);
	ask_change("access=bit 15", rights, NULL, NULL, 0, 1 << 15);
	ask(ibv_rereg_mr(null, rights, NULL, NULL, 0, 0), "rereg_mr of the null region");
	must(ibv_dereg_mr(null));
	must(ibv_dealloc_pd(pd));
}

static void ask_advice(void)
{
	const uint32_t flush = IBV_ADVISE_MR_FLAG_FLUSH;
	struct buffer paged = buffer_make(rig->pd, LENGTH, IBV_ACCESS_ON_DEMAND);
	struct buffer pinned = buffer_make(rig->pd, LENGTH, WRITABLE);
	struct ibv_sge whole = buffer_sge(&paged, 0, LENGTH);
	const struct {
		const char *what;
		struct ibv_sge range;
	} ranges[] = {
		{ "a whole region", whole },
		{ "length=0", buffer_sge(&paged, 0, 0) },
		{ "past the region", buffer_sge(&paged, PAGE, LENGTH) },
		{ "a pinned region", buffer_sge(&pinned, 0, LENGTH) },
		{ "a wrong key", { whole.addr, whole.length, whole.lkey ^ 1 } },
	};

	for (int advice = 0; advice <= IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT + 1; advice++)
		ask(ibv_advise_mr(rig->pd, advice, flush, &whole, 1), "advise_mr advice=%d",
		    advice);
	ask(ibv_advise_mr(rig->pd, 0, 2, &whole, 1), "advise_mr flags=2");
	ask(ibv_advise_mr(rig->pd, 0, flush, &whole, 0), "advise_mr num_sge=0");
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		for_each(uint32_t, flags, 0, flush) {
			struct ibv_sge range = ranges[i].range;

			ask(ibv_advise_mr(rig->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, flags, &range, 1),
			    "advise_mr flags=%u %s", flags, ranges[i].what);
		}
	buffer_free(&paged);
	buffer_free(&pinned);
}

void ask_memory(void)
{
	uint8_t *memory = pages_make(LENGTH);

	ask_domains();
	ask_busy_domains(memory);
	ask_regions(memory);
	ask_changes(memory);
	ask_advice();
	for_each(int, type, 0, 1, 2, 3)
		ask_new(ibv_alloc_mw(rig->pd, type), ibv_dealloc_mw, "alloc_mw type=%d", type);
	pages_free(memory, LENGTH);
}
