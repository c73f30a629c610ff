/* SPDX-License-Identifier: MIT */
/*
 * Bring-up is a list of steps, and teardown is the same list backwards.
 *
 * A step that fails on the way down ends the conversation with firmware: the card is cut off from
 * memory and counts as dead, the remaining steps only free things, and it is reset at the end.
 */
#include "hca/hca.h"

#include <stdio.h>

#include "hca/cancel.h"
#include "hca/caps.h"
#include "hca/events.h"
#include "hca/function.h"
#include "hca/health.h"
#include "hca/pages.h"
#include "hca/remote.h"
#include "hca/slots.h"
#include "hca/vectors.h"
#include "hca/worker.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/log.h"

#define DEFAULT_TIMEOUT_MS 60000
#define LONGEST_TIMEOUT_MS (24 * 3600 * 1000)

/* An action with no name, or on a card that has stopped, is not reported unless it fails. */
struct action {
	int (*run)(struct hca *hca);
	const char *name;
};

struct step {
	struct action up, down;
};

typedef void step_observer(const char *step, int error);

static step_observer *_Atomic observer;

static int attach(struct hca *hca)
{
	return bus_open_lent(&hca->card, hca->remote ? &hca->remote->loan : NULL, &hca->bus);
}

static int detach(struct hca *hca)
{
	bus_close(hca->bus);
	return 0;
}

static int alloc_eq_uar(struct hca *hca)
{
	return hca_uar_alloc(hca, &hca->eq_uar);
}

static int free_eq_uar(struct hca *hca)
{
	return hca_uar_free(hca, &hca->eq_uar);
}

static int enter_service(struct hca *hca)
{
	health_set_in_service(hca, true);
	return hca_dead(hca) ? health_refuse(hca) : 0;
}

static int stop_fast(struct hca *hca)
{
	int error;

	worker_pause(hca);
	error = function_stop_fast(hca);
	if (error)
		health_fail(hca, "%s", log_reason());
	worker_resume(hca);
	return error;
}

/*
 * Each comment names where the step, and its place in the order, come from: a function of Linux's
 * mlx5_core. The order is that of mlx5_function_enable(), mlx5_function_open() and mlx5_load().
 */
static const struct step steps[] = {
	/* mlx5_pci_init() */
	{ { attach, "attach to the PCI function" }, { detach, "detach from the PCI function" } },
	/* mlx5_start_health_poll(). We start earlier, to watch the waits below. */
	{ { health_create, NULL }, { health_destroy, NULL } },
	/* mlx5_irq_table_create(). VFIO wants all vectors enabled at once, so we do it early. */
	{ { vectors_create, NULL }, { vectors_destroy, NULL } },
	/* wait_fw_init(), once before the command queue is given and once after */
	{ { health_await_firmware, "wait for firmware" }, { 0 } },
	/* mlx5_cmd_enable() */
	{ { slots_create, "set up the command queue" }, { slots_destroy, NULL } },
	{ { health_await_firmware, NULL }, { 0 } },
	/* mlx5_core_enable_hca(), which is the first command */
	{ { function_enable, "enable the function" },
	  { function_disable, "disable the function" } },
	/* mlx5_core_set_issi() */
	{ { function_set_issi, "agree on the command set" }, { 0 } },
	/* mlx5_reclaim_startup_pages(), between TEARDOWN_HCA and DISABLE_HCA */
	{ { pages_create, NULL }, { pages_destroy, "take back firmware's pages" } },
	/* mlx5_satisfy_startup_pages(), with boot set */
	{ { pages_give_for_boot, "give firmware its boot pages" }, { 0 } },
	/* set_hca_ctrl() */
	{ { function_set_byte_order, "set the host's byte order" }, { 0 } },
	/* set_hca_cap(). The capabilities decide how many pages firmware wants next. */
	{ { caps_negotiate, "negotiate capabilities" }, { 0 } },
	/* mlx5_satisfy_startup_pages(), with boot clear */
	{ { pages_give_for_init, "give firmware its working pages" }, { 0 } },
	/* mlx5_cmd_init_hca() and mlx5_cmd_teardown_hca() */
	{ { function_init, "initialize the adapter" },
	  { function_teardown, "tear the adapter down" } },
	/* mlx5_set_driver_version() */
	{ { function_announce_driver, "announce the driver" }, { 0 } },
	/* mlx5_query_hca_caps(). Firmware may have granted other than what was asked. */
	{ { caps_read, "read back capabilities" }, { 0 } },
	/* mlx5_get_uars_page(), in mlx5_load(). Event queues have their doorbells there. */
	{ { alloc_eq_uar, NULL }, { free_eq_uar, NULL } },
	/* create_async_eqs() makes the queue for commands first, then calls mlx5_cmd_use_events().
	 */
	{ { slots_use_events, "move commands to interrupts" },
	  { slots_use_polling, "move commands to polling" } },
	/* mlx5_pagealloc_start(). It must be ready when the first demand for pages comes. */
	{ { worker_start, NULL }, { worker_stop, NULL } },
	/* the rest of create_async_eqs() */
	{ { events_start, "start serving events" }, { events_stop, "stop serving events" } },
	/* mlx5_nic_vport_enable_roce(), and mlx5_ib_enable_lb() in mlx5_ib */
	{ { function_enable_port, "set up the port" }, { 0 } },
	/* mlx5_try_fast_unload() and mlx5_cmd_fast_teardown_hca() */
	{ { enter_service, NULL }, { stop_fast, "stop the adapter fast, if it can" } },
};

