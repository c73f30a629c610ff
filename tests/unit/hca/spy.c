/* SPDX-License-Identifier: MIT */
/* The wrappers behind spy.h. meson.build lists the functions that they stand in for. */
#include "tests/unit/hca/spy.h"

#include <fcntl.h>
#include <linux/pci_regs.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hca/eq.h"
#include "util/heap.h"

#define JOURNAL_SIZE (1 << 18)
#define MAILBOX_STRIDE KIB

#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name

struct spy spy;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the journal */
static struct deed journal[JOURNAL_SIZE];
static size_t deeds;

static const struct bus_ops *real_ops;
static struct bus_ops spied_ops;

static const struct eq *_Atomic async_eq;
static unsigned int async_vector;
static int interrupts[BUS_MAX_VECTORS];
static _Thread_local const struct prm_eqe *forged_event;
static _Thread_local long buffers;
static atomic_long countdown[SPY_CALL_KINDS];

static void record(struct deed deed)
{
	pthread_mutex_lock(&lock);
	if (deeds == JOURNAL_SIZE)
		abort();
	journal[deeds++] = deed;
	pthread_mutex_unlock(&lock);
}

void spy_forget(void)
{
	deeds = 0;
}

size_t spy_deeds(void)
{
	size_t count;

	pthread_mutex_lock(&lock);
	count = deeds;
	pthread_mutex_unlock(&lock);
	return count;
}

struct deed spy_deed(size_t index)
{
	return index < spy_deeds() ? journal[index] : (struct deed){ 0 };
}

size_t spy_find(size_t from, int opcode, int op_mod)
{
	for (size_t i = from, end = spy_deeds(); i < end; i++)
		if (journal[i].opcode == opcode && (op_mod == ANY || journal[i].op_mod == op_mod))
			return i;
	return SIZE_MAX;
}

size_t spy_count(int opcode, int op_mod)
{
	size_t count = 0;

	for (size_t i = 0; (i = spy_find(i, opcode, op_mod)) != SIZE_MAX; i++)
		count++;
	return count;
}

void *spy_translate(uint64_t iova)
{
	for (size_t i = spy_deeds(); i--;) {
		const struct deed *deed = &journal[i];

		if (deed->succeeded && iova - deed->iova < deed->length)
			return deed->memory ? (uint8_t *)deed->memory + (iova - deed->iova) : NULL;
	}
	return NULL;
}

static long successes(int opcode)
{
	long count = 0;

	for (size_t i = 0; (i = spy_find(i, opcode, ANY)) != SIZE_MAX; i++)
		count += journal[i].succeeded;
	return count;
}

long spy_firmware_pages(void)
{
	long pages = 0;

	for (size_t i = 0; (i = spy_find(i, PRM_CMD_OP_MANAGE_PAGES, ANY)) != SIZE_MAX; i++) {
		if (journal[i].succeeded && journal[i].op_mod == PRM_PAGES_GIVE)
			pages += journal[i].count;
		if (journal[i].succeeded && journal[i].op_mod == PRM_PAGES_TAKE)
			pages -= journal[i].answer;
	}
	return pages;
}

long spy_mappings(void)
{
	return successes(DEED_MAP) - successes(DEED_UNMAP);
}

long spy_objects(void)
{
	static const int pairs[][2] = {
		{ PRM_CMD_OP_ALLOC_PD, PRM_CMD_OP_DEALLOC_PD },
		{ PRM_CMD_OP_ALLOC_UAR, PRM_CMD_OP_DEALLOC_UAR },
		{ PRM_CMD_OP_ALLOC_XRCD, PRM_CMD_OP_DEALLOC_XRCD },
		{ PRM_CMD_OP_CREATE_MKEY, PRM_CMD_OP_DESTROY_MKEY },
		{ PRM_CMD_OP_CREATE_CQ, PRM_CMD_OP_DESTROY_CQ },
		{ PRM_CMD_OP_CREATE_QP, PRM_CMD_OP_DESTROY_QP },
		{ PRM_CMD_OP_CREATE_RMP, PRM_CMD_OP_DESTROY_RMP },
		{ PRM_CMD_OP_CREATE_UMEM, PRM_CMD_OP_DESTROY_UMEM },
	};
	long objects = 0;

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
		objects += successes(pairs[i][0]) - successes(pairs[i][1]);
	return objects;
}

