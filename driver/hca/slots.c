/* SPDX-License-Identifier: MIT */
/*
 * The slots of the command queue.
 *
 * Only the ownership bit says that a command has ended. An event is a hint to look at it, so one
 * that is lost, late or repeated does no harm. A caller spins briefly, then sleeps. One sleeper,
 * the watcher, waits for the interrupt and wakes the others; while nobody sleeps the event queue
 * stays unarmed, and a command costs no interrupt at all.
 */
#include "hca/slots.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "hca/eq.h"
#include "hca/health.h"
#include "util/heap.h"
#include "util/log.h"

#define SPIN_TIME (100 * NS_PER_US)
#define SPINS_PER_YIELD 64

/* How long a sleeper trusts the interrupt and the card's health, and its nap without an EQ. */
#define SLICE (10 * NS_PER_MS)
#define NAP (100 * NS_PER_US)

/* Each event is a cache miss, and several at once cost little more than one. The EQ has room. */
#define RELEASES_PER_DISCARD 16

struct commands {
	struct dma_buffer queue;
	struct slot slot[PRM_MAX_COMMANDS];
	uint32_t all, reserved; /* these and the like are sets of slots */

	pthread_mutex_t lock; /* guards all below */
	pthread_cond_t vacancy;
	uint32_t vacant, quarantined;
	unsigned int released; /* counts commands */
	_Atomic uint32_t sleeping; /* also read without the lock */
	bool has_events, watched, monopolized;
	pthread_t monopolist;
	struct eq eq;
	unsigned int vector;
	int interrupt;
};

static bool is_finished(const struct slot *slot)
{
	return !prm_from(cmd_entry, dma_observe(prm_bytes(cmd_entry, slot->entry, own)), own);
}

static struct slot *first_of(struct commands *commands, uint32_t set)
{
	return &commands->slot[__builtin_ctz(set)];
}

static void wait_until(struct commands *commands, pthread_cond_t *condition, uint64_t time)
{
	struct timespec until = clock_timespec(time);

	pthread_cond_clockwait(condition, &commands->lock, CLOCK_MONOTONIC, &until);
}

static void discard_events(struct commands *commands)
{
	struct prm_eqe eqe;

	for (uint32_t i = 0; i < commands->eq.entries && eq_pop(&commands->eq, &eqe); i++)
		;
}

static void wake_finished(struct commands *commands)
{
	for (uint32_t set = commands->sleeping; set; set &= set - 1)
		if (is_finished(first_of(commands, set)))
			pthread_cond_signal(&first_of(commands, set)->wake);
}

/* Drops the lock while it waits. */
static void watch(struct hca *hca, const struct slot *own, uint64_t duration)
{
	struct commands *commands = hca->commands;
	struct timespec timeout = clock_timespec(duration);
	struct pollfd fds[] = {
		{ .fd = commands->interrupt, .events = POLLIN },
		{ .fd = health_alarm_fd(hca), .events = POLLIN },
	};
	eventfd_t count;

	/* Whatever ends after this look raises the interrupt. */
	discard_events(commands);
	eq_arm(&commands->eq);
	wake_finished(commands);
	if (is_finished(own))
		return;

	commands->watched = true;
	pthread_mutex_unlock(&commands->lock);
	if (ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL) > 0)
		eventfd_read(fds[0].fd, &count);
	pthread_mutex_lock(&commands->lock);
	commands->watched = false;
	wake_finished(commands);
}

static void check_health_unlocked(struct hca *hca)
{
	pthread_mutex_unlock(&hca->commands->lock);
	health_check(hca);
	pthread_mutex_lock(&hca->commands->lock);
}

/* With the lock held. The time is read before the bit, so a late look is never a time-out. */
static int doze(struct hca *hca, struct slot *slot, uint64_t deadline)
{
	struct commands *commands = hca->commands;
	uint64_t now = clock_now(), slice_end = min_u64(now + SLICE, deadline);

	for (; !is_finished(slot); now = clock_now()) {
		if (now >= slice_end) {
			check_health_unlocked(hca);
			slice_end = min_u64(now + SLICE, deadline);
		}
		if (hca_dead(hca))
			return -EIO;
		if (now >= deadline)
			return -ETIMEDOUT;
		if (!commands->has_events)
			wait_until(commands, &slot->wake, now + NAP);
		else if (commands->watched)
			wait_until(commands, &slot->wake, slice_end);
		else
			watch(hca, slot, slice_end - now);
	}
	return 0;
}

