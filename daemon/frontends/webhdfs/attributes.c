/* daemon/frontends/webhdfs/attributes.c: modes, owners and times, and what a user may do. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/frontends/webhdfs/accounts.h"
#include "daemon/frontends/webhdfs/operations.h"

static void set(struct gateway_request *request, struct attr attr, uint32_t fields)
{
    struct exchange *exchange = exchange_of(request);
    vfs_setattr(exchange->vfs, GATEWAY_CALL(request, reply_empty), exchange->key, &attr, fields);
}

void check_access(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    const char *rights = exchange_parameter(request, "fsaction") ?: "";
    if (strlen(rights) != 3 || strspn(rights, "rwx-") != 3) {
        reply_exception(request, EXCEPTION_ARGUMENT,
                        "Invalid value for webhdfs parameter \"fsaction\": it must be like r-x");
        return;
    }
    int mode = (strchr(rights, 'r') ? R_OK : 0) | (strchr(rights, 'w') ? W_OK : 0) |
               (strchr(rights, 'x') ? X_OK : 0);
    vfs_access(exchange->vfs, GATEWAY_CALL(request, reply_empty), exchange->key, mode);
}

void set_permission(struct gateway_request *request)
{
    mode_t mode = DIRECTORY_MODE_DEFAULT;
    if (take_mode(request, &mode))
        set(request, (struct attr){ .mode = mode }, MUTATION_SET_MODE);
}

static void on_new_owners(struct gateway_request *request)
{
    const struct account *user = exchange_of(request)->work, *group = user + 1;
    for (const struct account *each = user; each <= group; each++)
        if (each->name && each->id == NO_ACCOUNT) {
            reply_exception(request, EXCEPTION_IO,
                            "The gateway's host has no %s called %.256s; add it there, or give a "
                            "number",
                            each->is_group ? "group" : "user", each->name);
            return;
        }
    set(request, (struct attr){ .uid = user->id, .gid = group->id },
        (user->name ? MUTATION_SET_UID : 0) | (group->name ? MUTATION_SET_GID : 0));
}

void set_owner(struct gateway_request *request)
{
    struct account *accounts = exchange_of(request)->work = xzalloc(2 * sizeof *accounts);
    accounts[0] = (struct account){ false, .name = exchange_parameter(request, "owner") };
    accounts[1] = (struct account){ true, .name = exchange_parameter(request, "group") };
    if (accounts[0].name || accounts[1].name)
        accounts_find(request, accounts, 2, on_new_owners);
    else
        reply_exception(request, EXCEPTION_ARGUMENT, "SETOWNER needs an owner or a group");
}

/* A time of -1 is to stay as it is. */
static bool take_time(struct gateway_request *request, const char *name, int64_t *time_ns,
                      uint32_t *fields, uint32_t field)
{
    enum { MILLISECOND_NS = 1000000 };
    uint64_t milliseconds;
    if (text_same(exchange_parameter(request, name) ?: "-1", "-1"))
        return true;
    if (!take_count(request, name, &milliseconds))
        return false;
    *time_ns = (int64_t)MIN(milliseconds, INT64_MAX / MILLISECOND_NS) * MILLISECOND_NS;
    *fields |= field;
    return true;
}

void set_times(struct gateway_request *request)
{
    struct attr attr = { 0 };
    uint32_t fields = 0;
    if (take_time(request, "modificationtime", &attr.mtime_ns, &fields, MUTATION_SET_MTIME) &&
        take_time(request, "accesstime", &attr.atime_ns, &fields, MUTATION_SET_ATIME))
        set(request, attr, fields);
}

static void reply_is_file(struct gateway_request *request, const struct vfs_result *result)
{
    if (is_missing(result->error) || !has_failed(request, result))
        reply_boolean(request, result->error == 0 && S_ISREG(result->st.st_mode));
}

/* The source keeps the copies. Hadoop's own clients of object stores answer the same. */
void set_replication(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    vfs_lookup(exchange->vfs, GATEWAY_CALL(request, reply_is_file), exchange->key);
}

static void reply_capacity(struct gateway_request *request, const struct vfs_result *result)
{
    if (has_failed(request, result))
        return;
    const struct statfs *st = &result->statfs;
    json_int_t all = (json_int_t)st->f_blocks * st->f_bsize;
    json_int_t left = (json_int_t)st->f_bavail * st->f_bsize;
    reply_json(request, json_pack("{s{sI sI sI}}", "FsStatus", "capacity", all, "used", all - left,
                                  "remaining", left));
}

void get_capacity(struct gateway_request *request)
{
    vfs_statfs(exchange_of(request)->vfs, GATEWAY_CALL(request, reply_capacity));
}

static void reply_home(struct gateway_request *request)
{
    json_t *name = account_name(false, request->caller->uid);
    reply_json(request, json_pack("{ss+}", "Path", "/user/", json_string_value(name)));
    json_decref(name);
}

void get_home_directory(struct gateway_request *request)
{
    struct account *user = exchange_of(request)->work = NEW(struct account);
    user->id = request->caller->uid;
    accounts_find(request, user, 1, reply_home);
}
