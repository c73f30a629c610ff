/* SPDX-License-Identifier: MIT */
/* The card's health sensors, and the one place where a card is declared dead. */
#include "hca/health.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "hca/remote.h"
#include "prm/print.h"
#include "util/env.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

/* In health periods. Samples are counted, not time, as this process may have been stopped too. */
#define FROZEN_SAMPLES 40

/* The bit of health_buffer.rfr_severity by which firmware asks for a reset. */
#define RESET_REQUESTED 0x80

#define BOOT_POLL_US 1000
#define BOOT_TIMEOUTS 2 /* how long booting may take, in command deadlines */

/* A time-out in the init segment is a count and a unit: see tout_convert_iseg_to_ms() in Linux. */
#define TIMEOUT_COUNT_MASK 0xfffff
#define TIMEOUT_UNIT_SHIFT 29

#define health_get(hca, name)                                                                \
	prm_from(health_buffer,                                                              \
		 bus_read32((hca)->bus,                                                      \
			    prm_offset(init_seg, health) + prm_offset(health_buffer, name)), \
		 name)

struct health {
	pthread_mutex_t lock; /* guards all but the alarm; dead is also read without it */
	atomic_bool dead;
	bool in_service, died, needs_reset;
	char cause[288];
	int alarm;

	uint32_t counter;
	unsigned int frozen;
	uint64_t next_sample;
};

bool hca_dead(const struct hca *hca)
{
	return bus_inherited(hca->bus) ||
	       atomic_load_explicit(&hca->health->dead, memory_order_acquire);
}

bool health_died(const struct hca *hca)
{
	return hca_dead(hca) && hca->health->died;
}

int health_refuse(const struct hca *hca)
{
	if (bus_inherited(hca->bus))
		return refuse(EIO, "%s belongs to the process that opened it", hca->card.name);
	return refuse(EIO, "%s has failed: %s", hca->card.name, hca->health->cause);
}

const char *health_cause(const struct hca *hca)
{
	return hca->health->cause;
}

int health_alarm_fd(const struct hca *hca)
{
	return hca->health->alarm;
}

static bool card_is_gone(struct hca *hca)
{
	return health_get(hca, fw_ver) == UINT32_MAX;
}

static bool reset_is_requested(struct hca *hca)
{
	return health_get(hca, synd) && health_get(hca, rfr_severity) & RESET_REQUESTED;
}

static void describe(struct hca *hca, const char *cause, char *text, size_t size)
{
	unsigned int syndrome = hca->remote || card_is_gone(hca) ? 0 : health_get(hca, synd);

	if (!syndrome) {
		snprintf(text, size, "%s", cause);
		return;
	}
	snprintf(text, size,
		 "%s: syndrome 0x%x (%s), extended 0x%04x, core %u, assertion at 0x%08x called "
		 "from 0x%08x, firmware 0x%08x, hardware 0x%x",
		 cause, syndrome, prm_health_name(syndrome), health_get(hca, ext_synd),
		 health_get(hca, irisc_index), health_get(hca, assert_exit_ptr),
		 health_get(hca, assert_callra), health_get(hca, fw_ver), health_get(hca, hw_id));
}

/* With the lock held. Whoever sees the card dead may reuse its memory, so DMA stops first. */
static void mark_dead(struct hca *hca)
{
	bus_stop_dma(hca->bus);
	atomic_store_explicit(&hca->health->dead, true, memory_order_release);
	eventfd_write(hca->health->alarm, 1);
}

/* With the lock held. */
static void declare_dead(struct hca *hca, const char *cause)
{
	struct health *health = hca->health;

	if (hca_dead(hca))
		return;
	describe(hca, cause, health->cause, sizeof(health->cause));
	health->needs_reset = !hca->remote;
	health->died = health->in_service;
	if (health->died || log_tracing())
		log_line("%s (%s) has failed: %s", hca->card.name, hca->card.pci.text,
			 health->cause);
	mark_dead(hca);
}

void health_fail(struct hca *hca, const char *format, ...)
{
	hold_cancellation();
	char cause[128];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	pthread_mutex_lock(&hca->health->lock);
	declare_dead(hca, cause);
	pthread_mutex_unlock(&hca->health->lock);
}

void health_retire(struct hca *hca)
{
	struct health *health = hca->health;

	pthread_mutex_lock(&health->lock);
	if (!hca_dead(hca)) {
		snprintf(health->cause, sizeof(health->cause), "it is being closed");
		mark_dead(hca);
	}
	pthread_mutex_unlock(&health->lock);
}

void health_set_in_service(struct hca *hca, bool in_service)
{
	pthread_mutex_lock(&hca->health->lock);
	hca->health->in_service = in_service;
	pthread_mutex_unlock(&hca->health->lock);
}

