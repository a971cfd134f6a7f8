/* A library that needs another beside it, and reads data from its own directory. */
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

int base_value(void);

int plugin_value(void)
{
    Dl_info self;
    char path[PATH_MAX];
    if (!dladdr((void *)plugin_value, &self))
        return -1;
    snprintf(path, sizeof path, "%s/../share/letter", dirname(strdupa(self.dli_fname)));
    FILE *data = fopen(path, "r");
    if (!data)
        return -2;
    int letter = fgetc(data);
    fclose(data);
    return 1000 * letter + base_value();
}

/* A bare name is looked for along the RUNPATH of the library that asks. */
int plugin_finds(const char *name)
{
    return dlopen(name, RTLD_NOW) != NULL;
}