static int sleep_on(struct hca *hca, struct slot *slot, uint64_t deadline)
{
	struct commands *commands = hca->commands;
	int error;

	pthread_mutex_lock(&commands->lock);
	commands->sleeping |= slot->bit;
	error = doze(hca, slot, deadline);
	commands->sleeping &= ~slot->bit;
	if (commands->sleeping && !commands->watched)
		pthread_cond_signal(&first_of(commands, commands->sleeping)->wake);
	if (error == -ETIMEDOUT)
		commands->quarantined |= slot->bit;
	pthread_mutex_unlock(&commands->lock);
	return error;
}

/* A sleeper shows that firmware is slow at present, and then the core has better uses. */
static bool spin_on(struct hca *hca, const struct slot *slot)
{
	uint64_t end = clock_now() + SPIN_TIME;

	while (!hca->commands->sleeping && clock_now() < end) {
		for (int i = 0; i < SPINS_PER_YIELD; i++) {
			if (is_finished(slot))
				return true;
			cpu_relax();
		}
		bus_idle(hca->bus);
		sched_yield();
	}
	return false;
}

int slot_run(struct hca *hca, struct slot *slot, uint64_t deadline)
{
	bus_write32(hca->bus, prm_offset(init_seg, cmd_doorbell), slot->bit);
	if (is_finished(slot) || spin_on(hca, slot))
		return 0;
	return sleep_on(hca, slot, deadline);
}

/* With the lock held. */
static uint32_t usable_slots(const struct commands *commands, bool urgent)
{
	if (urgent)
		return commands->vacant;
	if (commands->monopolized && !pthread_equal(commands->monopolist, pthread_self()))
		return 0;
	return commands->vacant & ~commands->reserved;
}

int slot_acquire(struct hca *hca, bool urgent, uint64_t deadline, struct slot **slot)
{
	struct commands *commands = hca->commands;
	uint32_t usable;
	int error = 0;

	pthread_mutex_lock(&commands->lock);
	while (!usable_slots(commands, urgent) && !hca_dead(hca) && clock_now() < deadline)
		wait_until(commands, &commands->vacancy, min_u64(clock_now() + SLICE, deadline));
	usable = usable_slots(commands, urgent);
	if (hca_dead(hca)) {
		error = -EIO;
	} else if (!usable) {
		error = -ETIMEDOUT;
	} else {
		*slot = first_of(commands,
				 usable & commands->reserved ? commands->reserved : usable);
		commands->vacant &= ~(*slot)->bit;
	}
	pthread_mutex_unlock(&commands->lock);
	return error;
}

void slot_release(struct hca *hca, struct slot *slot)
{
	struct commands *commands = hca->commands;

	dma_free(hca->bus, &slot->mailboxes);
	pthread_mutex_lock(&commands->lock);
	if (commands->has_events && !(++commands->released % RELEASES_PER_DISCARD))
		discard_events(commands);
	commands->vacant |= slot->bit;
	if (slot->bit == commands->reserved)
		pthread_cond_broadcast(&commands->vacancy);
	else
		pthread_cond_signal(&commands->vacancy);
	pthread_mutex_unlock(&commands->lock);
}

bool slots_monopolize(struct hca *hca, uint64_t deadline)
{
	struct commands *commands = hca->commands;
	bool idle;

	pthread_mutex_lock(&commands->lock);
	commands->monopolized = true;
	commands->monopolist = pthread_self();
	while (!(idle = (commands->vacant | commands->reserved) == commands->all) &&
	       !commands->quarantined && !hca_dead(hca) && clock_now() < deadline)
		wait_until(commands, &commands->vacancy, clock_now() + SLICE);
	pthread_mutex_unlock(&commands->lock);
	return idle;
}

