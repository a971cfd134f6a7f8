/* cli/commands/flush.c: `accel flush`. */
#include "cli/flush.h"

#include "base/path.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/paths.h"

static bool flush_path(struct flush *flush, const struct table *table, const char *given)
{
    struct path_text path = { "" };
    struct error_text why;
    if (paths_resolve(table, given, &path, &why) < 0) {
        log_error("%s", why.text);
        return false;
    }
    const struct table_mount *mount = mount_holding(table, path.text);
    if (!mount)
        log_error("%s: it is outside every mount; `accel status` lists them", SHOW(given));
    return mount && (!mount->is_writable ||
                     flush_mount(flush, mount, path_below(path.text, mount->path), true));
}

static int run_flush(const struct arguments *arguments)
{
    struct flush flush = { .timeout_ms = arguments->number[FLAG_TIMEOUT] };
    struct table *table = NULL;
    struct error_text why;
    if (client_find_daemon(&why) < 0 || mounts_load(&table, &why) < 0)
        return fail_with(&why);
    bool is_done = arguments->operand_count || flush_all(&flush);
    for (size_t i = 0; i < arguments->operand_count; i++)
        is_done &= flush_path(&flush, table, arguments->operands[i]);
    free(table);
    if (flush.open_files)
        log_warning("%s file%s still open for writing; what is not synced goes up at the close",
                    COUNT_TEXT(flush.open_files), flush.open_files == 1 ? " is" : "s are");
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command flush_command = {
    .name = "flush",
    .usage = "[--timeout TIME] [PATH]...",
    .summary = "Wait until what was written has reached its source",
    .details =
        "Covers every file that was closed or synced by now, on each mount that you may write\n"
        "to, or below the paths. Uploads that have failed are tried again at once. Exits 1,\n"
        "and says what is left, if one fails again or somebody else changed the object.",
    .flags = { { FLAG_TIMEOUT, "Stop waiting after this long, and exit 1; the uploads go on" } },
    .operands_max = SIZE_MAX,
    .run = run_flush,
};
