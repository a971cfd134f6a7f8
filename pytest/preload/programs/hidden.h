/* pytest/preload/programs/hidden.h: entry points that programs import and today's headers do not
 * declare, under the names that the tests call them by. */
#pragma once

#include <stdio.h>
#include <sys/stat.h>
#include <wchar.h>

/* What _FORTIFY_SOURCE turns calls into. `room` is the size of the buffer. */
int open_2(const char *path, int flags) __asm__("__open_2");
int open64_2(const char *path, int flags) __asm__("__open64_2");
int openat_2(int directory, const char *path, int flags) __asm__("__openat_2");
int openat64_2(int directory, const char *path, int flags) __asm__("__openat64_2");
ssize_t read_chk(int fd, void *to, size_t size, size_t room) __asm__("__read_chk");
ssize_t pread_chk(int fd, void *to, size_t size, off_t from, size_t room) __asm__("__pread_chk");
ssize_t pread64_chk(int fd, void *to, size_t size, off_t from,
                    size_t room) __asm__("__pread64_chk");
ssize_t readlink_chk(const char *path, char *to, size_t size,
                     size_t room) __asm__("__readlink_chk");
ssize_t readlinkat_chk(int directory, const char *path, char *to, size_t size,
                       size_t room) __asm__("__readlinkat_chk");
char *realpath_chk(const char *path, char *to, size_t room) __asm__("__realpath_chk");
char *getcwd_chk(char *to, size_t size, size_t room) __asm__("__getcwd_chk");
size_t fread_chk(void *to, size_t room, size_t size, size_t count,
                 FILE *stream) __asm__("__fread_chk");
char *fgets_chk(char *to, size_t room, int size, FILE *stream) __asm__("__fgets_chk");
wchar_t *fgetws_chk(wchar_t *to, size_t room, int size, FILE *stream) __asm__("__fgetws_chk");

/* What stat compiled to before glibc 2.33, bound as a program from then binds it. */
#ifdef __x86_64__
#define OLD_SYMBOL(name, version) __asm__(".symver " #name ", __" #name "@GLIBC_" version)
enum { STAT_VERSION = 1 };
#else
#define OLD_SYMBOL(name, version) __asm__(".symver " #name ", __" #name "@GLIBC_2.17")
enum { STAT_VERSION = 0 };
#endif
#define OLD_FUNCTION(name, version, ...) \
    int name(int layout, __VA_ARGS__);   \
    OLD_SYMBOL(name, version)
OLD_FUNCTION(xstat, "2.2.5", const char *path, struct stat *to);
OLD_FUNCTION(xstat64, "2.2.5", const char *path, struct stat *to);
OLD_FUNCTION(lxstat, "2.2.5", const char *path, struct stat *to);
OLD_FUNCTION(lxstat64, "2.2.5", const char *path, struct stat *to);
OLD_FUNCTION(fxstat, "2.2.5", int fd, struct stat *to);
OLD_FUNCTION(fxstat64, "2.2.5", int fd, struct stat *to);
OLD_FUNCTION(fxstatat, "2.4", int directory, const char *path, struct stat *to, int flags);
OLD_FUNCTION(fxstatat64, "2.4", int directory, const char *path, struct stat *to, int flags);