bool slots_in_quarantine(struct hca *hca)
{
	struct commands *commands = hca->commands;
	bool any;

	pthread_mutex_lock(&commands->lock);
	any = commands->quarantined;
	pthread_mutex_unlock(&commands->lock);
	return any;
}

struct slot *slot_recover(struct hca *hca)
{
	struct commands *commands = hca->commands;
	struct slot *slot = NULL;

	pthread_mutex_lock(&commands->lock);
	for (uint32_t set = commands->quarantined; set && !slot; set &= set - 1)
		if (is_finished(first_of(commands, set)))
			slot = first_of(commands, set);
	if (slot)
		commands->quarantined &= ~slot->bit;
	pthread_mutex_unlock(&commands->lock);
	return slot;
}

int slots_use_events(struct hca *hca)
{
	struct commands *commands = hca->commands;
	int error = hca_vector_alloc(hca, &commands->vector, &commands->interrupt);

	if (!error)
		error = eq_create(hca, &commands->eq, commands->vector, PRM_MAX_COMMANDS,
				  UINT64_C(1) << PRM_EVENT_TYPE_CMD);
	commands->has_events = !error;
	return error;
}

int slots_use_polling(struct hca *hca)
{
	hca->commands->has_events = false;
	return eq_destroy(&hca->commands->eq);
}

static int lay_out_queue(struct hca *hca, struct commands *commands)
{
	unsigned int log_size = init_seg_get(hca, log_cmdq_size);
	unsigned int log_stride = init_seg_get(hca, log_cmdq_stride);
	unsigned int count = 1U << log_size;
	int error;

	if (count > PRM_MAX_COMMANDS || log_size + log_stride > PRM_ADAPTER_PAGE_SHIFT ||
	    1U << log_stride < sizeof(struct prm_cmd_entry))
		return refuse(EPROTO, "%s reports a command queue of %u entries of %u bytes",
			      hca->card.name, count, 1U << log_stride);
	error = dma_alloc(hca->bus, PRM_ADAPTER_PAGE_SIZE, &commands->queue);
	if (error)
		return error;
	for (unsigned int i = 0; i < count; i++) {
		commands->slot[i].entry =
			(void *)((uint8_t *)commands->queue.memory + (i << log_stride));
		commands->slot[i].bit = 1U << i;
		commands->vacant |= 1U << i;
	}
	commands->all = commands->vacant;
	commands->reserved = count > 1 ? 1U << (count - 1) : 0;
	return 0;
}

int slots_create(struct hca *hca)
{
	unsigned int revision = init_seg_get(hca, cmdif_rev);
	struct commands *commands;
	int error;

	if (revision != PRM_CMD_IF_REV)
		return refuse(EPROTO, "%s has command interface %u; this driver knows %u",
			      hca->card.name, revision, PRM_CMD_IF_REV);
	commands = heap_alloc(sizeof(*commands));
	if (!commands)
		return refuse(ENOMEM, "out of memory");
	error = lay_out_queue(hca, commands);
	if (error) {
		heap_free(commands);
		return error;
	}
	pthread_mutex_init(&commands->lock, NULL);
	pthread_cond_init(&commands->vacancy, NULL);
	for (unsigned int i = 0; i < PRM_MAX_COMMANDS; i++)
		pthread_cond_init(&commands->slot[i].wake, NULL);
	hca->commands = commands;

	/* Firmware takes the address when its low half arrives. */
	bus_write32(hca->bus, prm_offset(init_seg, cmdq_addr_h), commands->queue.iova >> 32);
	bus_write32(hca->bus, prm_offset(init_seg, cmdq_addr_l), (uint32_t)commands->queue.iova);
	return 0;
}

int slots_destroy(struct hca *hca)
{
	struct commands *commands = hca->commands;

	for (unsigned int i = 0; i < PRM_MAX_COMMANDS; i++)
		pthread_cond_destroy(&commands->slot[i].wake);
	pthread_cond_destroy(&commands->vacancy);
	pthread_mutex_destroy(&commands->lock);
	heap_free(commands);
	hca->commands = NULL;
	return 0;
}
