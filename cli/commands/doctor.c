/* cli/commands/doctor.c: `accel doctor`. */
#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/path.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/commands/program_check.h"
#include "cli/commands/source_check.h"
#include "cli/install.h"
#include "cli/nodes.h"
#include "cli/output.h"
#include "ipc/arena.h"
#include "ipc/layout.h"

#define SHM_FREE_MIN (512 * MiB)

static void check_library(struct checks *checks)
{
    struct error_text why;
    struct path_text library;
    const char *disable = environment_get("ACCEL_DISABLE");
    if (install_find(LIBRARY_NAME, &library, &why) < 0)
        check_failed(checks, "library", "%s", why.text);
    else if (disable && strcmp(disable, "0") != 0)
        check_warned(checks, "library", "ACCEL_DISABLE is set, so programs see no mount; unset it");
    else
        check_passed(checks, "library", "%s", library.text);
}

/* The run directory's file system, or that of the directory where it would be made. */
static bool run_dir_file_system(struct statfs *fs)
{
    struct path_text path = absolute_path(layout_run_dir());
    while (statfs(path.text[0] ? path.text : "/", fs) < 0) {
        if (!path.text[0])
            return false;
        path.text[path_parent_length(path.text, strlen(path.text))] = '\0';
    }
    return true;
}

static void check_shared_memory(struct checks *checks)
{
    struct statfs fs;
    if (statfs("/dev/shm", &fs) < 0) {
        check_warned(checks, "memory", "cannot use /dev/shm: %s; mount a tmpfs there",
                     strerror(errno));
    } else {
        uint64_t unit = (uint64_t)fs.f_frsize, free_bytes = fs.f_bavail * unit;
        bool tight = free_bytes < SHM_FREE_MIN;
        checks_add(checks, tight ? VERDICT_WARNING : VERDICT_OK, "memory",
                   "/dev/shm has %s free of %s%s", SIZE_TEXT(free_bytes),
                   SIZE_TEXT(fs.f_blocks * unit),
                   tight ? ", which is little for the memory tier and a DataLoader's batches; "
                           "enlarge it (docker run --shm-size)"
                         : "");
    }
    if (run_dir_file_system(&fs) && fs.f_type != TMPFS_MAGIC)
        check_warned(checks, "memory",
                     "%s is not on a tmpfs, so the memory tier is a disk's; set %s to a directory "
                     "in /dev/shm",
                     layout_run_dir(), RUN_DIR_VARIABLE);
}

static json_t *check_daemon(struct checks *checks)
{
    struct error_text why;
    json_t *status = NULL;
    if (client_status(0, CLIENT_PATIENCE_MS, &status, &why) < 0)
        check_failed(checks, "daemon", "%s", why.text);
    else if (strcmp(get_string(status, "release"), ACCEL_VERSION) != 0)
        check_warned(checks, "daemon",
                     "it is version %s, and this command is " ACCEL_VERSION "; restart it",
                     SHOW_FIELD(status, "release"));
    else
        check_passed(checks, "daemon", "pid %" PRIu64 " serves in %s", get_number(status, "pid"),
                     layout_run_dir());
    return status;
}

static bool tier_file_system(size_t number, struct statvfs *fs)
{
    return statvfs(PATH_OF("%s/tiers/%zu", layout_run_dir(), number), fs) == 0;
}

static void check_tier(struct checks *checks, const json_t *tier, size_t number)
{
    uint64_t used = get_number(tier, "used_bytes");
    struct statvfs fs;
    if (!tier_file_system(number, &fs))
        check_warned(checks, "tier",
                     "%s is out of reach from here, so its hits go through the daemon; mount it at "
                     "the same path",
                     SHOW_FIELD(tier, "path"));
    else if (number == CODE_TIER && fs.f_flag & ST_NOEXEC)
        check_warned(checks, "tier",
                     "%s is mounted noexec, so programs and libraries on a mount cannot run; make "
                     "another disk the first",
                     SHOW_FIELD(tier, "path"));
    else if (number == 0 && used > 32 * BLOCK_SIZE && get_number(tier, "huge_page_bytes") == 0)
        check_warned(checks, "tier",
                     "%s has no huge pages, so hits are slower than they could be; they need "
                     "Linux 6.1 and transparent huge pages",
                     SHOW_FIELD(tier, "path"));
    else
        check_passed(checks, "tier", "%s holds %s of %s", SHOW_FIELD(tier, "path"), SIZE_TEXT(used),
                     SIZE_FIELD(tier, "size_bytes"));
}

