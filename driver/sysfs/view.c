/* SPDX-License-Identifier: MIT */
/*
 * Whose folder a process sees, and who keeps it up to date.
 *
 * A process writes its own folder when it looks there. While it has a card open, a thread does the
 * same for its descendants. A card that is closed is opened for a moment, once, to describe it.
 */
#include "sysfs/view.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hca/cancel.h"
#include "sysfs/door.h"
#include "util/clock.h"
#include "util/env.h"
#include "util/heap.h"
#include "util/thread.h"
#include "verbs/glance.h"

#define KIND "sysfs"
#define ANCESTOR_LIMIT 64

/* The tables take a command for each entry, and readers go through them file by file. */
#define TABLES_LIFETIME NS_PER_S

/* Some programs keep a counter's file open, and read it again. perftest does. */
#define COUNTERS_PERIOD (10 * NS_PER_MS)

/* Beside the parts, in a call at the door. */
#define WANT_DESCRIPTION (ALL_PARTS + 1)

/* What this process knows of one of its devices. */
struct shown {
	struct list link;
	struct device *device;
	unsigned int contexts;
	bool tried; /* to describe it while it was closed */
	bool described; /* in this process's folder */
	uint64_t tables_expire;
};

/* Guards the thread's coming and going. Taken before the next. */
static pthread_mutex_t thread_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int open_contexts;
static pthread_t thread;

/* Guards the rest, and the writing of files. Held across commands, bring-up and teardown. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all_shown = LIST_INITIALIZER(all_shown);
static struct folder own; /* "" until it is made */
static struct door *door; /* NULL while there is no thread, or it is to stop */
static bool counters_watched;

static atomic_bool has_listed;

static pid_t run_pid(void)
{
	return (pid_t)strtol(env_text("BAREVERBS_RUN_PID") ?: "", NULL, 10);
}

static bool make_own(void)
{
	struct process self;

	if (!process_find(0, &self))
		return false;
	own = folder_of(&self, KIND);
	return folder_make(&own);
}

/*
 * The folder of the nearest ancestor that has one, within this `bareverbs run`. If none has, that
 * of the run's first process, so that all the commands of a script see one card.
 */
static bool find_inherited(struct folder *folder)
{
	struct process process;

	if (has_listed || !process_find(0, &process))
		return false;
	for (int i = 0; i < ANCESTOR_LIMIT && process.pid != run_pid(); i++) {
		if (!process.parent || !process_find(process.parent, &process))
			break;
		*folder = folder_of(&process, KIND);
		if (process.pid == run_pid() ? folder_make(folder) : folder_exists(folder))
			return true;
	}
	return false;
}

/* NULL if memory is short. A card has a device for each way of opening it, and one of these. */
static struct shown *shown_of(struct device *device)
{
	struct shown *added;

	list_for_each(shown, &all_shown, struct shown, link)
		if (!strcmp(shown->device->ibv.name, device->ibv.name))
			return shown;
	added = heap_alloc(sizeof(*added));
	if (added) {
		added->device = device;
		list_append(&all_shown, &added->link);
	}
	return added;
}

struct job {
	const struct folder *folder;
	const struct device *device;
	unsigned int parts;
};

static void write_job(struct adapter *adapter, void *argument)
{
	const struct job *job = argument;

	attributes_write(job->folder, job->device, adapter, job->parts);
}

static bool write_parts(const struct folder *folder, struct device *device, unsigned int parts)
{
	if (!adapter_glance(device, write_job, &(struct job){ folder, device, parts }))
		return true;
	if (parts & PART_PORT)
		attributes_write_failed(folder, device);
	return false;
}

static void update_own(struct shown *shown, unsigned int parts)
{
	if (!shown->contexts && (shown->described || shown->tried))
		return;
	shown->tried = true;
	if (!shown->described)
		parts = ALL_PARTS;
	else if (clock_now() < shown->tables_expire)
		parts &= ~PART_TABLES;
	if (parts && write_parts(&own, shown->device, parts))
		shown->described = true;
	if (parts & PART_TABLES)
		shown->tables_expire = clock_now() + TABLES_LIFETIME;
}

/* In another's folder, the process's own card stands in for one that its owner has not described.
 */
static void update_inherited(const struct folder *folder, struct shown *shown)
{
	if (shown->tried || attributes_written(folder, shown->device))
		return;
	shown->tried = true;
	write_parts(folder, shown->device, ALL_PARTS);
}

/* For each device, or only for the one whose name @path starts with. */
static void update(const struct folder *folder, const char *path, unsigned int parts)
{
	const bool is_own = !strcmp(folder->path, own.path);

	list_for_each(shown, &all_shown, struct shown, link) {
		if (*path && !path_within(path, shown->device->ibv.name))
			continue;
		attributes_add_device(folder, shown->device);
		if (is_own)
			update_own(shown, parts);
		else
			update_inherited(folder, shown);
	}
	if (is_own && parts == PART_COUNTERS && !counters_watched) {
		counters_watched = true;
		if (door)
			door_ring(door);
	}
}

/* Whether @path, which may be "" for all, starts with the name of one of our devices. */
static never_inline bool learn_devices(const char *path)
{
	struct device **devices = heap_array(BUS_MAX_CARDS, sizeof(struct device *));
	const int count = devices ? device_list(0, devices) : 0;
	bool found = false;

	for (int i = 0; i < count; i++)
		found |=
			shown_of(devices[i]) && (!*path || path_within(path, devices[i]->ibv.name));
	heap_free(devices);
	return found;
}

