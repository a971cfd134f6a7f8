#include "kubernetes/tenant/kernel_mounts.h"

#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd_passing.h"
#include "base/text.h"

static json_t *mounted; /* {PATH: its traits} */

struct fd_store *kernel_mounts_store(void)
{
    static struct fd_store *store;
    if (!store && !(store = fd_store_open()))
        abort();
    return store;
}

static bool is_writable(const json_t *mount)
{
    return !text_same(text_at(mount, "write"), "off");
}

/* What cannot change while the kernel has the mount. */
static json_t *traits_of(const json_t *mount)
{
    return json_pack("[O?O?O?bb]", at(mount, "source"), at(mount, "endpoint"),
                     at(mount, "credentials.account"), is_writable(mount), flag_at(mount, "fuse"));
}

static bool is_mounted(const char *path, const json_t *mount)
{
    json_auto_t *traits = traits_of(mount);
    return same_json(traits, json_object_get(mounted, path));
}

bool kernel_mounts_leave_out_new(json_t *mounts)
{
    bool has_new = false;
    EACH_PAIR(mounts, path, mount) {
        if (!flag_at(mount, "fuse") || is_mounted(path, mount))
            continue;
        json_t *plain = json_copy(mount);
        json_object_del(plain, "fuse");
        json_object_set_new(mounts, path, plain);
        has_new = true;
    }
    return has_new;
}

static void ask_agent(const char *verb, const char *path, bool writable, struct received *reply)
{
    json_auto_t *request = json_pack("{sssb}", verb, path, "writable", writable);
    print_line(request);
    if (receive_with_fd(STDIN_FILENO, reply) < 0)
        *reply = (struct received){ "the agent has gone", .fd = -1 };
}

void kernel_mounts_remove_old(const json_t *mounts)
{
    json_auto_t *all = json_copy(mounted);
    EACH_PAIR(all, path, traits) {
        if (is_mounted(path, json_object_get(mounts, path)))
            continue;
        fd_store_remove(kernel_mounts_store(), fd_store_mount_name(path, "").text);
        ask_agent("unmount", path, false, &(struct received){ .fd = -1 });
        json_object_del(mounted, path);
    }
}

int kernel_mounts_add_new(json_t *mounts, struct error_text *why)
{
    mounted = mounted ?: json_object();
    EACH_PAIR(mounts, path, mount) {
        if (!flag_at(mount, "fuse") || is_mounted(path, mount))
            continue;
        struct received reply;
        ask_agent("mount", path, is_writable(mount), &reply);
        if (reply.fd < 0)
            return error_set(
                why, -EIO,
                "mount %s: cannot mount /dev/fuse: %s; the node needs the fuse module, "
                "and the chart datasets.fuse",
                path, reply.text);
        fd_store_add(kernel_mounts_store(), fd_store_device_name(path).text, reply.fd);
        json_object_set_new(mounted, path, traits_of(mount));
    }
    return 0;
}