long spy_buffers(void)
{
	return buffers;
}

static bool is_imaginary(const void *memory)
{
	return (uintptr_t)memory - (uintptr_t)spy.imaginary < spy.imaginary_size;
}

static int spied_map(struct bus *bus, uint64_t iova, void *memory, uint64_t length, bool writable)
{
	int error = is_imaginary(memory) ? 0 : real_ops->map(bus, iova, memory, length, writable);

	record((struct deed){ DEED_MAP, .succeeded = !error, .iova = iova, .length = length,
			      .memory = memory, .writable = writable });
	return error;
}

static int spied_unmap(struct bus *bus, uint64_t iova, uint64_t length, uint64_t *unmapped)
{
	int error = real_ops->unmap(bus, iova, length, unmapped);

	if (spy.imaginary && is_imaginary(spy_translate(iova)))
		*unmapped = length;
	record((struct deed){ DEED_UNMAP, .succeeded = !error && *unmapped, .iova = iova,
			      .length = length });
	return error;
}

static int spied_config_write(struct bus *bus, uint32_t offset, const void *data, size_t length)
{
	int error = real_ops->config_write(bus, offset, data, length);

	if (!error && offset == PCI_COMMAND && !(*(const uint8_t *)data & PCI_COMMAND_MASTER))
		record((struct deed){ .opcode = DEED_STOP_DMA });
	return error;
}

static int spied_set_interrupt(struct bus *bus, unsigned int vector, int eventfd)
{
	interrupts[vector] = eventfd;
	return real_ops->set_interrupt(bus, vector, eventfd);
}

static int spied_reset(struct bus *bus)
{
	record((struct deed){ .opcode = DEED_RESET });
	return real_ops->reset(bus);
}

WRAP(hca_open);
int __wrap_hca_open(const struct bus_card *card, unsigned int flags, struct hca_listener *listener,
		    struct hca **hca)
{
	struct bus_card spied = *card;
	int error;

	real_ops = card->ops;
	spied_ops = *real_ops;
	spied_ops.map = spied_map;
	spied_ops.unmap = spied_unmap;
	spied_ops.config_write = spied_config_write;
	spied_ops.set_interrupt = spied_set_interrupt;
	spied_ops.reset = spied_reset;
	spied.ops = &spied_ops;
	spy_forget();
	error = __real_hca_open(&spied, flags, listener, hca);
	spy.hca = error ? NULL : *hca;
	if (spy.hca && spy.opened)
		spy.opened(spy.hca);
	return error;
}

WRAP(hca_close);
void __wrap_hca_close(struct hca *hca)
{
	if (spy.closing)
		spy.closing(hca);
	spy.hca = NULL;
	__real_hca_close(hca);
}

uint8_t *spy_reply_byte(const struct slot *slot, size_t offset)
{
	const size_t head = prm_length(cmd_entry, out), block = prm_length(cmd_block, data);
	size_t first = prm_get64(cmd_entry, slot->entry, out_ptr) - slot->mailboxes.iova;

	if (offset >= prm_get(cmd_entry, slot->entry, outlen))
		return NULL;
	if (offset < head)
		return (uint8_t *)prm_bytes(cmd_entry, slot->entry, out) + offset;
	offset -= head;
	return (uint8_t *)slot->mailboxes.memory + first + offset / block * MAILBOX_STRIDE +
	       offset % block;
}