/*
 * Linux only logs a counter that has stopped, since busy firmware may not count. So the card is
 * given as long as it would have for a command.
 */
static bool counter_is_frozen(struct hca *hca)
{
	struct health *health = hca->health;
	uint64_t now = clock_now();
	uint32_t counter;

	if (now < health->next_sample)
		return false;
	health->next_sample = now + HEALTH_PERIOD;
	counter = init_seg_get(hca, health_counter);
	health->frozen = counter == health->counter ? health->frozen + 1 : 0;
	health->counter = counter;
	if (health->frozen >= max_u64(FROZEN_SAMPLES, hca->timeout / HEALTH_PERIOD))
		return true;
	if (health->frozen == FROZEN_SAMPLES)
		log_line("%s (%s): firmware's health counter has stalled", hca->card.name,
			 hca->card.pci.text);
	return false;
}

static bool interface_is_down(struct hca *hca)
{
	unsigned int state = init_seg_get(hca, nic_interface);

	return state == PRM_NIC_IFC_DISABLED || state == PRM_NIC_IFC_SW_RESET;
}

/* A syndrome alone, such as heat, is a warning: firmware that still counts is still there. */
static const char *find_symptom(struct hca *hca)
{
	if (hca->remote)
		return hca->remote->ops->symptom(hca->remote);
	if (card_is_gone(hca))
		return "it no longer answers on the PCI bus";
	if (reset_is_requested(hca))
		return "firmware has crashed";
	if (hca->health->in_service && interface_is_down(hca))
		return "firmware has shut its interface";
	return counter_is_frozen(hca) ? "firmware's health counter has stopped" : NULL;
}

void health_check(struct hca *hca)
{
	const char *symptom;

	pthread_mutex_lock(&hca->health->lock);
	symptom = hca_dead(hca) ? NULL : find_symptom(hca);
	if (symptom)
		declare_dead(hca, symptom);
	pthread_mutex_unlock(&hca->health->lock);
}

static uint64_t decode_timeout(uint32_t word)
{
	static const uint64_t units[] = { NS_PER_MS, NS_PER_S, 60 * NS_PER_S, 3600 * NS_PER_S };

	return (word & TIMEOUT_COUNT_MASK) *
	       units[(word >> TIMEOUT_UNIT_SHIFT) % ARRAY_SIZE(units)];
}

/*
 * Newer firmware says how long it may take, as mlx5_tout_query_iseg() reads; but the user knows
 * best. Returns the time for booting.
 */
static uint64_t choose_timeouts(struct hca *hca)
{
	const uint32_t boot = init_seg_get(hca, cmd_q_init_to);

	if (!boot || boot == UINT32_MAX || env_text("BAREVERBS_CMD_TIMEOUT_MS"))
		return BOOT_TIMEOUTS * hca->timeout;
	hca->timeout = decode_timeout(init_seg_get(hca, cmd_exec_to)) ?: hca->timeout;
	return max_u64(decode_timeout(boot), BOOT_TIMEOUTS * hca->timeout);
}

int health_await_firmware(struct hca *hca)
{
	const uint64_t patience = choose_timeouts(hca), deadline = clock_now() + patience;

	for (;;) {
		bool late = clock_now() >= deadline;

		if (!init_seg_get(hca, initializing))
			return 0;
		if (card_is_gone(hca) || reset_is_requested(hca)) {
			health_check(hca);
			if (hca_dead(hca))
				return health_refuse(hca);
		}
		if (late)
			break;
		usleep(BOOT_POLL_US);
	}
	health_fail(hca, "firmware has not booted after %" PRIu64 " ms", patience / NS_PER_MS);
	health_refuse(hca);
	return -ETIMEDOUT;
}

int health_create(struct hca *hca)
{
	struct health *health = heap_alloc(sizeof(*health));

	if (!health)
		return refuse(ENOMEM, "out of memory");
	health->alarm = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (health->alarm < 0) {
		int error = errno;

		heap_free(health);
		return refuse(error, "cannot make an eventfd: %s", strerror(error));
	}
	pthread_mutex_init(&health->lock, NULL);
	hca->health = health;
	return 0;
}

/* Firmware that did not stop in order still believes that it has pages and queues. */
int health_destroy(struct hca *hca)
{
	struct health *health = hca->health;
	int error = health->needs_reset ? bus_reset(hca->bus) : 0;

	fd_close(health->alarm);
	pthread_mutex_destroy(&health->lock);
	heap_free(health);
	hca->health = NULL;
	return error;
}

void health_abandon(struct hca *hca)
{
	fd_close(hca->health->alarm);
}
