/* SPDX-License-Identifier: MIT */
/* Giving the system's librdmacm our connection manager in place of the kernel's. */
#ifndef ABI_RDMACM_H
#define ABI_RDMACM_H

/* Does so if @caller is an address in librdmacm, unless it is to keep the kernel's. */
int rdmacm_adopt(const void *caller);

#endif