WRAP(slot_run);
int __wrap_slot_run(struct hca *hca, struct slot *slot, uint64_t deadline)
{
	const struct prm_mbox_in *in = prm_bytes(cmd_entry, slot->entry, in);
	const struct prm_mbox_out *out = prm_bytes(cmd_entry, slot->entry, out);
	struct deed deed = {
		.opcode = (int)prm_get(mbox_in, in, opcode),
		.op_mod = (int)prm_get(mbox_in, in, op_mod),
		.slot = slot->bit,
		.argument = load_be32(&in->dword[2]),
		.count = load_be32(&in->dword[3]),
	};
	void (*forge)(struct slot *, int, int);
	int error;

	if (spy.forge_command)
		spy.forge_command(slot, deed.opcode);
	error = __real_slot_run(hca, slot, deadline);
	forge = spy.forge_reply;
	if (!error) {
		if (forge)
			forge(slot, deed.opcode, deed.op_mod);
		deed.succeeded =
			!prm_get(cmd_entry, slot->entry, status) && !prm_get(mbox_out, out, status);
		deed.answer = load_be32(&out->dword[2]);
	}
	record(deed);
	return error;
}

WRAP(slot_recover);
struct slot *__wrap_slot_recover(struct hca *hca)
{
	struct slot *slot = __real_slot_recover(hca);
	void (*forge)(struct slot *) = spy.forge_late_reply;

	if (slot && forge)
		forge(slot);
	return slot;
}

WRAP(bus_read32);
uint32_t __wrap_bus_read32(struct bus *bus, size_t offset)
{
	uint32_t (*forge)(size_t, uint32_t) = spy.forge_register;
	uint32_t value = __real_bus_read32(bus, offset);

	return forge ? forge(offset, value) : value;
}

static atomic_long windows, window_chunks, stuck_chunks;

long spy_windows(void)
{
	return window_chunks - windows;
}

WRAP(dma_alloc_at);
int __wrap_dma_alloc_at(struct bus *bus, uint64_t iova, size_t size, struct dma_buffer *buffer)
{
	const int error = __real_dma_alloc_at(bus, iova, size, buffer);

	window_chunks += !error;
	return error;
}

WRAP(dma_free_at);
bool __wrap_dma_free_at(struct bus *bus, struct dma_buffer *buffer)
{
	const bool freed = __real_dma_free_at(bus, buffer);

	window_chunks -= freed;
	stuck_chunks += !freed;
	return freed;
}

WRAP(eq_create);
int __wrap_eq_create(struct hca *hca, struct eq *eq, unsigned int vector, uint32_t entries,
		     uint64_t events)
{
	long before = buffers;
	int error;

	if (events >> PRM_EVENT_TYPE_PAGE_REQUEST & 1) {
		windows = window_chunks = 0;
		async_eq = eq;
		async_vector = vector;
	}
	error = __real_eq_create(hca, eq, vector, entries, events);
	if (!error)
		buffers = before;
	windows += !error && eq->window;
	return error;
}

WRAP(eq_destroy);
int __wrap_eq_destroy(struct eq *eq)
{
	long before = buffers;
	const bool windowed = eq->window;
	const long stuck = stuck_chunks;
	int error = __real_eq_destroy(eq);

	/* A window keeps its addresses if one of them could not be unmapped. */
	windows -= !error && windowed && stuck_chunks == stuck;
	buffers = before;
	return error;
}

WRAP(eq_pop);
bool __wrap_eq_pop(struct eq *eq, struct prm_eqe *eqe)
{
	if (!forged_event || eq != async_eq)
		return __real_eq_pop(eq, eqe);
	*eqe = *forged_event;
	forged_event = NULL;
	return true;
}

WRAP(eq_arm);
void __wrap_eq_arm(struct eq *eq)
{
	__real_eq_arm(eq);
	spy.arms++;
}

void spy_forge_interrupt(void)
{
	eventfd_write(interrupts[async_vector], 1);
}

void spy_forge_event(const struct prm_eqe *eqe)
{
	forged_event = eqe;
	hca_flush_events(spy.hca);
}

