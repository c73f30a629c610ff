/* SPDX-License-Identifier: MIT */
/*
 * The host pages that firmware holds. It writes a mark into each when it is given, and looks for
 * the mark before it returns the page, which catches a driver that unmapped or reused it.
 */
#include <inttypes.h>

#include "model/fw/firmware.h"
#include "util/heap.h"

#define PAGE_MARK UINT64_C(0x6669726d77617265)
#define PAGES_MOST (1 << 22)
#define RETURN_MOST 50000

struct page {
	struct range range;
	struct list link;
};

int64_t fw_pages_spare(const struct model *model)
{
	const struct firmware *fw = model->firmware;
	uint64_t needed = 0;

	if (fw->state != FW_ENABLED)
		needed = FW_FIXED_PAGES +
			 div_round_up(fw->pages.context_bytes, PRM_ADAPTER_PAGE_SIZE);
	return (int64_t)(model->counters.firmware_pages - needed);
}

static struct page *newest(const struct fw_pages *pages)
{
	return container_of(pages->by_age.prev, struct page, link);
}

static void drop_newest(struct model *model)
{
	struct fw_pages *pages = &model->firmware->pages;
	struct page *page = newest(pages);

	tree_remove(&pages->by_address, &page->range);
	list_remove(&page->link);
	heap_free(page);
	model->counters.firmware_pages--;
}

void fw_pages_reset(struct model *model)
{
	while (model->counters.firmware_pages)
		drop_newest(model);
	list_init(&model->firmware->pages.by_age);
}

static int hold(struct model *model, uint64_t address)
{
	struct fw_pages *pages = &model->firmware->pages;
	uint64_t number = address / PRM_ADAPTER_PAGE_SIZE, mark = address ^ PAGE_MARK;
	const char *flaw = NULL;
	struct page *page;

	if (address % PRM_ADAPTER_PAGE_SIZE)
		flaw = "is not aligned to 4 KiB";
	else if (tree_first_disjoint(&pages->by_address, number, number + 1))
		flaw = "is firmware's already";
	else if (!card_dma_write(model, address, &mark, sizeof(mark)))
		flaw = "is not mapped for writing";
	if (flaw) {
		card_violation(model, "MANAGE_PAGES gives page %#" PRIx64 ", which %s", address,
			       flaw);
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR, "a page %s", flaw);
	}

	page = model->counters.firmware_pages < PAGES_MOST ? heap_alloc(sizeof(*page)) : NULL;
	if (!page)
		return card_refuse(model, PRM_CMD_STAT_LIM_ERR, "firmware can hold no more pages");
	page->range = (struct range){ .start = number, .end = number + 1 };
	tree_insert(&pages->by_address, &page->range);
	list_append(&pages->by_age, &page->link);
	model->counters.firmware_pages++;
	return PRM_CMD_STAT_OK;
}

static int give(struct model *model, const struct command *command, uint32_t count)
{
	const struct prm_manage_pages_in *in = command->in;
	const be64 *addresses = prm_bytes(manage_pages_in, in, pas);

	if (count > (command->inlen - sizeof(*in)) / sizeof(be64))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "%zu bytes cannot list %u pages", command->inlen, count);
	if (model->config.faults.page_reject && model->firmware->state == FW_RUNNING)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_STATE_ERR,
				   "the page-reject fault struck");

	for (uint32_t i = 0; i < count; i++) {
		int status = hold(model, load_be64(&addresses[i]));

		if (status) {
			while (i--)
				drop_newest(model);
			return status;
		}
	}
	return PRM_CMD_STAT_OK;
}

static uint64_t release_newest(struct model *model)
{
	uint64_t address = newest(&model->firmware->pages)->range.start * PRM_ADAPTER_PAGE_SIZE,
		 mark;

	if (!card_dma_read(model, address, &mark, sizeof(mark)))
		card_violation(model, "page %#" PRIx64 " was unmapped while firmware held it",
			       address);
	else if (mark != (address ^ PAGE_MARK))
		card_violation(model, "page %#" PRIx64 " was overwritten while firmware held it",
			       address);
	drop_newest(model);
	return address;
}

#define BOGUS_KINDS 3

