/* SPDX-License-Identifier: MIT */
/*
 * Serves a card's events from the program's own loop, and prints what happens to the device.
 *
 *     cc event_loop.c -o event_loop -lmlx5 -libverbs
 *     bareverbs run --fault link-down=500 -- ./event_loop 0000:ff:00.0 2
 *
 * bareverbs has a thread that does this for a program that does not. rdma-core's VFIO provider has
 * none, so a program that is to run on both keeps such a loop.
 */
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static struct ibv_context *open_card(const char *pci_address)
{
	struct mlx5dv_vfio_context_attr attr = { .pci_name = pci_address };
	struct ibv_device **list = mlx5dv_get_vfio_device_list(&attr);
	struct ibv_context *context;

	if (!list)
		return NULL;
	context = ibv_open_device(list[0]);
	ibv_free_device_list(list);
	return context;
}

static void print_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(context, &event))
		return;
	printf("event: %s\n", ibv_event_type_str(event.event_type));
	fflush(stdout);
	ibv_ack_async_event(&event);
}

static int serve(struct ibv_context *context, long seconds)
{
	struct pollfd fds[] = {
		{ .fd = mlx5dv_vfio_get_events_fd(context), .events = POLLIN },
		{ .fd = context->async_fd, .events = POLLIN },
	};

	for (time_t start = time(NULL); time(NULL) - start < seconds;) {
		if (poll(fds, 2, 100) < 0 && errno != EINTR) {
			perror("poll");
			return EXIT_FAILURE;
		}
		if (fds[1].revents & POLLIN)
			print_async_event(context);

		/*
		 * This answers the firmware's requests for pages, and never blocks. Call it after a
		 * time-out too: it also checks the card's health, and a hung card raises no event.
		 */
		if (mlx5dv_vfio_process_events(context)) {
			fputs("the card has failed\n", stderr);
			return EXIT_FAILURE;
		}
	}
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	long seconds = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
	struct ibv_context *context;
	int status;

	if (seconds <= 0) {
		fprintf(stderr, "usage: %s PCI-ADDRESS SECONDS\n", argv[0]);
		return 2;
	}
	context = open_card(argv[1]);
	if (!context) {
		perror(argv[1]);
		return EXIT_FAILURE;
	}
	status = serve(context, seconds);
	ibv_close_device(context);
	return status;
}
