/* daemon/frontends/gateway/mailbox.h: how the HTTP threads have the loop run something.
 * Any thread may post. Messages run on the loop thread, in the order of their posting. */
#pragma once

#include <uv.h>

struct mail {
    void (*run)(struct mail *mail);
    struct mail *next;
};

struct gateway_mailbox {
    uv_async_t wake;
    _Atomic(struct mail *) newest;
};

void mail_open(struct gateway_mailbox *mailbox, uv_loop_t *loop);
void mail_post(struct gateway_mailbox *mailbox, struct mail *mail);

/* It does not wake the loop, and so waits for other mail or for the next mail_deliver. */
void mail_post_unhurried(struct gateway_mailbox *mailbox, struct mail *mail);
void mail_deliver(struct gateway_mailbox *mailbox);
