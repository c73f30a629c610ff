/* SPDX-License-Identifier: MIT */
/* A client: it attaches to a card's owner, which then stands in for firmware and the kernel. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

#include "hca/cancel.h"
#include "hca/health.h"
#include "share/link.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/list.h"
#include "util/log.h"

/* Beyond the owner's own deadlines: one for a command slot, and one for firmware's answer. */
#define SPARE_SECONDS 5
#define QUERY_SECONDS 5

/* A dying owner's lanes may close a moment before its connection does. */
#define LAST_WORD_SECONDS 2

struct lease {
	struct list link;
	uint64_t iova, length;
};

struct client {
	struct hca_remote remote;
	struct link link;
	struct local_fds fds; /* by enum share_welcome_fd */

	pthread_mutex_t lock; /* guards the leases */
	struct list leases;

	/* Under the health lock, or in the thread that closes the card. */
	enum { OWNER_PRESENT, OWNER_STOPPED_CARD, OWNER_DIED } owner;
	struct share_notice notice;
	bool left;
};

static struct client *client_of(struct hca_remote *remote)
{
	return container_of(remote, struct client, remote);
}

static struct client *borrower_of(struct bus_loan *loan)
{
	return container_of(loan, struct client, remote.loan);
}

static void hear_owner(struct client *client, int seconds)
{
	const struct iovec part = { &client->notice, sizeof(client->notice) };
	struct local_fds unwanted;
	int error;

	if (client->owner != OWNER_PRESENT || !local_await(client->link.socket, POLLIN, seconds))
		return;
	error = local_receive(client->link.socket, &part, 1, &unwanted, 1);
	local_fds_close(&unwanted);
	client->notice.cause[sizeof(client->notice.cause) - 1] = '\0';
	if (!error)
		client->owner = OWNER_STOPPED_CARD;
	else if (error == -ECONNRESET)
		client->owner = OWNER_DIED;
	else
		client->link.broken = true;
}

static const char *find_symptom(struct hca_remote *remote)
{
	struct client *client = client_of(remote);

	hear_owner(client, client->link.broken ? LAST_WORD_SECONDS : 0);
	if (client->owner == OWNER_STOPPED_CARD)
		return client->notice.cause;
	if (client->owner == OWNER_DIED)
		return "its owner, `bareverbs share`, has died";
	return client->link.broken ? "its owner, `bareverbs share`, does not answer" : NULL;
}

/* A caller that is refused because the card is dead finds it so at once. */
static int ask(struct hca_remote *remote, const struct call *call)
{
	struct client *client = client_of(remote);
	struct hca *hca = remote->hca;
	int error;

	if (hca_dead(hca))
		return health_refuse(hca);
	error = link_call(&client->link, call);
	if (error == -EIO || (error && client->link.broken))
		health_check(hca);
	return error && hca_dead(hca) ? health_refuse(hca) : error;
}

#define IN(object) .in = (object), .inlen = sizeof(*(object))
#define OUT(object) .out = (object), .outlen = sizeof(*(object))

static int exec(struct hca_remote *remote, const void *in, size_t inlen, void *out, size_t outlen)
{
	return ask(remote, &(struct call){ SHARE_COMMAND, in, inlen, out, outlen, NULL });
}

static int comp_eqn(struct hca_remote *remote, unsigned int vector, uint32_t *eqn)
{
	return ask(remote, &(struct call){ SHARE_COMP_EQN, IN(&vector), OUT(eqn) });
}

static void vector_free(struct hca_remote *remote, unsigned int vector)
{
	ask(remote, &(struct call){ SHARE_FREE_VECTOR, IN(&vector) });
}

static int vector_alloc(struct hca_remote *remote, unsigned int *vector, int *eventfd)
{
	struct local_fds fds = { 0 };
	int error = ask(remote, &(struct call){ SHARE_TAKE_VECTOR, OUT(vector), .fds = &fds });

	if (error)
		return error;
	if (fds.count == 1 && *vector < remote->loan.vectors) {
		*eventfd = fds.fd[0];
		return 0;
	}
	local_fds_close(&fds);
	vector_free(remote, *vector);
	return refuse(EMFILE, "the vector's eventfd did not arrive; raise `ulimit -n`");
}

