/* SPDX-License-Identifier: MIT */
/*
 * Firmware's numbered objects: domains, UARs, EQs, users and their memory. No number is 0, so a
 * driver that reads one from an empty reply is caught.
 */
#include "model/fw/firmware.h"
#include "model/pci/pci.h"
#include "util/heap.h"

#define CONTEXT_BYTES 64
#define FIRST_ID 0x10

/* Reserved QP numbers are the upper half of all that there are, which no QP reaches. */
#define FIRST_RESERVED_QPN (TABLE_LIMIT / 2)

/* Cards that share an address reserve theirs above all the places, each in a range of its own. */
#define FIRST_SHARED_RESERVED_QPN (MODEL_PLACES << MODEL_PLACE_SHIFT)
#define SHARED_RESERVED_QPNS (1U << (MODEL_PLACE_SHIFT - 1))

/* Has no factor in common with the number of UAR pages, whatever their size. */
#define UAR_STRIDE 37

static const char *const kind_names[FW_OBJECT_KINDS] = {
	[CARD_PD] = "PD",
	[CARD_UAR] = "UAR",
	[CARD_EQ] = "EQ",
	[CARD_XRCD] = "XRCD",
	[CARD_UMEM] = "umem",
	[CARD_TRANSPORT_DOMAIN] = "transport domain",
	[FW_RESERVED_QPNS] = "block of reserved QP numbers",
	[FW_QP_MAPPING] = "mapping to a QP",
	[FW_USER_CONTEXT] = "user context",
};

/* The 4 KiB pages in each UAR page, as a logarithm. */
static unsigned int uar_shift(const struct model *model)
{
	return prm_get(cmd_hca_cap, &model->caps, log_uar_page_sz);
}

/* With uar_4k, one allocation brings a UAR for each 4 KiB of the page, numbered in a row. */
static uint32_t uars_per_page(const struct model *model)
{
	return prm_get(cmd_hca_cap, &model->caps, num_of_uars_per_page);
}

uint32_t uar_bar_page(const struct model *model, uint32_t uar)
{
	return prm_get(cmd_hca_cap, &model->caps, uar_4k) ? uar : uar << uar_shift(model);
}

static uint32_t capacity(const struct model *model, unsigned int kind)
{
	if (kind == CARD_UAR)
		return (BAR_DEVICE_MEMORY - BAR_FIRST_UAR) / BAR_PAGE >> uar_shift(model);
	if (kind == FW_RESERVED_QPNS && model->config.shares_address)
		return SHARED_RESERVED_QPNS >> FW_LOG_RESERVED_QPNS;
	if (kind == FW_RESERVED_QPNS)
		return (TABLE_LIMIT - FIRST_RESERVED_QPN) >> FW_LOG_RESERVED_QPNS;
	if (kind == FW_USER_CONTEXT)
		return 1U << FW_LOG_MAX_USERS;
	return 1U << (kind == CARD_EQ ? FW_LOG_MAX_EQS : FW_LOG_MAX_OBJECTS);
}

static uint32_t nth_id(const struct model *model, unsigned int kind, uint32_t n)
{
	uint32_t first_page = BAR_FIRST_UAR / BAR_PAGE >> uar_shift(model);

	if (kind == FW_RESERVED_QPNS && model->config.shares_address)
		return FIRST_SHARED_RESERVED_QPN + model->config.place * SHARED_RESERVED_QPNS +
		       (n << FW_LOG_RESERVED_QPNS);
	if (kind == FW_RESERVED_QPNS)
		return FIRST_RESERVED_QPN + (n << FW_LOG_RESERVED_QPNS);
	if (kind != CARD_UAR)
		return FIRST_ID + n;
	return (first_page + (n + 1) * UAR_STRIDE % capacity(model, kind)) * uars_per_page(model);
}

static void free_objects(struct list *list)
{
	list_for_each(object, list, struct fw_object, link) {
		heap_free(object->data);
		heap_free(object);
	}
}

void objects_reset(struct model *model)
{
	device_memory_reset(model);
	for (unsigned int kind = 0; kind < FW_OBJECT_KINDS; kind++) {
		struct pool *pool = &model->firmware->pools[kind];

		if (pool->made) {
			free_objects(&pool->live);
			free_objects(&pool->spare);
			table_release(&pool->by_id);
			pool->made = 0;
			if (kind == CARD_UAR)
				bar_assign(model, 0, BAR_PAGES, 0);
		}
		list_init(&pool->live);
		list_init(&pool->spare);
	}
}

struct fw_object *pool_find(struct model *model, unsigned int kind, uint32_t id)
{
	struct fw_object *object = table_get(&model->firmware->pools[kind].by_id, id);
	uint16_t uid = model->firmware->uid;

	if (!object || !object->live)
		return NULL;
	return !uid || uid == object->uid || !object->uid || object->uid == FW_SHARED_UID ? object
											  : NULL;
}

