#include "base/mailbox.h"

#include "base/error.h"

#include <sys/eventfd.h>
#include <unistd.h>

int mailbox_init(struct mailbox *mailbox)
{
    mailbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (mailbox->fd < 0)
        return fail_errno("cannot create an eventfd (see ulimit -n)");
    atomic_init(&mailbox->has_mail, false);
    pthread_mutex_init(&mailbox->lock, NULL);
    list_init(&mailbox->queue);
    return 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
    /* The last sender may still be inside mailbox_post. */
    pthread_mutex_lock(&mailbox->lock);
    pthread_mutex_unlock(&mailbox->lock);
    pthread_mutex_destroy(&mailbox->lock);
    close(mailbox->fd);
}

void mailbox_post(struct mailbox *mailbox, struct mail *mail)
{
    pthread_mutex_lock(&mailbox->lock);
    if (list_empty(&mailbox->queue)) {
        eventfd_write(mailbox->fd, 1);
        atomic_store_explicit(&mailbox->has_mail, true, memory_order_relaxed);
    }
    list_append(&mailbox->queue, &mail->link);
    pthread_mutex_unlock(&mailbox->lock);
}

static struct mail *take_oldest(struct mailbox *mailbox)
{
    struct mail *mail = NULL;
    pthread_mutex_lock(&mailbox->lock);
    if (!list_empty(&mailbox->queue)) {
        mail = container_of(mailbox->queue.next, struct mail, link);
        list_remove(&mail->link);
        if (list_empty(&mailbox->queue)) {
            eventfd_t count;
            eventfd_read(mailbox->fd, &count);
            atomic_store_explicit(&mailbox->has_mail, false, memory_order_relaxed);
        }
    }
    pthread_mutex_unlock(&mailbox->lock);
    return mail;
}

int mailbox_deliver(struct mailbox *mailbox, int limit)
{
    int delivered = 0;
    for (; delivered < limit; delivered++) {
        struct mail *mail = take_oldest(mailbox);
        if (!mail)
            break;
        mail->deliver(mail);
    }
    return delivered;
}
