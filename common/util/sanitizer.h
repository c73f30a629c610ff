/* SPDX-License-Identifier: MIT */
/* Which sanitizer this code is itself built with. gcc and clang each say so in their own way. */
#ifndef UTIL_SANITIZER_H
#define UTIL_SANITIZER_H

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define SANITIZING_ADDRESSES 1
#else
#define SANITIZING_ADDRESSES 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#define SANITIZING_THREADS 1
#else
#define SANITIZING_THREADS 0
#endif

#endif
