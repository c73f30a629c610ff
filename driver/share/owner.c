/* SPDX-License-Identifier: MIT */
/*
 * The owner: it accepts connections, and sends each event and page fault to the client whose object
 * it concerns. A card has one EQ for each type of event, so only completions can bypass the owner.
 */
#include "share/owner.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hca/health.h"
#include "prm/ethernet.h"
#include "util/fd.h"
#include "util/heap.h"
#include "util/log.h"

/* Room for those that only ask who shares the card, or are about to be refused. */
#define MOST_PEERS (2 * SHARE_MOST_CLIENTS)

/* Beyond those for each QP, as in odp/odp.c. */
#define FAULT_EQ_ENTRIES 1024

/* A lost interrupt delays a fault by no more than this. */
#define IDLE_MS 1000

/* After a connection that could not be accepted, and so is still there. */
#define ACCEPT_PAUSE_US 20000

#define KEY_INDEX_SHIFT 8

/* What an event's number may be the number of: the commands that destroy such things, and 0. */
static const uint16_t cqs[] = { PRM_CMD_OP_DESTROY_CQ, 0 };
static const uint16_t keys[] = { PRM_CMD_OP_DESTROY_MKEY, 0 };
static const uint16_t qps[] = { PRM_CMD_OP_DESTROY_QP, PRM_CMD_OP_DESTROY_DCT, 0 };
static const uint16_t dcts[] = { PRM_CMD_OP_DESTROY_DCT, 0 };
static const uint16_t rqs[] = { PRM_CMD_OP_DESTROY_RQ, 0 };
static const uint16_t sqs[] = { PRM_CMD_OP_DESTROY_SQ, 0 };
static const uint16_t srqs[] = { PRM_CMD_OP_DESTROY_RMP, PRM_CMD_OP_DESTROY_XRC_SRQ,
				 PRM_CMD_OP_DESTROY_XRQ, PRM_CMD_OP_DESTROY_SRQ, 0 };

/* Any other event is of a queue, and says of which kind. */
static const uint16_t *const kinds_of_event[] = {
	[PRM_EVENT_TYPE_COMP] = cqs,
	[PRM_EVENT_TYPE_CQ_ERROR] = cqs,
	[PRM_EVENT_TYPE_SRQ_CATAS_ERROR] = srqs,
	[PRM_EVENT_TYPE_SRQ_RQ_LIMIT] = srqs,
	[PRM_EVENT_TYPE_DCT_DRAINED] = dcts,
	[PRM_EVENT_TYPE_DCT_KEY_VIOLATION] = dcts,
};

static const uint16_t *const kinds_of_queue[] = {
	[PRM_EVENT_QUEUE_TYPE_QP] = qps,
	[PRM_EVENT_QUEUE_TYPE_RQ] = rqs,
	[PRM_EVENT_QUEUE_TYPE_SQ] = sqs,
	[PRM_EVENT_QUEUE_TYPE_DCT] = dcts,
};

static struct holding *find_holding(const struct share_owner *owner, const uint16_t *kinds,
				    uint32_t number)
{
	struct holding *holding = NULL;

	for (; kinds && *kinds && !holding; kinds++)
		holding = ledger_first(&owner->ledger, *kinds, number);
	return holding;
}

static struct holding *subject_of_event(const struct share_owner *owner, const struct prm_eqe *eqe)
{
	const struct prm_eqe_qp_srq *queue = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_cq_err *failure = prm_bytes(eqe, eqe, data);
	const uint32_t type = prm_get(eqe, eqe, type), kind = prm_get(eqe_qp_srq, queue, type);
	const uint16_t *kinds = type < ARRAY_SIZE(kinds_of_event) ? kinds_of_event[type] : NULL;

	if (!kinds && kind < ARRAY_SIZE(kinds_of_queue))
		kinds = kinds_of_queue[kind];
	return find_holding(owner, kinds,
			    type == PRM_EVENT_TYPE_CQ_ERROR ? prm_get(eqe_cq_err, failure, cqn)
							    : prm_get(eqe_qp_srq, queue, qp_srq_n));
}

static struct holding *subject_of_fault(const struct share_owner *owner, const struct prm_eqe *eqe)
{
	const struct prm_eqe_wqe_fault *wqe = prm_bytes(eqe, eqe, data);
	const struct prm_eqe_rdma_fault *rdma = prm_bytes(eqe, eqe, data);

	if (prm_get(eqe, eqe, sub_type) == PRM_PFAULT_SUBTYPE_RDMA)
		return find_holding(owner, keys,
				    prm_get(eqe_rdma_fault, rdma, r_key) >> KEY_INDEX_SHIFT);
	if (prm_get(eqe, eqe, sub_type) != PRM_PFAULT_SUBTYPE_WQE)
		return NULL;
	return find_holding(owner,
			    prm_get(eqe_wqe_fault, wqe, type) == PRM_WQE_PF_TYPE_RMP ? srqs : qps,
			    prm_get(eqe_wqe_fault, wqe, wq_number));
}

