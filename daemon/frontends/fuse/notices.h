/* daemon/frontends/fuse/notices.h: invalidates what the kernel has cached, when a name changes by
 * another way in or at the source. Loop thread only.
 *
 * The kernel may wait for a lock that a request holds, so threads of their own send the notices.
 * Such a wait cannot be interrupted, and would keep a daemon that has crashed from ending. So the
 * frequent changes need no notice that takes a lock: a writable mount caches only the names of
 * directories, and stale pages go at the next open, or when the kernel sees a new size or time. */
#pragma once

#include "daemon/frontends/fuse/context.h"

void notices_start(struct kernel_mount *km);
void notices_stop(struct kernel_mount *km);

static inline bool caches_name_of(const struct kernel_mount *km, mode_t mode)
{
    return !km->traits.is_writable || S_ISDIR(mode);
}

/* Each queues a notice. The second also displaces the inode. */
void notice_attributes(struct kernel_mount *km, struct inode *inode);
void notice_lost_name(struct kernel_mount *km, struct inode *inode);

void notice_all_attributes(struct kernel_mount *km);

/* Sends that notice alone, so `done` waits for no lock of the kernel's. */
void notice_attributes_then(struct kernel_mount *km, struct inode *inode,
                            void (*done)(void *context), void *context);

void notices_submit(struct kernel_mount *km); /* sends what is queued */

/* Whether one that is being sent takes a lock, which a request may hold until it is answered. */
bool notices_may_await_requests(const struct kernel_mount *km);

/* Has the kernel send again the requests that an earlier daemon read and did not answer. */
void notice_resend(const struct kernel_mount *km);
