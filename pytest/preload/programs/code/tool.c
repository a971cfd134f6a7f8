/* A relocatable program: it prints where it is, and loads each library that it is given. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

int plugin_value(void);

int main(int count, char **words)
{
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return 1;
    printf("%s, run as %s: %d\n", self, words[0], plugin_value());
    for (int i = 1; i < count; i++)
        printf("%s: %s\n", words[i], dlopen(words[i], RTLD_NOW) ? "loaded" : "not loaded");
    return 0;
}
