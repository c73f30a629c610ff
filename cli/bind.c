/* SPDX-License-Identifier: MIT */
/* `bareverbs bind` and `unbind`: moving a card between drivers, by steps that can be undone. */
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bus/diagnose.h"
#include "bus/sysfs.h"
#include "cli/cli.h"
#include "util/log.h"

#define KERNEL_DRIVER "mlx5_core"
#define MAX_STEPS 3

struct sysfs_write {
	char path[SYSFS_PATH_MAX];
	const char *text;
};

struct move {
	struct sysfs_function card;
	bool dry_run, force;
	char old_override[64];
	size_t count;
	struct step {
		struct sysfs_write forward, back;
	} steps[MAX_STEPS];
};

static int perform(const struct move *move, const struct sysfs_write *step)
{
	int fd, err = 0;

	printf("echo %s%s> %s\n", step->text, *step->text ? " " : "", step->path);
	fflush(stdout);
	if (move->dry_run)
		return 0;
	fd = open(step->path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "%s\n", step->text) < 0)
		err = errno;
	if (fd >= 0)
		close(fd);
	return -err;
}

static void plan_override(struct move *move, const char *driver)
{
	struct sysfs_write forward = { .text = driver }, back;

	snprintf(forward.path, sizeof(forward.path), SYSFS_DEVICES "/%s/driver_override",
		 move->card.pci.text);
	sysfs_read(move->old_override, sizeof(move->old_override), "%s", forward.path);
	back = forward;
	back.text = strcmp(move->old_override, "(null)") != 0 ? move->old_override : "";
	move->steps[move->count++] = (struct step){ forward, back };
}

static void plan_binding(struct move *move, const char *driver, const char *action,
			 const char *reverse)
{
	struct sysfs_write forward = { .text = move->card.pci.text }, back = forward;

	snprintf(forward.path, sizeof(forward.path), SYSFS_PCI "/drivers/%s/%s", driver, action);
	snprintf(back.path, sizeof(back.path), SYSFS_PCI "/drivers/%s/%s", driver, reverse);
	move->steps[move->count++] = (struct step){ forward, back };
}

static int undo(const struct move *move, size_t failed, int cause)
{
	bool restored = true;

	if (failed)
		puts("# undoing");
	for (size_t i = failed; i--;)
		restored &= !perform(move, &move->steps[i].back);
	return refuse(-cause, "cannot write to %s: %s; %s %s", move->steps[failed].forward.path,
		      strerror(-cause), move->card.pci.text,
		      restored ? "is as it was" : "could not be put back; see `bareverbs list`");
}

/* @driver is "" for none. The override changes while no driver is bound, in both directions. */
static int move_to(struct move *move, const char *driver, const char *override)
{
	sigset_t all, before;
	int err = 0;

	if (move->card.driver[0])
		plan_binding(move, move->card.driver, "unbind", "bind");
	plan_override(move, override);
	if (*driver)
		plan_binding(move, driver, "bind", "unbind");

	/* The card may carry the very connection that this command came by. */
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	for (size_t i = 0; !err && i < move->count; i++) {
		err = perform(move, &move->steps[i].forward);
		if (err)
			err = undo(move, i, err);
	}
	sigprocmask(SIG_SETMASK, &before, NULL);

	if (!err && !move->dry_run)
		printf("%s is now bound to %s\n", move->card.pci.text,
		       *driver ? driver : "no driver");
	return err;
}

/* Whether the module is there afterwards, which its name in the folder @listing shows. */
static bool load_module(const struct move *move, const char *listing, const char *module)
{
	char *const command[] = { "modprobe", (char *)module, NULL };
	pid_t pid;

	if (sysfs_exists("%s/%s", listing, module))
		return true;
	printf("modprobe %s\n", module);
	fflush(stdout);
	if (move->dry_run)
		return true;
	if (!posix_spawnp(&pid, "modprobe", NULL, NULL, command, environ) ||
	    !posix_spawn(&pid, "/sbin/modprobe", NULL, NULL, command, environ))
		waitpid(pid, NULL, 0);
	return sysfs_exists("%s/%s", listing, module);
}