/* A port can change without end. A client that is not reading gets the latest of each change. */
static void tell_everyone(struct share_owner *owner, const struct prm_eqe *eqe)
{
	const uint64_t subject = prm_get(eqe, eqe, sub_type);

	list_for_each(peer, &owner->peers, struct peer, link) {
		relay_forget(&peer->events, subject);
		peer_relay(peer, &peer->events, eqe, subject);
	}
}

static void on_event(struct hca_listener *listener, const struct prm_eqe *eqe)
{
	struct share_owner *owner = container_of(listener, struct share_owner, listener);

	pthread_mutex_lock(&owner->lock);
	if (prm_get(eqe, eqe, type) == PRM_EVENT_TYPE_PORT_CHANGE)
		tell_everyone(owner, eqe);
	else
		for (struct holding *it = subject_of_event(owner, eqe); it; it = ledger_next(it))
			peer_relay(it->holder, &it->holder->events, eqe, it->key.start);
	pthread_mutex_unlock(&owner->lock);
	owner->next_listener->event(owner->next_listener, eqe);
}

/* Each peer's thread hears of it by itself. */
static void on_fatal(struct hca_listener *listener)
{
	struct share_owner *owner = container_of(listener, struct share_owner, listener);

	owner->next_listener->fatal(owner->next_listener);
}

static void relay_faults(struct share_owner *owner)
{
	struct prm_eqe eqe;

	for (uint32_t i = 0; i < FAULT_EQ_ENTRIES && eq_pop(&owner->faults, &eqe); i++) {
		const struct holding *subject;

		pthread_mutex_lock(&owner->lock);
		subject = subject_of_fault(owner, &eqe);
		if (subject)
			peer_relay(subject->holder, &subject->holder->faults, &eqe, 0);
		pthread_mutex_unlock(&owner->lock);
		if (!subject)
			hca_resume_fault(owner->hca, &eqe, true);
	}

	/* If any are left, this raises the interrupt again. */
	eq_arm(&owner->faults);
}

/* A connection that was never accepted would wait until its deadline, and not learn why. */
static void refuse_for_descriptors(struct share_owner *owner)
{
	pid_t pid;
	int socket;

	fd_close(owner->spare);
	socket = local_accept(owner->socket->fd, &pid);
	if (socket >= 0)
		peer_answer(socket, -EMFILE);
	fd_close(socket);
	owner->spare = fd_keep_copy(owner->wake);
}

static void accept_peer(struct share_owner *owner)
{
	pid_t pid;
	int socket;

	if (owner->spare < 0)
		owner->spare = fd_keep_copy(owner->wake);
	socket = local_accept(owner->socket->fd, &pid);
	if (socket >= 0)
		peer_start(owner, socket, pid);
	else if (socket == -EMFILE && owner->spare >= 0)
		refuse_for_descriptors(owner);
	else if (socket != -EACCES)
		usleep(ACCEPT_PAUSE_US);
}

/* Only this thread changes the list. */
static void reap_peers(struct share_owner *owner)
{
	list_for_each(peer, &owner->peers, struct peer, link)
		if (peer->ended)
			peer_free(peer);
}

int share_serve(struct share_owner *owner, int stop)
{
	enum { STOP, LISTENER, WAKE, FAULT, ALARM };
	struct pollfd fds[] = {
		[STOP] = { .fd = stop, .events = POLLIN },
		[LISTENER] = { .events = POLLIN },
		[WAKE] = { .fd = owner->wake, .events = POLLIN },
		[FAULT] = { .fd = owner->fault_interrupt, .events = POLLIN },
		[ALARM] = { .fd = health_alarm_fd(owner->hca), .events = POLLIN },
	};
	eventfd_t count;

	while (!fds[STOP].revents) {
		if (hca_dead(owner->hca) && !owner->peer_count)
			return health_refuse(owner->hca);
		fds[LISTENER].fd = owner->peer_count < MOST_PEERS ? owner->socket->fd : -1;
		poll(fds, ARRAY_SIZE(fds), IDLE_MS);
		if (fds[FAULT].revents)
			eventfd_read(owner->fault_interrupt, &count);
		if (owner->faults.entries)
			relay_faults(owner);
		if (fds[WAKE].revents && !eventfd_read(owner->wake, &count))
			reap_peers(owner);
		if (fds[ALARM].revents)
			fds[ALARM].fd = -1;
		else if (fds[LISTENER].revents)
			accept_peer(owner);
	}
	return 0;
}