static int count_buffer(int error)
{
	buffers += !error;
	return error;
}

WRAP(dma_alloc);
int __wrap_dma_alloc(struct bus *bus, size_t size, struct dma_buffer *buffer)
{
	return count_buffer(__real_dma_alloc(bus, size, buffer));
}

WRAP(dma_borrow);
int __wrap_dma_borrow(struct bus *bus, void *memory, size_t size, bool writable,
		      struct dma_buffer *buffer)
{
	return count_buffer(__real_dma_borrow(bus, memory, size, writable, buffer));
}

WRAP(dma_borrow_at);
int __wrap_dma_borrow_at(struct bus *bus, void *memory, size_t size, bool writable, uint64_t align,
			 uint64_t phase, struct dma_buffer *buffer)
{
	return count_buffer(
		__real_dma_borrow_at(bus, memory, size, writable, align, phase, buffer));
}

WRAP(dma_free);
void __wrap_dma_free(struct bus *bus, struct dma_buffer *buffer)
{
	buffers -= !!buffer->chunk;
	__real_dma_free(bus, buffer);
}

WRAP(sysconf);
long __wrap_sysconf(int name)
{
	return name == _SC_PAGESIZE && spy.page_size ? spy.page_size : __real_sysconf(name);
}

bool spy_fail(enum spy_call kind, long nth)
{
	return atomic_exchange(&countdown[kind], nth) <= 0;
}

static bool strikes(enum spy_call kind, int error)
{
	if (atomic_fetch_sub_explicit(&countdown[kind], 1, memory_order_relaxed) != 1)
		return false;
	errno = error;
	return true;
}

#define FAILING(type, name, kind, error, failure, parameters, arguments)         \
	WRAP(name);                                                              \
	type __wrap_##name parameters                                            \
	{                                                                        \
		return strikes(kind, error) ? failure : __real_##name arguments; \
	}

/* clang-format off */
FAILING(void *, heap_alloc, SPY_ALLOCATION, ENOMEM, NULL, (size_t size), (size))
FAILING(int, eventfd, SPY_SYSTEM_CALL, EMFILE, -1, (unsigned int count, int flags), (count, flags))
FAILING(int, madvise, SPY_SYSTEM_CALL, ENOMEM, -1,
	(void *memory, size_t length, int advice), (memory, length, advice))
FAILING(void *, mmap64, SPY_SYSTEM_CALL, ENOMEM, MAP_FAILED,
	(void *memory, size_t length, int rights, int flags, int fd, off64_t offset),
	(memory, length, rights, flags, fd, offset))
FAILING(ssize_t, pread64, SPY_SYSTEM_CALL, EIO, -1,
	(int fd, void *data, size_t length, off64_t offset), (fd, data, length, offset))
FAILING(ssize_t, pwrite64, SPY_SYSTEM_CALL, EIO, -1,
	(int fd, const void *data, size_t length, off64_t offset), (fd, data, length, offset))
FAILING(ssize_t, readlink, SPY_SYSTEM_CALL, EIO, -1,
	(const char *path, char *target, size_t size), (path, target, size))
FAILING(int, pthread_create, SPY_SYSTEM_CALL, EAGAIN, EAGAIN,
	(pthread_t *thread, const pthread_attr_t *attr, void *(*body)(void *), void *argument),
	(thread, attr, body, argument))
/* clang-format on */

WRAP(open64);
int __wrap_open64(const char *path, int flags, ...)
{
	va_list arguments;
	mode_t mode;

	va_start(arguments, flags);
	mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
	va_end(arguments);
	return strikes(SPY_SYSTEM_CALL, EMFILE) ? -1 : __real_open64(path, flags, mode);
}

WRAP(ioctl);
int __wrap_ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	return strikes(SPY_SYSTEM_CALL, EIO) ? -1 : __real_ioctl(fd, request, argument);
}
