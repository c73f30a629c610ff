/* SPDX-License-Identifier: MIT */
/* A circular, doubly linked list whose links live in the elements. */
#ifndef UTIL_LIST_H
#define UTIL_LIST_H

#include "util/base.h"

struct list {
	struct list *next, *prev;
};

#define LIST_INITIALIZER(head)   \
	{                        \
		&(head), &(head) \
	}

static inline void list_init(struct list *head)
{
	head->next = head;
	head->prev = head;
}

/* For a link, rather than a head: true when it is on no list. */
static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
	link->next = head;
	link->prev = head->prev;
	head->prev->next = link;
	head->prev = link;
}

/* Leaves @link empty, so that removing it again does no harm. */
static inline void list_remove(struct list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
	list_init(link);
}

static inline void *list_element(const struct list *head, struct list *link, size_t offset)
{
	return link == head ? NULL : (char *)link - offset;
}

/* NULL at the end of the list. */
#define list_first(head, type, member) \
	((type *)list_element(head, (head)->next, offsetof(type, member)))
#define list_next(head, it, member) \
	((typeof(it))list_element(head, (it)->member.next, offsetof(typeof(*(it)), member)))

/* The body may remove or free @it, but no other element. */
#define list_for_each(it, head, type, member)                       \
	for (type *it = list_first(head, type, member), *it##_next; \
	     it && (it##_next = list_next(head, it, member), true); it = it##_next)

#endif