/* With `memory` alone, code goes to a private directory, which the status lists as no tier. */
static void check_tiers(struct checks *checks, const json_t *tiers)
{
    size_t i;
    const json_t *tier;
    json_array_foreach(tiers, i, tier)
        check_tier(checks, tier, i);
    struct statvfs fs;
    if (tiers && json_array_size(tiers) <= CODE_TIER && tier_file_system(CODE_TIER, &fs) &&
        fs.f_flag & ST_NOEXEC)
        check_warned(checks, "tier",
                     "the daemon's private directory is mounted noexec, so programs and libraries "
                     "on a mount cannot run; give the daemon another TMPDIR, or set cache.disks");
}

/* `probe` is NULL for a user who may not probe. */
static void check_writes(struct checks *checks, const json_t *mount, const json_t *probe)
{
    uint64_t failed = get_number(mount, "failed_uploads");
    const json_t *first = json_array_get(json_object_get(mount, "write_problems"), 0);
    if (failed)
        check_failed(checks, "write", "%s: %s upload%s failed, such as that of %s: %s",
                     SHOW_FIELD(mount, "path"), COUNT_TEXT(failed), plural(failed),
                     SHOW_FIELD(first, "path"), SHOW_FIELD(first, "reason"));
    else if (*get_string(probe, "write_problem"))
        check_failed(checks, "write", "%s cannot be written: %s", SHOW_FIELD(mount, "path"),
                     SHOW_FIELD(probe, "write_problem"));
    else if (*get_string(probe, "removal_problem"))
        check_warned(checks, "write",
                     "%s takes files but lets none be removed or renamed, so %s is left there: %s",
                     SHOW_FIELD(mount, "path"), SHOW_FIELD(probe, "written"),
                     SHOW_FIELD(probe, "removal_problem"));
    else if (*get_string(probe, "written"))
        check_passed(checks, "write", "%s can be written", SHOW_FIELD(mount, "path"));
}

static void check_source(struct checks *checks, json_t *mount)
{
    struct error_text why;
    json_t *probe = NULL;
    char *name = xformat("%s <- %s", SHOW_FIELD(mount, "path"), SHOW_FIELD(mount, "source"));
    int err = client_ask("probe", json_pack("{ss}", "path", get_string(mount, "path")), NULL, NULL,
                         &probe, &why);
    bool works = err == 0 && !*get_string(probe, "problem");
    if (err == 0)
        checks_add(checks, works ? VERDICT_OK : VERDICT_WARNING, "credentials", "%s: %s%s",
                   SHOW_FIELD(mount, "path"), SHOW_FIELD(probe, "identity"),
                   works ? "" : "; not confirmed");
    if (err == -EACCES)
        check_warned(checks, "source",
                     "%s: not tried; only the daemon's user and root may probe a source", name);
    else if (!works)
        check_failed(checks, "source", "%s: %s", name,
                     err < 0 ? why.text : SHOW_FIELD(probe, "problem"));
    else if (get_flag(probe, "empty"))
        check_warned(checks, "source", "%s is empty; check the prefix", name);
    else
        check_passed(checks, "source", "%s answers", name);
    check_writes(checks, mount, probe);
    json_decref(probe);
    free(name);
}

/* Returns whether all is well with the node. */
static bool check_node(struct checks *checks, const json_t *status, const json_t *node)
{
    const char *address = get_string(node, "address");
    if (json_object_get(node, "problem")) {
        check_failed(checks, "member", "%s at %s: %s", SHOW_FIELD(node, "name"), SHOW(address),
                     SHOW_FIELD(node, "problem"));
        return false;
    }
    bool is_fine = strcmp(get_string(node, "release"), get_string(status, "release")) == 0;
    if (!is_fine)
        check_warned(checks, "member", "%s runs version %s, and this node %s; upgrade the older",
                     SHOW_FIELD(node, "name"), SHOW_FIELD(node, "release"),
                     SHOW_FIELD(status, "release"));
    size_t i;
    const json_t *mount;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        if (nodes_mount_figures(node, mount))
            continue;
        check_warned(checks, "member",
                     "%s does not mount %s, so the blocks that it owns come from the source; give "
                     "every node the same `source`",
                     SHOW_FIELD(node, "name"), SHOW_FIELD(mount, "source"));
        is_fine = false;
    }
    return is_fine;
}

