/* preload/core/script.h: the first line of a program, as the kernel reads it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct head {
    char bytes[257]; /* the kernel looks at 256; zeros follow a shorter file */
    const char *interpreter, *argument;
};

bool head_read(struct head *head, const char *real_path);

/* Whether it is a "#!" line. If so, this sets the interpreter, and the argument or NULL. */
bool head_is_script(struct head *head);