static int lease(struct bus_loan *loan, uint64_t length, uint64_t align, uint64_t phase,
		 uint64_t *iova)
{
	struct client *client = borrower_of(loan);
	const struct share_lease wanted = { length, align, phase };
	struct lease *granted = heap_alloc(sizeof(*granted));
	int error = granted ? ask(&client->remote,
				  &(struct call){ SHARE_LEASE, IN(&wanted), OUT(iova) })
			    : refuse(ENOMEM, "out of memory");

	if (error) {
		heap_free(granted);
		return error;
	}
	*granted = (struct lease){ .iova = *iova, .length = length };
	pthread_mutex_lock(&client->lock);
	list_append(&client->leases, &granted->link);
	pthread_mutex_unlock(&client->lock);
	return 0;
}

/* Buffers are still freed after health is gone, so this does not ask after it. */
static void end_lease(struct bus_loan *loan, uint64_t iova, uint64_t length)
{
	struct client *client = borrower_of(loan);

	pthread_mutex_lock(&client->lock);
	list_for_each(held, &client->leases, struct lease, link) {
		if (held->iova == iova) {
			list_remove(&held->link);
			heap_free(held);
		}
	}
	pthread_mutex_unlock(&client->lock);
	link_call(&client->link, &(struct call){ SHARE_END_LEASE, IN(&iova) });
}

/*
 * The card goes on for the others, so the owner destroys our objects and unmaps our memory. If it
 * does not answer, the IOMMU alone can keep the card out.
 */
static bool stop_dma(struct bus_loan *loan, struct bus *bus)
{
	struct client *client = borrower_of(loan);

	if (!client->left && client->owner == OWNER_PRESENT &&
	    link_call(&client->link, &(struct call){ .kind = SHARE_LEAVE })) {
		pthread_mutex_lock(&client->lock);
		list_for_each(held, &client->leases, struct lease, link)
			bus_unmap(bus, held->iova, held->length);
		pthread_mutex_unlock(&client->lock);
		hear_owner(client, 0);
	}
	client->left = true;
	return client->owner != OWNER_DIED;
}

static void close_descriptors(struct client *client)
{
	local_fds_close(&client->fds);
	fd_close(client->remote.interrupt);
}

static void abandon(struct hca_remote *remote)
{
	close_descriptors(client_of(remote));
	link_abandon(&client_of(remote)->link);
}

/* The connection goes last: once it has, the owner may close the card and open it again. */
static void close_client(struct hca_remote *remote)
{
	struct client *client = client_of(remote);

	close_descriptors(client);
	link_close(&client->link);
	list_for_each(held, &client->leases, struct lease, link)
		heap_free(held);
	pthread_mutex_destroy(&client->lock);
	heap_free(client);
}

static const struct hca_remote_ops remote_ops = {
	.exec = exec,
	.comp_eqn = comp_eqn,
	.vector_alloc = vector_alloc,
	.vector_free = vector_free,
	.symptom = find_symptom,
	.close = close_client,
	.abandon = abandon,
};

static int patience_for(uint64_t timeout)
{
	return (int)min_u64(timeout / (NS_PER_S / 2), INT32_MAX / 2) + SPARE_SECONDS;
}

static int watch_interrupt(struct client *client)
{
	struct epoll_event edges = { .events = EPOLLIN | EPOLLET };
	const int watch = client->remote.interrupt = fd_keep(epoll_create1(EPOLL_CLOEXEC));

	if (watch < 0 ||
	    epoll_ctl(watch, EPOLL_CTL_ADD, client->fds.fd[SHARE_FD_INTERRUPT], &edges))
		return refuse(errno, "cannot watch for interrupts: %s", strerror(errno));
	return 0;
}