static void check_cluster(struct checks *checks, const json_t *status)
{
    const json_t *cluster = json_object_get(status, "cluster"), *node;
    if (!cluster)
        return;
    if (*get_string(cluster, "problem"))
        check_warned(checks, "cluster", "%s", SHOW_FIELD(cluster, "problem"));
    struct error_text why;
    json_t *cluster_status = NULL;
    if (client_cluster_status(CLIENT_PATIENCE_MS, &cluster_status, &why) < 0) {
        check_failed(checks, "cluster", "%s", why.text);
        return;
    }
    size_t i, fine = 0, count = json_array_size(json_object_get(cluster_status, "nodes"));
    json_array_foreach(json_object_get(cluster_status, "nodes"), i, node)
        fine += check_node(checks, cluster_status, node);
    if (count == 1)
        check_warned(checks, "cluster",
                     "%s has found no other member; check `cluster` in the policy, and that the "
                     "others run",
                     SHOW_FIELD(cluster, "name"));
    else if (fine == count)
        check_passed(checks, "cluster",
                     "%zu members answer, agree on the ring and mount these sources", count);
    json_decref(cluster_status);
}

static void check_setup(struct checks *checks, const char *program)
{
    check_library(checks);
    check_shared_memory(checks);
    json_t *status = check_daemon(checks), *item;
    check_tiers(checks, json_object_get(status, "tiers"));
    size_t i;
    json_array_foreach(json_object_get(status, "mounts"), i, item)
        check_source(checks, item);
    check_cluster(checks, status);
    json_decref(status);
    if (program)
        program_check(checks, program);
}

static int run_doctor(const struct arguments *arguments)
{
    const char *program = arguments->operand_count ? arguments->operands[0] : NULL;
    char *url = arguments->text[FLAG_SOURCE], *policy = arguments->text[FLAG_CONFIG];
    if (url ? program != NULL : policy || arguments->has[FLAG_WRITE]) {
        log_error(url ? "--source checks a store and no program; run doctor once for each"
                      : "--write and --config are for checking a store; name it with --source URL");
        return EXIT_USAGE;
    }
    if (program && strchr(program, '/'))
        install_preload_self_for(program, arguments->argv);
    struct checks checks = { .kept = arguments->has[FLAG_JSON] ? json_array() : NULL };
    int interruption = 0;
    if (url)
        interruption = source_check(&checks, url, policy, arguments->has[FLAG_WRITE]);
    else
        check_setup(&checks, program);
    if (checks.kept)
        print_json(json_pack("{sb so}", "ok", !checks.failed, "checks", checks.kept));
    if (interruption) { /* so that a shell's loop ends too */
        fflush(stdout);
        signal(interruption, SIG_DFL);
        raise(interruption);
    }
    return checks.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "[--json] [PROGRAM | --source URL [--write] [-c FILE]]",
    .summary = "Check the set-up, a program or a store",
    .details = "Checks the library, /dev/shm, the daemon, its tiers, each source with the\n"
               "daemon's credentials, and each member of the cluster. PROGRAM is read, not run,\n"
               "to see whether it can be preloaded. Exits 1 if a check fails.\n"
               "To try a policy with no daemon running: accel run -q -c FILE -- accel doctor\n"
               "With --source it needs no daemon, and checks only that store: who you are to it,\n"
               "what it supports, and how fast it is. It reads up to 300 MiB.",
    .flags = { { FLAG_JSON, "Print JSON" },
               { FLAG_SOURCE, "Check this store, with your own environment" },
               { FLAG_WRITE, "Also write 17 MiB there, under a new prefix, and remove it" },
               { FLAG_CONFIG, "Use the settings of this policy's mount that covers URL" } },
    .operands_max = 1,
    .run = run_doctor,
};
