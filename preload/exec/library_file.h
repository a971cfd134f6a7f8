/* preload/exec/library_file.h: the real file that the dynamic loader is given for a library.
 *
 * The loader knows a library by the name that it was asked for, which is often a link: libz.so.1
 * for libz.so.1.3. It also looks for that library's own neighbours beside the link. So a library
 * that is reached through links on a mount gets an *alias*: a real link to its copy, at the place
 * that the name has in a code directory of this user's. */
#pragma once

#include "preload/path/route.h"

/* Follows the links of a route that has a name, and sets the empty `real`. */
int library_file_find(struct route *route, struct text *real);
