/* SPDX-License-Identifier: MIT */
/*
 * The signals behind guarded access. Our handler must come first, and the kernel kills a thread
 * that faults with the signal blocked. So what the program asks for about SIGSEGV and SIGBUS is
 * noted instead of done, reported back to it as if done, and applied to its own faults.
 *
 * All goes straight to the kernel, past libc and past a sanitizer's wrappers.
 */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "util/guard.h"
#include "util/intercept.h"
#include "util/log.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
#define FAULTS (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS))

/* The kernel's struct sigaction. */
struct action {
	union {
		void (*plain)(int number);
		void (*informed)(int number, siginfo_t *info, void *context);
	};
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

#ifdef __x86_64__
/* A handler returns through this. Debuggers and unwinders know it by its name and its bytes. */
void return_from_signal(void) __asm__("__restore_rt");
__asm__(".pushsection .text; nop\n"
	".globl __restore_rt; .hidden __restore_rt; .type __restore_rt, @function\n"
	"__restore_rt: movq $15, %rax; syscall\n"
	".popsection");
#define RESTORER_FLAG 0x04000000
#else
#define return_from_signal NULL
#define RESTORER_FLAG 0
#endif

static struct action programs_segv, programs_bus;
static long process; /* the child of a vfork() shares the two above, but not our handler */

_Thread_local bool guard_thread_is_ready;
static _Thread_local uint64_t believed_blocked;

static struct action *programs_action(int number)
{
	return number == SIGSEGV ? &programs_segv : &programs_bus;
}

static long set_action(int number, const struct action *action, struct action *old)
{
	return direct_call(SYS_rt_sigaction, number, action, old, sizeof(action->mask));
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	static const struct action by_default = { .plain = SIG_DFL };
	const struct action action = *programs_action(number);
	const bool sent = info->si_code <= 0, blocked = believed_blocked & SIGNAL_BIT(number);

	if (!sent && guard_recover(context))
		return;
	if (sent && blocked) {
		/* It is blocked in earnest and sent again, so that it waits as it would have. */
		sigaddset(&((ucontext_t *)context)->uc_sigmask, number);
		guard_thread_is_ready = false;
		kill((pid_t)direct_call(SYS_getpid, 0), number);
	} else if (sent && action.plain == SIG_IGN) {
		return;
	} else if (blocked || action.plain == SIG_DFL || action.plain == SIG_IGN) {
		/* A real fault happens again on return, and the core file then shows its place. */
		set_action(number, &by_default, NULL);
		if (sent)
			raise(number);
	} else {
		if (action.flags & SA_RESETHAND)
			programs_action(number)->plain = SIG_DFL;
		if (action.flags & SA_SIGINFO)
			action.informed(number, info, context);
		else
			action.plain(number);
	}
}

/* The program's handler will be called from ours, which therefore blocks what that one would. */
static long stand_before(int number, const struct action *programs)
{
	const struct action ours = {
		.informed = on_fault,
		.flags = SA_SIGINFO | SA_ONSTACK | RESTORER_FLAG |
			 (programs->flags & (SA_NODEFER | SA_RESTART)),
		.restorer = return_from_signal,
		.mask = programs->mask,
	};

	if (programs->informed != on_fault)
		*programs_action(number) = *programs;
	return set_action(number, &ours, NULL);
}

static long take_signal(int number)
{
	struct action now = { 0 };

	return set_action(number, NULL, &now) ?: stand_before(number, &now);
}

static void note_process(void)
{
	process = direct_call(SYS_getpid, 0);
}

static int install_error;

static void take_signals(void)
{
	note_process();
	pthread_atfork(NULL, NULL, note_process);
	install_error = (int)-(take_signal(SIGSEGV) ?: take_signal(SIGBUS));
}

int guard_install(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, take_signals);
	if (install_error)
		return refuse(install_error, "cannot handle memory faults: %s",
			      strerror(install_error));
	return 0;
}

static long on_sigaction(const struct system_call *call)
{
	const int number = (int)call->argument[0];
	const struct action *wanted = (const void *)call->argument[1];
	struct action *old = (void *)call->argument[2], before;

	if ((number != SIGSEGV && number != SIGBUS) || call->argument[3] != sizeof(before.mask) ||
	    process != direct_call(SYS_getpid, 0))
		return intercept_run(call);
	before = *programs_action(number);
	if (wanted)
		stand_before(number, wanted);
	if (old)
		*old = before;
	return 0;
}

/* The kernel is left to block them, until the thread next needs them. */
static long on_sigprocmask(const struct system_call *call)
{
	const int how = (int)call->argument[0];
	const uint64_t *set = (const void *)call->argument[1];
	uint64_t *old = (void *)call->argument[2], believed = believed_blocked;
	const long result = intercept_run(call);

	if (result)
		return result;
	if (set && how != SIG_UNBLOCK && (set == old || *set & FAULTS))
		guard_thread_is_ready = false;
	if (set && how != SIG_BLOCK)
		believed_blocked = how == SIG_UNBLOCK ? believed & ~*set : 0;
	if (old)
		*old |= believed;
	return 0;
}

void guard_hold_signals(void)
{
	take_signal(SIGSEGV);
	take_signal(SIGBUS);
	intercept_add(SYS_rt_sigaction, on_sigaction);
	intercept_add(SYS_rt_sigprocmask, on_sigprocmask);
}

void guard_make_thread_ready(void)
{
	const uint64_t faults = FAULTS;
	uint64_t blocked = 0, waiting = 0;

	direct_call(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof(blocked));
	guard_thread_is_ready = true;
	if (!(blocked & FAULTS))
		return;

	/* One that somebody has sent stays blocked, until the program takes it. */
	direct_call(SYS_rt_sigpending, &waiting, sizeof(waiting));
	believed_blocked |= blocked & FAULTS;
	waiting = faults & ~waiting;
	direct_call(SYS_rt_sigprocmask, SIG_UNBLOCK, &waiting, NULL, sizeof(waiting));
}