static int create_fault_queue(struct share_owner *owner)
{
	struct hca *hca = owner->hca;
	struct eq queue;
	int error = hca_vector_alloc(hca, &owner->fault_vector, &owner->fault_interrupt)
			    ?: eq_create(hca, &queue, owner->fault_vector, FAULT_EQ_ENTRIES,
					 UINT64_C(1) << PRM_EVENT_TYPE_PAGE_FAULT);

	if (error)
		return error;
	owner->faults = queue;
	return feed_attach(&hca->feed, FEED_FAULTS, &owner->faults);
}

static void release(struct share_owner *owner)
{
	if (owner->faults.entries) {
		feed_attach(&owner->hca->feed, FEED_FAULTS, NULL);
		eq_destroy(&owner->faults);
	}
	if (owner->fault_interrupt >= 0)
		hca_vector_free(owner->hca, owner->fault_vector);
	fd_close(owner->spare);
	fd_close(owner->wake);
	pthread_mutex_destroy(&owner->lock);
	pthread_mutex_destroy(&owner->vector_lock);
	pthread_mutex_destroy(&owner->scarce_lock);
	heap_free(owner);
}

int share_start(struct hca *hca, const struct share_socket *socket, const struct share_hooks *hooks,
		struct share_owner **result)
{
	struct share_owner *owner = heap_alloc(sizeof(*owner));
	int error = 0;

	if (!owner)
		return refuse(ENOMEM, "out of memory");
	owner->hca = hca;
	owner->socket = socket;
	owner->hooks = *hooks;
	owner->listener = (struct hca_listener){ .event = on_event, .fatal = on_fatal };
	owner->spare = owner->fault_interrupt = -1;
	pthread_mutex_init(&owner->scarce_lock, NULL);
	pthread_mutex_init(&owner->vector_lock, NULL);
	pthread_mutex_init(&owner->lock, NULL);
	list_init(&owner->peers);

	owner->wake = fd_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (owner->wake < 0)
		error = refuse(errno, "cannot make an eventfd: %s", strerror(errno));
	else if (hca_cap(hca, pg))
		error = create_fault_queue(owner);
	if (error) {
		release(owner);
		return error;
	}
	hca_replace_listener(hca, &owner->listener, &owner->next_listener);
	*result = owner;
	return 0;
}

void share_stop(struct share_owner *owner)
{
	struct hca_listener *ours;
	bool has_clients;

	pthread_mutex_lock(&owner->lock);
	owner->stopping = true;
	has_clients = owner->client_count;
	pthread_mutex_unlock(&owner->lock);
	if (has_clients)
		hca_stop(owner->hca);

	/* This ends a wait for a hello too, and still lets the notice out. */
	list_for_each(peer, &owner->peers, struct peer, link)
		shutdown(peer->socket, SHUT_RD);
	list_for_each(peer, &owner->peers, struct peer, link)
		peer_free(peer);
	hca_replace_listener(owner->hca, owner->next_listener, &ours);
	release(owner);
}

static int refuse_second_owner(const struct pci_address *pci)
{
	return refuse(EBUSY, "%s is shared already; `bareverbs list` shows by whom", pci->text);
}

static int replace_socket(const struct pci_address *pci, struct share_socket *socket)
{
	if (share_exists(pci))
		return refuse_second_owner(pci);

	/* A socket that nobody listens on is what a killed owner left. */
	if (unlink(socket->name) && errno != ENOENT)
		return refuse(errno, "cannot remove %s, which is in the way: %s", socket->name,
			      strerror(errno));
	socket->fd = local_listen(socket->name);
	if (socket->fd < 0)
		return socket->fd;

	/* Another user who connects before this is turned away by local_accept(). */
	chmod(socket->name, S_IRUSR | S_IWUSR);
	return 0;
}

/*
 * Of two owners that start together, one could take the other's new socket for a dead one's, and
 * remove it. So each holds a lock on a file meanwhile, which it removes before it lets go.
 */
int share_listen(const struct pci_address *pci, struct share_socket *socket)
{
	char path[sizeof(socket->name) + sizeof(".lock")];
	struct stat status;
	int lock, error;

	share_socket_name(pci, socket->name);
	snprintf(path, sizeof(path), "%s.lock", socket->name);
	lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
		    S_IRUSR | S_IWUSR);
	if (lock < 0)
		return refuse(errno, "cannot make %s: %s", path, strerror(errno));
	if (flock(lock, LOCK_EX | LOCK_NB) || fstat(lock, &status) || !status.st_nlink) {
		error = refuse_second_owner(pci);
	} else {
		error = replace_socket(pci, socket);
		unlink(path);
	}
	close(lock);
	return error;
}

void share_stop_listening(struct share_socket *socket)
{
	unlink(socket->name);
	fd_close(socket->fd);
}
