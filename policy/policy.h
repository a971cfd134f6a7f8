/* policy/policy.h: the policy file, parsed and checked. docs/policy.md describes every key.
 * Ownership: a policy owns its strings and is not changed once it is loaded.
 * Errors:    a negative errno, and in *why the file, the line, the cause and a suggestion. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/access_scope.h"
#include "base/log.h"
#include "base/settings.h"

#define SIZE_AUTO UINT64_MAX
#define DURATION_NEVER UINT64_MAX

enum {
    POLICY_SIZE_MAX = 1 << 20,
    POLICY_DISKS_MAX = 14,
    POLICY_MOUNTS_MAX = 256,
    POLICY_MOUNT_PATH_MAX = 1024,
    POLICY_RULES_MAX = 4096,
    POLICY_REPLICAS_MAX = 16,
    POLICY_MEMBERS_MAX = 4096,
    POLICY_NAME_MAX = 255,
    POLICY_ETCD_ENDPOINTS_MAX = 16,
    POLICY_GATEWAY_KEYS_MAX = 1024,
    POLICY_KEY_ID_MAX = 128,
};

enum eviction_kind { EVICTION_AUTO, EVICTION_LRU, EVICTION_LFU, EVICTION_FIFO };

enum write_mode { WRITE_OFF, WRITE_THROUGH, WRITE_BACK, WRITE_LOCAL };

/* What a mount does with modes, owners and times in its source. Each does all of the one before. */
enum attributes_mode {
    ATTRIBUTES_OFF,
    ATTRIBUTES_READ, /* it shows and enforces those that accel has stored */
    ATTRIBUTES_KEEP, /* it stores them, if it changes its source */
    ATTRIBUTES_ALL,  /* it reads those that other tools have stored too */
};

struct policy_disk {
    char *path;
    uint64_t size;
};

struct policy_mount {
    char *path;
    char *source;             /* the scheme in lower case, and no trailing slash */
    char *endpoint, *region;  /* or NULL */
    char *manifest;           /* a URL like the source; or NULL */
    struct settings settings; /* the other keys of its kind of source; some are secrets */
    uint64_t metadata_ttl_ms, timeout_ms;
    uint64_t listing_ttl_ms; /* for listings and missing names; never more than metadata_ttl */
    uint64_t bandwidth;      /* bytes a second; 0 for no limit */
    bool prefetch;
    enum write_mode write;
    mode_t file_mode;
    struct access_scope access;
    bool fuse; /* it is a kernel mount too */
    enum attributes_mode attributes;
    char *bucket; /* a further name for it on the gateway; or NULL */
};

enum setting { SETTING_UNSET, SETTING_OFF, SETTING_ON };

struct policy_rule {
    char *path;
    enum setting pin, warm, maps_eagerly;
    uint64_t ttl_ms, sync_every_ms, quota; /* 0 if unset */
    unsigned replicas;                     /* 0 if unset */
    unsigned line;
};

struct policy_list {
    char **items;
    size_t count;
};

struct policy_etcd {
    struct policy_list endpoints; /* URLs; the rest may be NULL */
    char *prefix, *ca_file, *cert_file, *key_file, *user, *password, *password_file;
};

/* Addresses are as address_format writes them. Just one of `members`, `dns` and `etcd` is set. */
struct policy_cluster {
    char *listen, *secret_file;
    char *advertise, *name; /* or NULL */
    uint64_t grace_ms;      /* or DURATION_NEVER */
    uint64_t patience_ms;
    struct policy_list members;
    char *dns;
    struct policy_etcd etcd;
};

struct policy_key {
    char *id, *secret_file;
    uid_t uid; /* that it acts as: the daemon's, unless `has_user` */
    bool has_user;
};

struct policy_gateway {
    char *host; /* without brackets; empty for every IPv4 interface */
    unsigned port;
    char *cert_file, *key_file; /* both NULL for plain HTTP */
    struct policy_key *keys;
    size_t key_count;
    bool local_users;
};

struct policy {
    uint64_t memory;    /* or SIZE_AUTO */
    uint64_t bandwidth; /* for all mounts together */
    struct policy_disk *disks;
    struct policy_mount *mounts;
    struct policy_rule *rules;
    size_t disk_count, mount_count, rule_count;
    enum eviction_kind eviction;
    char *metrics_host; /* NULL for no metrics */
    unsigned metrics_port;
    struct policy_cluster *cluster; /* or NULL */
    struct policy_gateway *gateway; /* or NULL */
};

/* `file` may be NULL. Each of `mounts` is a value of --mount, and adds to the file's. */
int policy_load(const char *file, char *const mounts[], size_t mount_count, struct policy **out,
                struct error_text *why);
int policy_parse(const char *name, const char *text, size_t size, struct policy **out,
                 struct error_text *why);
void policy_free(struct policy *policy);
void policy_list_free(struct policy_list *list); /* its items */

/* Whether a mount lies over its own source, and leaves to the kernel all that it does not cache. */
bool policy_is_in_place(const struct policy_mount *mount);

bool policy_changes_source(const struct policy_mount *mount);

/* Whether its `access` lets in others than its owner. */
bool policy_is_shared(const struct policy_mount *mount);

extern const char *const eviction_names[]; /* by eviction_kind; ends in NULL */
extern const char *const write_names[];    /* by write_mode; ends in NULL */