static int take_welcome(struct client *client)
{
	struct share_welcome *welcome = heap_alloc(sizeof(*welcome));
	struct hca_remote *remote = &client->remote;
	const int *fd = client->fds.fd;
	int error = welcome ? local_receive(remote->notices,
					    &(struct iovec){ welcome, sizeof(*welcome) }, 1,
					    &client->fds, client->link.patience)
			    : refuse(ENOMEM, "out of memory");

	error = error ?: share_check_welcome(welcome, client->fds.count);
	if (!error) {
		remote->facts = welcome->facts;
		remote->vector = welcome->vector;
		remote->events = fd[SHARE_FD_EVENTS];
		remote->faults = fd[SHARE_FD_FAULTS];
		remote->loan.container = fd[SHARE_FD_CONTAINER];
		remote->loan.device = fd[SHARE_FD_DEVICE];
		remote->loan.page_size = welcome->page_size;
		remote->loan.vectors = welcome->vectors;
		remote->loan.mapping_limit = welcome->mapping_limit;
		client->link.patience = patience_for(welcome->facts.timeout);
	}
	heap_free(welcome);
	return error;
}

static int refuse_attaching(const struct pci_address *pci, int error)
{
	if (error == -ENOENT)
		return error;
	return refuse(-error,
		      "%s is shared, but `bareverbs share` cannot be reached or refuses: %s",
		      pci->text, log_reason());
}

int share_attach(const struct bus_card *card, struct hca_listener *listener, struct hca **hca)
{
	hold_cancellation();
	char name[BUS_OWNER_MAX];
	struct client *client;
	uint64_t timeout_ms;
	int socket, error = card->ops == &bus_vfio ? hca_read_timeout(&timeout_ms) : -ENOENT;

	if (error)
		return error;
	share_socket_name(&card->pci, name);
	socket = link_connect(name, SHARE_TO_ATTACH, patience_for(timeout_ms * NS_PER_MS));
	if (socket < 0)
		return refuse_attaching(&card->pci, socket);
	client = heap_alloc(sizeof(*client));
	if (!client) {
		fd_close(socket);
		return refuse(ENOMEM, "out of memory");
	}
	client->remote.ops = &remote_ops;
	client->remote.notices = socket;
	client->remote.interrupt = -1;
	client->remote.loan =
		(struct bus_loan){ .lease = lease, .end_lease = end_lease, .stop_dma = stop_dma };
	memcpy(client->remote.loan.owner, name, sizeof(name));
	pthread_mutex_init(&client->lock, NULL);
	list_init(&client->leases);

	error = link_open(&client->link, socket, patience_for(timeout_ms * NS_PER_MS))
			?: take_welcome(client) ?: watch_interrupt(client);
	if (!error)
		return hca_open_remote(card, &client->remote, listener, hca);
	close_client(&client->remote);
	return refuse_attaching(&card->pci, error);
}

int share_publish(struct hca *hca, enum prm_command destroy, uint32_t number,
		  const struct share_name *name)
{
	const struct share_object object = { destroy, number, *name };

	return ask(hca->remote, &(struct call){ SHARE_PUBLISH, IN(&object) });
}

int share_join(struct hca *hca, enum prm_command destroy, const struct share_name *name,
	       uint32_t *number)
{
	const struct share_object object = { .destroy = destroy, .name = *name };

	return ask(hca->remote, &(struct call){ SHARE_JOIN, IN(&object), OUT(number) });
}

int share_xrc_context(struct hca *hca, struct prm_qpc *qpc)
{
	return ask(hca->remote, &(struct call){ SHARE_XRC_CONTEXT, OUT(qpc) });
}

bool share_exists(const struct pci_address *pci)
{
	char name[BUS_OWNER_MAX];
	int socket;

	share_socket_name(pci, name);
	socket = link_dial(name);
	fd_close(socket);
	return socket >= 0;
}

int share_query(const struct pci_address *pci, struct share_status *status)
{
	char name[BUS_OWNER_MAX];
	struct local_fds unwanted;
	int socket, error;

	share_socket_name(pci, name);
	socket = link_connect(name, SHARE_TO_QUERY, QUERY_SECONDS);
	if (socket < 0)
		return refuse_attaching(pci, socket);
	error = local_receive(socket, &(struct iovec){ status, sizeof(*status) }, 1, &unwanted,
			      QUERY_SECONDS)
			?: share_check_status(status);
	local_fds_close(&unwanted);
	fd_close(socket);
	return error ? refuse_attaching(pci, error) : 0;
}
