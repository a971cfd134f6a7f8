/* ipc/control.h: what the `accel` command asks on the control socket, and the replies.
 *
 * The socket is ACCEL_DIR/control, mode 0600: a ZeroMQ socket that the command reaches through
 * ipc/zmtp.h. The daemon answers on it once its mounts serve. A frame is one JSON object of at most
 * COMMAND_SIZE_MAX bytes. A connection runs one command at a time; if it goes away, a `warm` stops.
 *
 *   request   {version, command, ...}
 *   replies   {version, reply: "working", ...}   any number, at least every CONTROL_WORKING_MS
 *             {version, reply: "done", ...}      or
 *             {version, reply: "failed", reason} also for another version or an unknown command
 *
 * Every string goes through control_encode. A path is clean and absolute, and holds no glob. A
 * reason is a line for the user, less the path that it stands beside. [x] is an array.
 *
 *   command   request        done
 *   status    job?           pid, release (ACCEL_VERSION), uptime_seconds, eviction (its name),
 *                            evictions, tiers: [TIER], cluster?: CLUSTER, mounts: [MOUNT]
 *   warm      paths,         TOTAL. Lists all below the paths and, unless `metadata` is true, loads
 *             metadata       it. A file that is not whole in the cache at the end is a failure.
 *   pin       paths          TOTAL. Lists, and loads nothing. If the pins would not fit, it fails
 *                            as a whole and the reason gives both sizes.
 *   unpin     paths          TOTAL. Removes the pins by command at and below the paths. A path that
 *                            a rule or a pin above it still covers is a failure that says which.
 *   free      paths          TOTAL. Asks no source. done_bytes were dropped; pinned data stays, and
 *                            is counted in kept_bytes.
 *   refresh   paths          TOTAL. Checks, by listing, what the index has at and below them.
 *   verify    paths          TOTAL, of blocks in place of files. Checks what is cached at and below
 *                            them, or in a tier that one names. Each damaged block is a failure.
 *   du        paths          TOTAL, entries: [ENTRY], one a path that exists. Lists all below them.
 *   ls        path, after?   entries: [ENTRY], more. A directory's children, listed if need be,
 *                            by name, from the first past the name `after`; or the file itself.
 *   locate    paths, local?  TOTAL, paths: [COPIES], nodes: [NODE]. Asks no source; asks the other
 *                            nodes unless `local` is true.
 *   manifest  path, after?,  text, count, after?. A piece of the manifest of a directory. To get
 *             count?         the next, send back `after` and `count`; the last has no `after`.
 *   reload                   mounts, rules: how many the policy has now
 *   probe     path           identity, empty, problem?. Lists a page of that mount's source, and
 *                            reads a byte of a file on it. `problem` is the reason if either fails.
 *
 * With `cluster` true, status, warm, pin, unpin, free and refresh run on every member
 * (daemon/frontends/control/fanout.h), and the reply gains nodes: [NODE]. Each node warms and pins
 * only the blocks that it owns. Equal failures are given once, with `node` (the first) and
 * `node_count`. `caveat` says why there may be nodes that are no members, and were not asked. A
 * `pin` with `trial` true changes nothing.
 *
 *   TOTAL   files, bytes (found so far), done_files, done_bytes (dealt with, cached before or not),
 *           listing (true while more may be found), failure_count, failures: [{path, reason}]. A
 *           "working" reply to the same commands is a TOTAL too, without `failures`. A path that is
 *           outside every mount, or does not exist, is one failure and does not stop the others.
 *   TIER    path, kind ("memory" or "disk"), size_bytes, used_bytes, huge_page_bytes
 *   USAGE   files, total_bytes, cached_bytes, pinned_bytes (cached and pinned): of what the index
 *           has at and below a path. complete: every directory there has been listed.
 *   ENTRY   path, kind ("file" or "directory"), pinned (a pin covers it), USAGE
 *   CLUSTER name, formed, problem?, members: [{name, address, capacity_bytes, up, trouble?, self}]
 *   NODE    name, address?, self, problem? (why its part is not done). For `status`, also release
 *           and mounts: [{path, cached_bytes, pinned_bytes, dirty_bytes, the counters}]
 *   COPIES  path, files, total_bytes, complete (of the node that knows most), nodes: [{name, self,
 *           cached_bytes, pinned_bytes}] (those that hold any, the most first)
 *   MOUNT   path, source, USAGE, memory_bytes, capacity_bytes, prefetch, origin_down,
 *           origin_problem?, write (the mode's name), dirty_bytes, pending_changes, failed_uploads,
 *           open_files, write_problems: [PROBLEM], each counter of daemon/node/report/counters.h,
 *           jobs: [JOB].
 *           The counters include what clients counted up to this request.
 *   PROBLEM path, kind ("failed", "waiting", "conflict" or "partial"), reason, bytes, kept_in? (the
 *           file that has those bytes)
 *   JOB     id (16 hex digits), name (of its first program), running (it has a live counter file),
 *           each of CLIENT_COUNTERS, waiting (its requests that wait now), waiting_path? (of the
 *           oldest of those; if that is an mmap, also mapping_bytes and mapping_cached_bytes),
 *           longest_wait_us and longest_wait_path? (of one request, so far).
 *           With `job`, an id, only that job is given. Else the running ones come first.
 *
 * Other users ask OP_STATUS on each mount's socket (ipc/message.h). The body of its reply is
 * {version, pid, release, mounts: [MOUNT]} with that one mount; request.job, unless 0, is `job`.
 *
 * Metrics, with the label mount="PATH", encoded like any string:
 *   counters    accel_NAME_total for each counter of a MOUNT; NAME_us becomes
 *               accel_NAME_seconds_total
 *   gauges      accel_cached_bytes, accel_pinned_bytes, accel_known_bytes (total_bytes),
 *               accel_known_files, accel_jobs (running), accel_waiting_requests,
 *               accel_dirty_bytes, accel_pending_changes, accel_failed_uploads
 *   histograms  accel_request_duration_seconds (a client's request, from arrival to its last
 *               reply; label kind="data" or "metadata"), accel_origin_duration_seconds (one
 *               request to the source)
 * and without it: accel_tier_size_bytes and accel_tier_used_bytes {tier="N", kind, path},
 * accel_evictions_total, accel_build_info{version}, and the gauges accel_cluster_*.
 *
 * `accel run` starts `acceld [-c FILE] [--mount PATH=URL]... --quiet` (warnings and errors only),
 * waits for `status`, and ends it with SIGTERM. */
#pragma once

#include "ipc/message.h"

#define CONTROL_SOCKET "control"

enum {
    CONTROL_VERSION = 1,
    CONTROL_WORKING_MS = 250,
    CONTROL_ENTRIES_MAX = 500,  /* in one reply to `ls`, and paths in one `du` */
    CONTROL_FAILURES_MAX = 100, /* in one TOTAL; failure_count has them all */
    CONTROL_LOCATE_MAX = 64,    /* paths in one `locate` */
    CONTROL_SPANS_MAX = 4096,   /* parts of a file that a node counts apart for `locate` */
    CONTROL_JOBS_MAX = 64,      /* in one MOUNT */
    CONTROL_JOB_KEPT_S = 60,    /* how long a job that has ended can still be asked for */
};

/* JSON holds only UTF-8, and a name is any bytes. Each byte that is not part of a UTF-8 character,
 * or is part of U+FFFD, becomes U+FFFD and two hex digits. All other text stays as it is.
 * The caller frees the result. control_decode gives NULL for a U+FFFD without such digits. */
char *control_encode(const char *bytes);
char *control_decode(const char *text);
