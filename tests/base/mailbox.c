#include "base/mailbox.h"

#include <criterion/criterion.h>
#include <poll.h>

#define SENDERS 3
#define EACH    2000

static struct mailbox mailbox;
static struct mail mails[SENDERS * EACH];
static size_t delivered[SENDERS];
static bool disordered;

static void start(void)
{
    cr_assert_eq(mailbox_init(&mailbox), 0);
}

static void stop(void)
{
    mailbox_destroy(&mailbox);
}

TestSuite(mailbox, .init = start, .fini = stop, .timeout = 120);

static bool is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = mailbox.fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void count(struct mail *mail)
{
    size_t index = (size_t)(mail - mails);
    disordered |= delivered[index / EACH]++ != index % EACH;
}

static void *post_all(void *first)
{
    for (struct mail *mail = first; mail < (struct mail *)first + EACH; mail++) {
        mail->deliver = count;
        mailbox_post(&mailbox, mail);
    }
    return NULL;
}

Test(mailbox, mailbox_deliver__readable_exactly_while_it_has_mail)
{
    cr_assert(!is_readable(0) && !mailbox_has_mail(&mailbox));
    post_all(mails);
    cr_assert_eq(mailbox_deliver(&mailbox, EACH - 1), EACH - 1);
    cr_assert(is_readable(0) && mailbox_has_mail(&mailbox));
    cr_assert_eq(mailbox_deliver(&mailbox, EACH), 1);
    cr_assert(!is_readable(0) && !mailbox_has_mail(&mailbox));
}

static void repost(struct mail *mail)
{
    mailbox_post(&mailbox, mail);
}

Test(mailbox, mailbox_deliver__reposting_cannot_exceed_the_limit)
{
    mails[0].deliver = repost;
    repost(&mails[0]);
    cr_assert_eq(mailbox_deliver(&mailbox, 5), 5);
    cr_assert(is_readable(0));
}

Test(mailbox, mailbox_post__from_many_threads_loses_no_wake_up)
{
    pthread_t threads[SENDERS];
    for (size_t i = 0; i < SENDERS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, post_all, &mails[i * EACH]), 0);
    int total = 0;
    while (total < SENDERS * EACH && is_readable(60000))
        total += mailbox_deliver(&mailbox, 7);
    for (size_t i = 0; i < SENDERS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(total, SENDERS * EACH);
    cr_assert(!disordered);
}
