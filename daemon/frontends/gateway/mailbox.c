#include "daemon/frontends/gateway/mailbox.h"

#include <stdatomic.h>

#include "base/macros.h"

void mail_deliver(struct gateway_mailbox *mailbox)
{
    struct mail *oldest = NULL, *next;
    for (struct mail *mail = atomic_exchange(&mailbox->newest, NULL); mail; mail = next) {
        next = mail->next;
        mail->next = oldest;
        oldest = mail;
    }
    for (; oldest; oldest = next) {
        next = oldest->next;
        oldest->run(oldest);
    }
}

static void on_wake(uv_async_t *wake)
{
    mail_deliver(CONTAINER_OF(wake, struct gateway_mailbox, wake));
}

void mail_open(struct gateway_mailbox *mailbox, uv_loop_t *loop)
{
    uv_async_init(loop, &mailbox->wake, on_wake);
}

void mail_post_unhurried(struct gateway_mailbox *mailbox, struct mail *mail)
{
    mail->next = atomic_load(&mailbox->newest);
    while (!atomic_compare_exchange_weak(&mailbox->newest, &mail->next, mail))
        continue;
}

void mail_post(struct gateway_mailbox *mailbox, struct mail *mail)
{
    mail_post_unhurried(mailbox, mail);
    uv_async_send(&mailbox->wake);
}