static int check_interface(const char *name, void *context)
{
	const struct pci_address *pci = context;
	char flags[32];

	sysfs_read(flags, sizeof(flags), SYSFS_DEVICES "/%s/net/%s/flags", pci->text, name);
	if (!(strtoul(flags, NULL, 0) & IFF_UP))
		return 0;
	return refuse(EBUSY,
		      "%s carries %s, which is up; run `sudo ip link set %s down`, or add --force",
		      pci->text, name, name);
}

static int check_idle(struct sysfs_function *card)
{
	char count[16];

	sysfs_read(count, sizeof(count), SYSFS_DEVICES "/%s/sriov_numvfs", card->pci.text);
	if (strtoul(count, NULL, 10))
		return refuse(EBUSY,
			      "%s has %s virtual functions, which would vanish; bind one of them "
			      "instead, or add --force",
			      card->pci.text, count);
	return sysfs_each(check_interface, &card->pci, SYSFS_DEVICES "/%s/net", card->pci.text);
}

static int check_privilege(const struct move *move)
{
	if (move->dry_run || !geteuid())
		return 0;
	return refuse(EPERM, "only root can change the driver of %s; use sudo, or add --dry-run",
		      move->card.pci.text);
}

static int bind_card(struct move *move)
{
	int err;

	if (sysfs_bound_to(&move->card, SYSFS_VFIO_DRIVER)) {
		printf("%s is already bound to %s\n", move->card.pci.text, move->card.driver);
		return 0;
	}
	if (move->card.group < 0)
		return diagnose_card(&move->card.pci);
	err = (move->force ? 0 : check_idle(&move->card)) ?: check_privilege(move);
	if (err)
		return err;

	/* Not every modprobe knows that the first is of no use without the second. */
	if (!load_module(move, SYSFS_PCI "/drivers", SYSFS_VFIO_DRIVER) ||
	    !load_module(move, "/sys/module", SYSFS_IOMMU_MODULE))
		return refuse(ENODEV, "cannot load the modules of VFIO; %s is as it was",
			      move->card.pci.text);
	return move_to(move, SYSFS_VFIO_DRIVER, SYSFS_VFIO_DRIVER);
}

static int unbind_card(struct move *move)
{
	struct sysfs_function *card = &move->card;
	int holder = move->force ? 0 : diagnose_holder(card->group), err;
	bool loaded;

	if (card->driver[0] && !sysfs_bound_to(card, SYSFS_VFIO_DRIVER)) {
		printf("%s is already bound to %s\n", card->pci.text, card->driver);
		return 0;
	}
	if (holder)
		return refuse(EBUSY,
			      "process %d holds %s; end it, or add --force to ask for the card and "
			      "wait",
			      holder, card->pci.text);
	err = check_privilege(move);
	if (err)
		return err;

	/* A driver that loads takes an unbound card by itself. */
	loaded = load_module(move, SYSFS_PCI "/drivers", KERNEL_DRIVER);
	return sysfs_function(&card->pci, card) ?: move_to(move, loaded ? KERNEL_DRIVER : "", "");
}

static int start(const struct cli_args *args, int (*action)(struct move *move))
{
	struct move move = { .dry_run = args->value[OPTION_DRY_RUN],
			     .force = args->value[OPTION_FORCE] };
	struct pci_address pci;
	int err;

	if (card_resolve(args->operands[0], &pci))
		return cli_misuse();
	if (sysfs_function(&pci, &move.card) || !sysfs_product(&move.card))
		err = diagnose_card(&pci);
	else
		err = action(&move);
	return err ? cli_fail() : EXIT_SUCCESS;
}

int bind_main(const struct cli_args *args)
{
	return start(args, bind_card);
}

int unbind_main(const struct cli_args *args)
{
	return start(args, unbind_card);
}
