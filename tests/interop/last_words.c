/* SPDX-License-Identifier: MIT */
/* A library whose destructor calls back into the program. */
#include "util/base.h"

exported void last_words_register(void (*function)(void));

static void (*registered)(void);

void last_words_register(void (*function)(void))
{
	registered = function;
}

__attribute__((destructor)) static void speak(void)
{
	if (registered)
		registered();
}