/* A card that is closed may be about to be another process's, and has nothing new to count. */
static void follow_counters(void)
{
	list_for_each(shown, &all_shown, struct shown, link)
		if (shown->contexts && shown->described)
			update_own(shown, PART_COUNTERS);
}

static void *serve(void *argument)
{
	struct door_call call = { 0 };

	pthread_mutex_lock(&lock);
	while (door) {
		const uint64_t until =
			counters_watched ? clock_now() + COUNTERS_PERIOD : TIME_NEVER;

		pthread_mutex_unlock(&lock);
		door_wait(argument, &call, until);
		pthread_mutex_lock(&lock);
		if (call.wanted & WANT_DESCRIPTION)
			update(&own, "", call.wanted & ALL_PARTS);
		else if (counters_watched)
			follow_counters();
		door_answer(argument, &call);
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void bring_up_to_date(const struct folder *folder, const char *path, bool reads)
{
	const unsigned int parts = reads ? attributes_parts_at(path) : 0;

	if (strcmp(folder->path, own.path) != 0)
		door_call(folder, parts | WANT_DESCRIPTION);
	update(folder, path, parts);
	if (!*path)
		folder_mirror(folder, CLASS_PATH);
}

static bool find_folder(struct folder *folder)
{
	if (find_inherited(folder))
		return true;
	if (!make_own())
		return false;
	*folder = own;
	return true;
}

bool view_follow_class(struct lookup *lookup)
{
	const char *path = path_within(lookup->path, CLASS_PATH);
	struct folder folder;
	bool ours;

	if (!path)
		return false;
	path += strspn(path, "/");
	hold_cancellation();
	pthread_mutex_lock(&lock);
	ours = learn_devices(path) && find_folder(&folder);
	if (ours)
		bring_up_to_date(&folder, path, lookup->reads);
	pthread_mutex_unlock(&lock);
	return ours && lookup_replace(lookup, 0, folder.path);
}

bool view_follow_folder(struct lookup *lookup)
{
	const char *end = strstr(lookup->path, "." KIND "/"),
		   *path = strstr(lookup->path, "/infiniband/");
	struct folder folder;

	if (!end || !path || !lookup->reads)
		return false;
	snprintf(folder.path, sizeof(folder.path), "%.*s",
		 (int)(end - lookup->path + strlen("." KIND)), lookup->path);
	path += strlen("/infiniband/");
	hold_cancellation();
	pthread_mutex_lock(&lock);
	if (*path && folder_exists(&folder) && learn_devices(path))
		bring_up_to_date(&folder, path, true);
	pthread_mutex_unlock(&lock);
	return true;
}

void view_listed(void)
{
	has_listed = true;
}

/* Without the thread, descendants would see a card of their own. That is no reason to fail. */
static void start_thread(void)
{
	door = make_own() ? door_open(&own) : NULL;
	if (door && thread_start(&thread, "bareverbs-sysfs", serve, door)) {
		door_close(&own, door);
		door = NULL;
	}
}

void view_opened(struct device *device)
{
	struct shown *shown;

	has_listed = true;
	pthread_mutex_lock(&thread_lock);
	pthread_mutex_lock(&lock);
	shown = shown_of(device);
	if (shown && !shown->contexts++)
		shown->tables_expire = 0;
	if (!open_contexts++)
		start_thread();
	pthread_mutex_unlock(&lock);
	pthread_mutex_unlock(&thread_lock);
}

void view_closing(struct device *device)
{
	struct door *closing = NULL;
	struct folder folder;
	struct shown *shown;

	pthread_mutex_lock(&thread_lock);
	pthread_mutex_lock(&lock);
	shown = shown_of(device);
	if (shown && shown->contexts == 1 && shown->described)
		update_own(shown, PART_PORT | PART_COUNTERS);
	if (shown && shown->contexts)
		shown->contexts--;
	if (!--open_contexts) {
		closing = door;
		door = NULL;
	}
	folder = own;
	pthread_mutex_unlock(&lock);
	if (closing) {
		door_ring(closing);
		pthread_join(thread, NULL);
		door_close(&folder, closing);
		rmdir(folder.path); /* if nobody has looked */
	}
	pthread_mutex_unlock(&thread_lock);
}

/* Another thread may have been changing the list, so it is left behind. */
static void start_afresh_in_child(void)
{
	pthread_mutex_init(&thread_lock, NULL);
	pthread_mutex_init(&lock, NULL);
	list_init(&all_shown);
	own.path[0] = '\0';
	door = NULL;
	open_contexts = 0;
	counters_watched = false;
	has_listed = false;
}

__attribute__((constructor)) static void survive_fork(void)
{
	pthread_atfork(NULL, NULL, start_afresh_in_child);
}

/* A descendant may have made the folder of the run's first process. */
__attribute__((destructor)) static void remove_own(void)
{
	struct process self;

	if ((has_listed || own.path[0] || run_pid() == getpid()) && process_find(0, &self)) {
		const struct folder folder = folder_of(&self, KIND);

		folder_remove(&folder);
	}
}
