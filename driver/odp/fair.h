/* SPDX-License-Identifier: MIT */
/* A mutex that a thread cannot keep to itself by taking it again and again. */
#ifndef ODP_FAIR_H
#define ODP_FAIR_H

#include <pthread.h>

struct fair_mutex {
	pthread_mutex_t turnstile; /* held by the thread that is next */
	pthread_mutex_t mutex;
};

#define FAIR_MUTEX_INITIALIZER                                       \
	{                                                            \
		PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER \
	}

static inline void fair_init(struct fair_mutex *fair)
{
	pthread_mutex_init(&fair->turnstile, NULL);
	pthread_mutex_init(&fair->mutex, NULL);
}

static inline void fair_lock(struct fair_mutex *fair)
{
	pthread_mutex_lock(&fair->turnstile);
	pthread_mutex_lock(&fair->mutex);
	pthread_mutex_unlock(&fair->turnstile);
}

static inline void fair_unlock(struct fair_mutex *fair)
{
	pthread_mutex_unlock(&fair->mutex);
}

#endif