static struct fw_object *spare_object(struct model *model, unsigned int kind)
{
	struct pool *pool = &model->firmware->pools[kind];
	struct fw_object *object = list_first(&pool->spare, struct fw_object, link);

	if (object || pool->made == capacity(model, kind))
		return object;
	object = heap_alloc(sizeof(*object));
	if (!object)
		return NULL;
	object->id = nth_id(model, kind, pool->made);
	if (table_insert(&pool->by_id, object->id, object)) {
		heap_free(object);
		return NULL;
	}
	pool->made++;
	list_append(&pool->spare, &object->link);
	return object;
}

int pool_create(struct model *model, unsigned int kind, size_t size, struct fw_object **made)
{
	struct fw_object *object = spare_object(model, kind);

	if (object && size)
		object->data = heap_alloc(size);
	if (!object || (size && !object->data)) {
		card_refuse(model, PRM_CMD_STAT_LIM_ERR, "no room for another %s; the limit is %u",
			    kind_names[kind], capacity(model, kind));
		return PRM_CMD_STAT_LIM_ERR;
	}
	object->live = true;
	object->uid = model->firmware->uid;
	object->size = size;
	list_remove(&object->link);
	list_append(&model->firmware->pools[kind].live, &object->link);
	card_account(model, (int64_t)(CONTEXT_BYTES + size));
	*made = object;
	return PRM_CMD_STAT_OK;
}

int pool_destroy(struct model *model, unsigned int kind, uint32_t id)
{
	struct fw_object *object = pool_find(model, kind, id);

	if (!object)
		return card_refuse(model, PRM_CMD_STAT_BAD_RES_ERR, "there is no %s %#x",
				   kind_names[kind], id);
	if (object->holds)
		return card_refuse(model, PRM_CMD_STAT_RES_BUSY, "%s %#x is in use by %u objects",
				   kind_names[kind], id, object->holds);
	card_account(model, -(int64_t)(CONTEXT_BYTES + object->size));
	heap_free(object->data);
	object->data = NULL;
	object->live = false;
	list_remove(&object->link);
	list_append(&model->firmware->pools[kind].spare, &object->link);
	return PRM_CMD_STAT_OK;
}

static uint32_t allocated_as(const struct model *model, enum card_resource kind, uint32_t id)
{
	return kind == CARD_UAR ? align_down(id, uars_per_page(model)) : id;
}

bool card_hold(struct model *model, enum card_resource kind, uint32_t id)
{
	struct fw_object *object = pool_find(model, kind, allocated_as(model, kind, id));

	if (object)
		object->holds++;
	return object;
}

void card_release(struct model *model, enum card_resource kind, uint32_t id)
{
	struct fw_object *object =
		table_get(&model->firmware->pools[kind].by_id, allocated_as(model, kind, id));

	if (object && object->holds)
		object->holds--;
}

const struct card_umem *card_umem(struct model *model, uint32_t id)
{
	const struct fw_object *object = pool_find(model, CARD_UMEM, id);

	return object ? object->data : NULL;
}