/* Follows a true return of @returned with addresses that are unknown, repeated and unaligned. */
static void add_bogus(struct model *model, be64 *list, uint32_t count, uint64_t returned)
{
	uint64_t held =
		model->counters.firmware_pages
			? newest(&model->firmware->pages)->range.start * PRM_ADAPTER_PAGE_SIZE
			: returned;
	const uint64_t bogus[BOGUS_KINDS] = { returned ^ UINT64_C(1) << 62, returned, held + 8 };

	for (uint32_t i = 0; i < count; i++)
		store_be64(&list[i], bogus[i]);
	model->firmware->injector.struck = true;
}

static int take(struct model *model, struct command *command, uint32_t room)
{
	struct prm_manage_pages_out *out = command->out;
	be64 *list = prm_bytes(manage_pages_out, out, pas);
	int64_t spare = fw_pages_spare(model);
	uint32_t count, bogus = 0;

	if (room > (command->outlen - sizeof(*out)) / sizeof(be64))
		return card_refuse(model, PRM_CMD_STAT_BAD_OUTP_LEN_ERR,
				   "%zu bytes cannot list %u pages", command->outlen, room);
	room = min_u64(room, RETURN_MOST);
	if (model->config.faults.page_bogus && room && spare > 0)
		bogus = min_u64(room - 1, BOGUS_KINDS);
	count = min_u64(room - bogus, spare > 0 ? spare : 0);

	for (uint32_t i = 0; i < count; i++)
		store_be64(&list[i], release_newest(model));
	if (bogus)
		add_bogus(model, list + count, bogus, load_be64(&list[0]));
	prm_set(manage_pages_out, out, output_num_entries, count + bogus);
	page_requests_answered(model, -(int64_t)count);
	return PRM_CMD_STAT_OK;
}

static int check_request(struct model *model, bool other_function)
{
	if (other_function)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "the card has only function 0");
	if (!model->firmware->issi_set)
		return card_refuse(model, PRM_CMD_STAT_BAD_SYS_STATE_ERR,
				   "pages come after SET_ISSI");
	return PRM_CMD_STAT_OK;
}

static int manage_pages(struct model *model, struct command *command)
{
	const struct prm_manage_pages_in *in = command->in;
	uint32_t count = prm_get(manage_pages_in, in, input_num_entries);
	int status =
		check_request(model, prm_get(manage_pages_in, in, function_id) ||
					     prm_get(manage_pages_in, in, embedded_cpu_function));

	if (status)
		return status;
	switch (command->op_mod) {
	case PRM_PAGES_TAKE:
		return take(model, command, count);
	case PRM_PAGES_CANT_GIVE:
		page_requests_declined(model);
		return PRM_CMD_STAT_OK;
	case PRM_PAGES_GIVE:
		status = give(model, command, count);
		if (status)
			page_requests_declined(model);
		else
			page_requests_answered(model, count);
		return status;
	default:
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "MANAGE_PAGES has no op_mod %u",
				   command->op_mod);
	}
}

static int query_pages(struct model *model, struct command *command)
{
	const struct prm_query_pages_in *in = command->in;
	struct prm_query_pages_out *out = command->out;
	int64_t held = (int64_t)model->counters.firmware_pages, wanted;
	int status =
		check_request(model, prm_get(query_pages_in, in, function_id) ||
					     prm_get(query_pages_in, in, embedded_cpu_function));

	if (status)
		return status;
	if (command->op_mod == PRM_BOOT_PAGES)
		wanted = FW_BOOT_PAGES - held;
	else if (command->op_mod == PRM_INIT_PAGES)
		wanted = FW_BOOT_PAGES + FW_INIT_PAGES - held;
	else if (command->op_mod == PRM_POST_INIT_PAGES)
		wanted = -fw_pages_spare(model);
	else
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "QUERY_PAGES has no op_mod %u",
				   command->op_mod);

	/* Only a running card has pages to spare, which it tells as a negative number. */
	if (wanted < 0 && command->op_mod != PRM_POST_INIT_PAGES)
		wanted = 0;
	prm_set(query_pages_out, out, num_pages, (uint32_t)wanted);
	return PRM_CMD_STAT_OK;
}

const struct firmware_command fw_pages_commands[] = {
	FW_COMMAND(MANAGE_PAGES, manage_pages, FW_ENABLED | FW_RUNNING),
	FW_COMMAND(QUERY_PAGES, query_pages, FW_ENABLED | FW_RUNNING),
	{},
};
