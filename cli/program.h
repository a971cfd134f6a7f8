/* cli/program.h: tells from a program's file whether the library can serve it. Nothing is run, and
 * the file is not trusted. */
#pragma once

#include "cli/findings.h"

/* `name` is looked for in PATH unless it holds a slash. Scripts are followed to their interpreter.
 */
void program_examine(struct findings *findings, const char *name);