static int leave_owner(struct hca *hca)
{
	hca->remote->ops->close(hca->remote);
	return 0;
}

/* For a card that another process has brought up. */
static const struct step remote_steps[] = {
	{ { 0 }, { leave_owner, NULL } },
	{ { attach, "attach to the shared card" }, { detach, "detach from the shared card" } },
	{ { health_create, NULL }, { health_destroy, NULL } },
	{ { vectors_create, NULL }, { vectors_destroy, NULL } },
	{ { alloc_eq_uar, NULL }, { free_eq_uar, NULL } },
	{ { events_start, "start serving events" }, { events_stop, "stop serving events" } },
	{ { enter_service, NULL }, { 0 } },
};

static size_t step_count(const struct hca *hca)
{
	return hca->remote ? ARRAY_SIZE(remote_steps) : ARRAY_SIZE(steps);
}

static const struct step *step_at(const struct hca *hca, size_t index)
{
	return hca->remote ? &remote_steps[index] : &steps[index];
}

void hca_observe_steps(step_observer *new_observer)
{
	atomic_store(&observer, new_observer);
}

static int perform(struct hca *hca, const struct action *action)
{
	const bool notable = action->name && !(hca->health && hca_dead(hca));
	int error = action->run ? action->run(hca) : 0;
	step_observer *tell = atomic_load(&observer);

	if (tell && (notable || error))
		tell(action->name ? action->name : "manage the driver's own resources", error);
	return error;
}

/* Undoes the first @count steps, and frees @hca. */
static void descend(struct hca *hca, size_t count)
{
	if (hca->health)
		health_set_in_service(hca, false);
	while (count--) {
		/* Firmware's state is unknown while it owes an answer. */
		if (hca->commands && slots_in_quarantine(hca))
			health_fail(hca, "a command was never answered");
		if (perform(hca, &step_at(hca, count)->down) && hca->health)
			health_fail(hca, "%s", log_reason());
	}
	heap_free(hca);
}

static int ascend(struct hca *hca)
{
	char reason[384];

	for (size_t i = 0; i < step_count(hca); i++) {
		int error = perform(hca, &step_at(hca, i)->up);

		if (error) {
			snprintf(reason, sizeof(reason), "%s", log_reason());
			descend(hca, i);
			return refuse(-error, "%s", reason);
		}
	}
	return 0;
}

int hca_read_timeout(uint64_t *ms)
{
	*ms = DEFAULT_TIMEOUT_MS;
	return env_number("BAREVERBS_CMD_TIMEOUT_MS", 1, LONGEST_TIMEOUT_MS, ms);
}

int hca_open(const struct bus_card *card, unsigned int flags, struct hca_listener *listener,
	     struct hca **result)
{
	hold_cancellation();
	uint64_t timeout_ms;
	int error = hca_read_timeout(&timeout_ms);
	struct hca *hca;

	if (error)
		return error;
	hca = heap_alloc(sizeof(*hca));
	if (!hca)
		return refuse(ENOMEM, "out of memory");
	hca->card = *card;
	hca->flags = flags;
	hca->timeout = timeout_ms * NS_PER_MS;
	hca->listener = listener;
	error = ascend(hca);
	if (!error)
		*result = hca;
	return error;
}

void hca_read_facts(const struct hca *hca, struct hca_facts *facts)
{
	facts->caps = hca->caps;
	facts->max_caps = hca->max_caps;
	facts->timeout = hca->timeout;
	facts->fw_major = hca->fw_major;
	facts->fw_minor = hca->fw_minor;
	facts->fw_subminor = hca->fw_subminor;
}

int hca_open_remote(const struct bus_card *card, struct hca_remote *remote,
		    struct hca_listener *listener, struct hca **result)
{
	hold_cancellation();
	struct hca *hca = heap_alloc(sizeof(*hca));
	int error;

	if (!hca) {
		remote->ops->close(remote);
		return refuse(ENOMEM, "out of memory");
	}
	remote->hca = hca;
	hca->remote = remote;
	hca->card = *card;
	hca->listener = listener;
	hca->caps = remote->facts.caps;
	hca->max_caps = remote->facts.max_caps;
	hca->timeout = remote->facts.timeout;
	hca->fw_major = remote->facts.fw_major;
	hca->fw_minor = remote->facts.fw_minor;
	hca->fw_subminor = remote->facts.fw_subminor;
	error = ascend(hca);
	if (!error)
		*result = hca;
	return error;
}

void hca_stop(struct hca *hca)
{
	hold_cancellation();

	if (hca_dead(hca))
		return;
	health_set_in_service(hca, false);
	if (!hca->remote && slots_monopolize(hca, clock_now() + hca->timeout) &&
	    !slots_in_quarantine(hca))
		stop_fast(hca);
	health_fail(hca, "it was stopped with objects left on it");
}

void hca_close(struct hca *hca)
{
	hold_cancellation();

	if (bus_inherited(hca->bus))
		hca_abandon(hca);
	else
		descend(hca, step_count(hca));
}

/* Other threads may have been halfway through any structure, so no memory is freed. */
void hca_abandon(struct hca *hca)
{
	if (hca->abandoned)
		return;
	hca->abandoned = true;
	events_abandon(hca);
	vectors_abandon(hca);
	health_abandon(hca);
	bus_abandon(hca->bus);
	if (hca->remote)
		hca->remote->ops->abandon(hca->remote);
}
