/* SPDX-License-Identifier: MIT */
/* What a program needs to turn the card's timestamps into the time of day: mlx5dv_ts_to_ns(). */
#include "util/clock.h"
#include "verbs/devx.h"

/* As Linux's mlx5_timecounter_init() has them. */
#define TICK_BITS 41
#define FRACTION_BITS 23

static uint64_t ticks_per_ms(const struct hca *hca)
{
	return max_u64(hca_cap(hca, device_frequency_khz), 1);
}

static uint32_t multiplier(const struct hca *hca)
{
	return ((NS_PER_MS << FRACTION_BITS) + ticks_per_ms(hca) / 2) / ticks_per_ms(hca);
}

uint64_t wall_clock_lifetime(const struct hca *hca)
{
	const uint64_t ticks =
		min_u64(UINT64_C(1) << (TICK_BITS - 1), UINT64_MAX / max_u64(multiplier(hca), 1));

	return ticks / 2 / ticks_per_ms(hca) * NS_PER_MS;
}

int wall_clock_read(struct hca *hca, struct mlx5dv_clock_info *info)
{
	struct timespec now;

	if (!hca_cap(hca, device_frequency_khz))
		return refuse(EOPNOTSUPP, "the card does not say how fast its clock runs");
	*info = (struct mlx5dv_clock_info){ .last_cycles = hca_read_clock(hca),
					    .mult = multiplier(hca),
					    .shift = FRACTION_BITS,
					    .mask = (UINT64_C(1) << TICK_BITS) - 1 };
	clock_gettime(CLOCK_REALTIME, &now);
	info->nsec = (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
	return hca_dead(hca) ? refuse(EIO, "the card has failed, and its clock with it") : 0;
}
