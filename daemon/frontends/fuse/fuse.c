/* daemon/frontends/fuse/fuse.c: keeps the kernel's mounts in step with the policy.
 *
 * A path that is free is mounted while the policy is prepared, so that a failure refuses it. A
 * policy may yet be undone then, so a mount is removed or made anew only afterwards. */
#include "daemon/frontends/fuse/fuse.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "base/mount_point.h"
#include "base/service.h"
#include "daemon/frontends/fuse/device.h"
#include "daemon/frontends/fuse/kernel_mount.h"

struct attachment {
    struct mount *mount;
    struct kernel_mount *km; /* or NULL */
    bool has_failed;         /* it is tried again at the next reload */
    struct attachment *prev, *next;
};

struct fuse_frontend {
    uv_loop_t *loop;
    struct attachment *attachments;
    struct kernel_mount **closing;
    size_t closing_count;
    bool has_run_dir, has_started;
};

struct fuse_frontend *fuse_frontend_new(uv_loop_t *loop)
{
    struct fuse_frontend *frontend = NEW(struct fuse_frontend);
    frontend->loop = loop;
    return frontend;
}

static bool is_mounted(const struct fuse_frontend *frontend, const char *path)
{
    for (const struct attachment *each = frontend->attachments; each; each = each->next)
        if (each->km && strcmp(mount_path(each->mount), path) == 0)
            return true;
    return false;
}

static bool is_ours(void *context, const char *point)
{
    const struct fuse_frontend *frontend = context;
    for (const struct attachment *each = frontend->attachments; each; each = each->next)
        if (each->km && strcmp(mount_point_resolve(mount_path(each->mount)).text, point) == 0)
            return true;
    return false;
}

/* A daemon that did not get its run directory must leave that directory's mounts alone. */
static void clear_leftovers(struct fuse_frontend *frontend)
{
    devices_drop("fuse.");
    if (frontend->has_run_dir)
        mount_points_clear(device_run_dir().text, is_ours, frontend);
}

void fuse_frontend_close(struct fuse_frontend *frontend)
{
    if (!service_is_restarting())
        clear_leftovers(frontend);
    free(frontend->closing);
    free(frontend);
}

static struct attachment *attachment_of(const struct fuse_frontend *frontend,
                                        const struct mount *mount)
{
    struct attachment *found;
    DL_SEARCH_SCALAR(frontend->attachments, found, mount, mount);
    return found;
}

int fuse_frontend_attach(struct fuse_frontend *frontend, struct mount *mount,
                         const struct policy_mount *config, struct error_text *why)
{
    struct attachment *attachment = attachment_of(frontend, mount);
    frontend->has_run_dir = true;
    if (!config->fuse && config->write != WRITE_OFF && !frontend->has_started)
        device_clear_path(config->path); /* which its link is about to take */
    if (!attachment && !config->fuse)
        return 0;
    if (!attachment) {
        attachment = NEW(struct attachment);
        attachment->mount = mount;
        DL_APPEND(frontend->attachments, attachment);
    }
    attachment->has_failed = false;
    int err = !config->fuse || is_mounted(frontend, config->path)
                  ? 0
                  : kernel_mount_open(frontend->loop, mount, config, &attachment->km, why);
    if (attachment->km)
        kernel_mount_note_policy(attachment->km);
    return err < 0 ? error_set(why, err, "fuse: %s", why->text) : 0;
}

static void close_kernel_mount(struct fuse_frontend *frontend, struct attachment *attachment,
                               bool hands_over)
{
    kernel_mount_close(attachment->km, hands_over);
    APPEND(frontend->closing, frontend->closing_count) = attachment->km;
    attachment->km = NULL;
}

/* A mount that only stops has a successor, in this daemon or the next. If none comes, the
 * descriptors are dropped when the front end closes. */
void fuse_frontend_detach(struct fuse_frontend *frontend, struct mount *mount,
                          enum mount_state state)
{
    struct attachment *attachment = attachment_of(frontend, mount);
    if (!attachment)
        return;
    if (attachment->km)
        close_kernel_mount(frontend, attachment, state == MOUNT_STOPPED);
    LIST_TAKE_OUT(frontend->attachments, attachment);
    free(attachment);
}

void fuse_frontend_tick(struct fuse_frontend *frontend)
{
    for (struct attachment *each = frontend->attachments; each; each = each->next)
        if (each->km)
            kernel_mount_tick(each->km);
}

/* What was unmounted by hand stays so until the next reload. */
static void unmount_if_unsuited(struct fuse_frontend *frontend, struct attachment *attachment)
{
    const struct policy_mount *config = mount_config(attachment->mount);
    if (!attachment->km || kernel_mount_suits(attachment->km, config))
        return;
    if ((attachment->has_failed = kernel_mount_is_disconnected(attachment->km)))
        log_warning("mount %s: it was unmounted; `accel reload` mounts it again", config->path);
    close_kernel_mount(frontend, attachment, false);
}

static void mount_if_wanted(const struct fuse_frontend *frontend, struct attachment *attachment)
{
    const struct policy_mount *config = mount_config(attachment->mount);
    struct error_text why;
    if (attachment->km || !config->fuse || attachment->has_failed ||
        is_mounted(frontend, config->path))
        return;
    attachment->has_failed =
        kernel_mount_open(frontend->loop, attachment->mount, config, &attachment->km, &why) < 0;
    if (attachment->has_failed)
        log_error("mount %s: fuse: %s", config->path, why.text);
}

void fuse_frontend_advance(struct fuse_frontend *frontend, const struct node *node)
{
    if (!frontend->has_started && !node_is_stopping(node)) {
        frontend->has_started = true;
        clear_leftovers(frontend);
    }
    for (struct attachment *each = frontend->attachments; each; each = each->next) {
        unmount_if_unsuited(frontend, each);
        mount_if_wanted(frontend, each);
        if (each->km)
            kernel_mount_advance(each->km);
    }
    for (size_t i = frontend->closing_count; i-- > 0;)
        if (!kernel_mount_advance(frontend->closing[i]))
            frontend->closing[i] = frontend->closing[--frontend->closing_count];
}
