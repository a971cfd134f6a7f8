#include "preload/core/next.h"

#include <string.h>

struct next next;

void next_resolve(void)
{
    /* One string and no table of pointers, which the loader would have to relocate. */
#define NEXT_NAME(name) #name "\0"
    static const char names[] = NEXT_SYMBOLS(NEXT_NAME);
    char *field = (char *)&next;
    for (const char *name = names; *name; name += strlen(name) + 1, field += sizeof(void *)) {
        void *symbol = dlsym(RTLD_NEXT, name);
        memcpy(field, &symbol, sizeof symbol);
    }
}
