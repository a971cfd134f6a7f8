/* kubernetes/tenant/tenant.h: the process that runs one tenant's daemon on a node. It has the
 * tenant's user and no privilege, because the tenant's pods can write in the run directory, and
 * could lead a process that follows paths there to another tenant's files.
 *
 * It does what WANTED_FILE in its directory says, and prints a line of JSON whenever its report
 * changes. That is a REPORT (kubernetes/common/names.h) with two more fields.
 *
 *   wanted   base (the rest of the policy), datasets: {NAME: CONFIG}, deleting: {NAME: true},
 *            held: {NAME: true} (those that a pod names), survey and loads (as in a NodeCache),
 *            flushes: {TICKET: {NAME: true}}
 *   report   flushes: {TICKET: {error?}}, of those that have ended; only a Dataset that the ticket
 *            names can fail it. isEmpty: there is no Dataset, and nothing written that a source
 * lacks
 *
 * A line may instead be {mount: PATH, writable} or {unmount: PATH}. The agent answers on the socket
 * that is its standard input, with a descriptor of /dev/fuse or a reason (base/fd_passing.h). */
#pragma once

#define WANTED_FILE "wanted.json"
#define PRIVATE_DIR "private" /* the policy and the credentials; no pod gets it */

int tenant_run(const char *directory); /* returns the exit status, after SIGTERM */
