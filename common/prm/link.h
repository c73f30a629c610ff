/* SPDX-License-Identifier: MIT */
/* The link modes of the PTYS register, grouped by rate. Each mode is a bit. */
#ifndef PRM_LINK_H
#define PRM_LINK_H

/* ptys_reg.eth_proto_oper */
#define PTYS_1G (1U << 0 | 1U << 1 | 1U << 24 | 1U << 25)
#define PTYS_10G (1U << 2 | 1U << 3 | 1U << 4 | 1U << 12 | 1U << 13 | 1U << 14 | 1U << 26)
#define PTYS_25G (1U << 27 | 1U << 28 | 1U << 29)
#define PTYS_40G (1U << 6 | 1U << 7 | 1U << 15 | 1U << 16)
#define PTYS_50G (1U << 18 | 1U << 30 | 1U << 31)
#define PTYS_56G (1U << 8)
#define PTYS_100G (1U << 20 | 1U << 21 | 1U << 22 | 1U << 23)

/* ptys_reg.ext_eth_proto_oper */
#define PTYS_EXT_1G (1U << 0 | 1U << 1)
#define PTYS_EXT_5G (1U << 3)
#define PTYS_EXT_10G (1U << 4)
#define PTYS_EXT_25G (1U << 6)
#define PTYS_EXT_40G (1U << 5)
#define PTYS_EXT_50G (1U << 7 | 1U << 8)
#define PTYS_EXT_100G (1U << 9 | 1U << 10 | 1U << 11)
#define PTYS_EXT_200G (1U << 12 | 1U << 13)
#define PTYS_EXT_400G (1U << 15 | 1U << 16)

#endif
