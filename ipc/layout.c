#include "ipc/layout.h"

#include <stdlib.h>
#include <string.h>

const char *layout_run_dir(void)
{
    const char *path = getenv(RUN_DIR_VARIABLE);
    return path && *path ? path : RUN_DIR_DEFAULT;
}

static void add_id_and_name(struct text *text, uint64_t mount, const char *name)
{
    text_add(text, "/");
    text_add_hex(text, mount);
    if (*name)
        text_add(text, "/");
    text_add(text, name);
}

void layout_mount_file(struct text *text, const char *run_dir, uint64_t mount, const char *name)
{
    text_add(text, run_dir);
    text_add(text, "/mounts");
    add_id_and_name(text, mount, name);
}

void layout_tier_file(struct text *text, const char *run_dir, unsigned tier, uint64_t mount,
                      const char *name)
{
    text_add(text, run_dir);
    text_add(text, "/tiers/");
    text_add_number(text, tier);
    add_id_and_name(text, mount, name);
}

void layout_code_dir(struct text *text, const char *run_dir, uint64_t mount)
{
    layout_tier_file(text, run_dir, CODE_TIER, mount, CODE_DIR_PREFIX);
    text_add_hex(text, mount);
}

uint64_t layout_user_id(uint64_t mount, uint32_t user)
{
    return mount ^ (user + UINT64_C(2)) * UINT64_C(0x9e3779b97f4a7c15);
}

void layout_user_code_dir(struct text *text, const char *run_dir, uint64_t mount, uint32_t user)
{
    layout_tier_file(text, run_dir, CODE_TIER, layout_user_id(mount, user), CODE_DIR_PREFIX);
    text_add_hex(text, mount);
}

const char *layout_cwd_marked(const char *link)
{
    uint64_t random;
    const char *path = strstr(link, CWD_MARKER);
    path = path ? path + strlen(CWD_MARKER) : NULL;
    return path && text_take_hex(&path, &random) ? path : NULL;
}
