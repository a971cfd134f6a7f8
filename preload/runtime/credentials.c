#include "preload/runtime/credentials.h"

#include "preload/runtime/procfs.h"
#include "preload/runtime/slab.h"

enum {
    GROUPS_IN_SCRATCH = PATH_MAX / sizeof(gid_t),
    GROUPS_SIZE_MAX = NGROUPS_MAX * sizeof(gid_t)
};

int credentials_take(struct caller *caller, bool is_real)
{
    *caller = (struct caller){ .uid = (uid_t)(is_real ? sys(getuid) : sys(geteuid)),
                               .gid = (gid_t)(is_real ? sys(getgid) : sys(getegid)) };
    gid_t *groups = scratch_take();
    long count = groups ? sys(getgroups, GROUPS_IN_SCRATCH, groups) : -ENOMEM;
    if (count < 0) {
        scratch_give(groups);
        groups = sys_map_zeros(GROUPS_SIZE_MAX);
        count = groups ? sys(getgroups, NGROUPS_MAX, groups) : -ENOMEM;
        if (groups && count <= (long)GROUPS_IN_SCRATCH) {
            sys(munmap, groups, GROUPS_SIZE_MAX);
            count = -ENOMEM;
        }
    }
    if (count < 0)
        return (int)count;
    caller->groups = groups;
    caller->group_count = (size_t)count;
    return 0;
}

void credentials_end(const struct caller *caller)
{
    if (caller->group_count > GROUPS_IN_SCRATCH)
        sys(munmap, caller->groups, GROUPS_SIZE_MAX);
    else
        scratch_give((void *)caller->groups);
}

uint64_t credentials_hash(void)
{
    struct caller caller;
    credentials_take(&caller, false);
    uint64_t groups = index_hash((const char *)caller.groups, caller.group_count * sizeof(gid_t));
    credentials_end(&caller);
    return groups ^ ((uint64_t)caller.uid << 32 | caller.gid);
}

/* Only a map that changes nothing can cover every id. */
bool credentials_are_mapped(void)
{
    SCRATCH_OR_RETURN(map, true);
    return read_proc_file("/proc/self/uid_map", 0, map.data) > 0 &&
           !strstr(map.data, " 4294967295\n");
}
