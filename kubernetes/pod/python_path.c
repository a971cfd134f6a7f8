/* kubernetes/pod/python_path.c: a library that puts look-ahead on a pod's PYTHONPATH, as `accel
 * run` does for a job. A variable in the pod's spec could not, since it would hide the image's own.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kubernetes/common/names.h"

#define PREFIX "PYTHONPATH="
#define STARTUP POD_SUPPORT "/accel-python/startup"

/* It does without setenv, for which bash has a function of its own that does not work this early.
 */
__attribute__((constructor)) static void add_to_python_path(void)
{
    size_t count = 0, place = (size_t)-1;
    for (; environ && environ[count]; count++)
        if (strcmp(environ[count], "ACCEL_LOOKAHEAD=0") == 0)
            return;
        else if (strncmp(environ[count], PREFIX, strlen(PREFIX)) == 0)
            place = count;
    const char *old = place < count ? environ[place] + strlen(PREFIX) : "";
    if (count == 0 || strstr(old, STARTUP))
        return;
    char **list = calloc(1, (count + 2) * sizeof *list + sizeof(PREFIX STARTUP ":") + strlen(old));
    if (!list)
        return;
    memcpy(list, environ, count * sizeof *list);
    char *variable = list[place < count ? place : count] = (char *)(list + count + 2);
    /* An empty entry would stand for the working directory. */
    stpcpy(stpcpy(stpcpy(variable, PREFIX STARTUP), *old ? ":" : ""), old);
    environ = list;
}
