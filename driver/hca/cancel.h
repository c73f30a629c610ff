/* SPDX-License-Identifier: MIT */
/* Programs cancel threads that are in the driver. None may end with a lock or a slot held. */
#ifndef HCA_CANCEL_H
#define HCA_CANCEL_H

#include <pthread.h>

static inline int cancellation_disable(void)
{
	int previous;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &previous);
	return previous;
}

static inline void cancellation_restore(const int *previous)
{
	pthread_setcancelstate(*previous, NULL);
}

/* A declaration. Until its block ends, a request to cancel this thread stays pending. */
#define hold_cancellation()                                                             \
	const int cancellation __attribute__((cleanup(cancellation_restore), unused)) = \
		cancellation_disable()

#endif