/* The commands for an object that is nothing but its number. */
#define DOMAIN_COMMANDS(name, kind)                                                       \
	static int alloc_##name(struct model *model, struct command *command)             \
	{                                                                                 \
		struct prm_alloc_##name##_out *out = command->out;                        \
		struct fw_object *object;                                                 \
		int status = pool_create(model, kind, 0, &object);                        \
                                                                                          \
		if (!status)                                                              \
			prm_set(alloc_##name##_out, out, name, object->id);               \
		return status;                                                            \
	}                                                                                 \
	static int dealloc_##name(struct model *model, struct command *command)           \
	{                                                                                 \
		const struct prm_dealloc_##name##_in *in = command->in;                   \
                                                                                          \
		return pool_destroy(model, kind, prm_get(dealloc_##name##_in, in, name)); \
	}

DOMAIN_COMMANDS(pd, CARD_PD)
DOMAIN_COMMANDS(xrcd, CARD_XRCD)
DOMAIN_COMMANDS(transport_domain, CARD_TRANSPORT_DOMAIN)

static int alloc_uar(struct model *model, struct command *command)
{
	struct prm_alloc_uar_out *out = command->out;
	struct fw_object *object;
	int status = pool_create(model, CARD_UAR, 0, &object);

	if (status)
		return status;
	bar_assign(model, uar_bar_page(model, object->id), uars_per_page(model), object->id);
	prm_set(alloc_uar_out, out, uar, object->id);
	return PRM_CMD_STAT_OK;
}

static int dealloc_uar(struct model *model, struct command *command)
{
	const struct prm_dealloc_uar_in *in = command->in;
	uint32_t uar = prm_get(dealloc_uar_in, in, uar);
	int status = pool_destroy(model, CARD_UAR, uar);

	if (!status)
		bar_assign(model, uar_bar_page(model, uar), uars_per_page(model), 0);
	return status;
}

static int create_uctx(struct model *model, struct command *command)
{
	const struct prm_create_uctx_in *in = command->in;
	struct prm_create_uctx_out *out = command->out;
	struct fw_object *object;
	int status;

	if (command->uid || prm_get(uctx, prm_child(create_uctx_in, in, uctx), cap))
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "only the driver makes user contexts, and with no privileges");
	status = pool_create(model, FW_USER_CONTEXT, 0, &object);
	if (status)
		return status;
	object->uid = object->id;
	prm_set(create_uctx_out, out, uid, object->id);
	return PRM_CMD_STAT_OK;
}

static int destroy_uctx(struct model *model, struct command *command)
{
	const struct prm_destroy_uctx_in *in = command->in;

	return pool_destroy(model, FW_USER_CONTEXT, prm_get(destroy_uctx_in, in, uid));
}

static int check_umem(struct model *model, const struct command *command,
		      const struct card_umem *umem, const be64 *mtt)
{
	uint64_t page_mask = (UINT64_C(1) << umem->log_page_size) - 1;

	if (!prm_get(cmd_hca_cap, &model->caps, log_max_umem))
		return card_refuse(model, PRM_CMD_STAT_BAD_OP_ERR, "user memory is not offered");
	if (umem->pages > (command->inlen - sizeof(struct prm_create_umem_in)) / sizeof(be64))
		return card_refuse(model, PRM_CMD_STAT_BAD_INP_LEN_ERR,
				   "the command is too short for its list of pages");
	if (!umem->pages || umem->page_offset > page_mask)
		return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
				   "a umem must start inside the first of its pages");
	for (uint64_t i = 0; i < umem->pages; i++) {
		if (load_be64(&mtt[i]) & page_mask & ~(PRM_MTT_PERM_READ | PRM_MTT_PERM_WRITE))
			return card_refuse(model, PRM_CMD_STAT_BAD_PARAM_ERR,
					   "a page of the umem is not aligned to its size");
	}
	return PRM_CMD_STAT_OK;
}

static int create_umem(struct model *model, struct command *command)
{
	const struct prm_create_umem_in *in = command->in;
	struct prm_create_umem_out *out = command->out;
	const struct prm_umem *context = prm_child(create_umem_in, in, umem);
	const be64 *list = prm_bytes(umem, context, mtt);
	struct card_umem umem = {
		.log_page_size = prm_get(umem, context, log_page_size) + PRM_ADAPTER_PAGE_SHIFT,
		.page_offset = prm_get(umem, context, page_offset),
		.pages = prm_get64(umem, context, num_of_mtt),
	};
	struct fw_object *object;
	uint64_t *mtt;
	int status = check_umem(model, command, &umem, list);

	if (!status)
		status = pool_create(model, CARD_UMEM, sizeof(umem) + umem.pages * sizeof(*mtt),
				     &object);
	if (status)
		return status;
	umem.mtt = mtt = (uint64_t *)((struct card_umem *)object->data + 1);
	for (uint64_t i = 0; i < umem.pages; i++)
		mtt[i] = load_be64(&list[i]);
	*(struct card_umem *)object->data = umem;
	prm_set(create_umem_out, out, umem_id, object->id);
	return PRM_CMD_STAT_OK;
}

static int destroy_umem(struct model *model, struct command *command)
{
	const struct prm_destroy_umem_in *in = command->in;

	return pool_destroy(model, CARD_UMEM, prm_get(destroy_umem_in, in, umem_id));
}

const struct firmware_command objects_commands[] = {
	FW_COMMAND(ALLOC_PD, alloc_pd, FW_RUNNING),
	FW_COMMAND(DEALLOC_PD, dealloc_pd, FW_RUNNING),
	FW_COMMAND(ALLOC_UAR, alloc_uar, FW_RUNNING),
	FW_COMMAND(DEALLOC_UAR, dealloc_uar, FW_RUNNING),
	FW_COMMAND(ALLOC_XRCD, alloc_xrcd, FW_RUNNING),
	FW_COMMAND(DEALLOC_XRCD, dealloc_xrcd, FW_RUNNING),
	FW_COMMAND(ALLOC_TRANSPORT_DOMAIN, alloc_transport_domain, FW_RUNNING),
	FW_COMMAND(DEALLOC_TRANSPORT_DOMAIN, dealloc_transport_domain, FW_RUNNING),
	FW_COMMAND(CREATE_UCTX, create_uctx, FW_RUNNING),
	FW_COMMAND(DESTROY_UCTX, destroy_uctx, FW_RUNNING),
	FW_COMMAND(CREATE_UMEM, create_umem, FW_RUNNING),
	FW_COMMAND(DESTROY_UMEM, destroy_umem, FW_RUNNING),
	{},
};
