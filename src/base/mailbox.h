/* Hands work from any thread to one loop, which can both spin and sleep on it. */
#ifndef VERVE_BASE_MAILBOX_H
#define VERVE_BASE_MAILBOX_H

#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>

/* Embedded in the sender's own object, so posting cannot fail. */
struct mail {
    struct list link;
    void (*deliver)(struct mail *mail); /* on the loop's thread; may free or repost `mail` */
};

struct mailbox {
    atomic_bool has_mail;
    int fd; /* an eventfd, readable exactly while `has_mail` */
    pthread_mutex_t lock;
    struct list queue;
};

int mailbox_init(struct mailbox *mailbox);
void mailbox_destroy(struct mailbox *mailbox);

/* Any thread. `mail` must not be in a mailbox already. */
void mailbox_post(struct mailbox *mailbox, struct mail *mail);

/* Delivers up to `limit` pieces, oldest first, and returns how many. */
int mailbox_deliver(struct mailbox *mailbox, int limit);

static inline bool mailbox_has_mail(const struct mailbox *mailbox)
{
    return atomic_load_explicit(&mailbox->has_mail, memory_order_relaxed);
}

#endif
