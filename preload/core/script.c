#include "preload/core/script.h"

#include <string.h>

#include "base/sys.h"
#include "preload/core/hidden.h"

#define BLANKS " \t"

bool head_read(struct head *head, const char *real_path)
{
    *head = (struct head){ 0 };
    int fd = brief_open(real_path, O_RDONLY | O_NONBLOCK, 0);
    long size = fd < 0 ? fd : sys(pread64, fd, head->bytes, sizeof head->bytes - 1, 0);
    brief_close(fd);
    return size >= 0;
}

bool head_is_script(struct head *head)
{
    if (head->bytes[0] != '#' || head->bytes[1] != '!')
        return false;
    char *line = head->bytes + 2, *end = line + strcspn(line, "\n");
    while (end > line && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    line += strspn(line, BLANKS);
    char *gap = line + strcspn(line, BLANKS);
    head->interpreter = line;
    head->argument = *gap ? gap + strspn(gap, BLANKS) : NULL;
    *gap = '\0';
    return *line;
}
