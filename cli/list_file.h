/* cli/list_file.h: reads a list of paths as people and programs write it, a part at a time. */
#pragma once

#include <stdbool.h>

/* Visits each line that is not blank, without the space around it. The items of a list that has
 * NULs between them, as `find -print0` writes it, are exact. The file is stdin for "-". Returns
 * false once it or `visit` has said what is wrong. */
typedef bool line_visitor(void *context, const char *line);
bool list_file_each_line(const char *file, line_visitor *visit, void *context);
