/* stdio, whose reads happen inside glibc. */
#include <locale.h>
#include <stdio_ext.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

static FILE *stream_in_tree(const char *name)
{
    FILE *stream = fopen(at(name), "r");
    NEED(stream);
    return stream;
}

CASE(opening)
{
    STREAMS(fopen(at("large.bin"), "rb"));
    STREAMS(fopen64(at("hello.txt"), "r"));
    STREAMS(fopen(at("small.bin"), "rm"));
    STREAMS(fopen(at("empty"), "rce"));
    STREAMS(fopen(at("dir"), "r"));
    STREAMS(fopen(at("missing"), "r"));
    STREAMS(fopen(at("hello.txt"), "q"));
    STREAMS(fdopen(open_in_tree("hello.txt"), "r"));
    STREAMS(fdopen(open_in_tree("hello.txt"), "w"));
    STREAMS(fdopen(open_in_tree("hello.txt"), "r+"));
    SHOW(fcntl(fileno(fopen(at("empty"), "re")), F_GETFD));
    SHOW(fcntl(fileno(fopen(at("empty"), "r")), F_GETFD));
}

CASE(reading)
{
    FILE *stream = stream_in_tree("lines.txt");
    char *line = NULL, word[16];
    size_t room = 0;
    SHOW(fscanf(stream, "%*s %15s\n", word));
    TEXT(word);
    TEXT(fgets(buffer, 100, stream));
    TEXT(fgets_chk(buffer, sizeof buffer, 5, stream));
    SHOW(getline(&line, &room, stream));
    SHOW(getdelim(&line, &room, '9', stream));
    SHOW(getc_unlocked(stream));
    SHOW(ungetc('!', stream));
    SHOW(ftell(stream));
    READS(fread_chk(buffer, sizeof buffer, 1, 10000, stream));
    READS(fread_unlocked(buffer, 1, sizeof buffer, stream));
    SHOW(feof(stream));
    SHOW(ferror(stream));
    SHOW(__freadable(stream) && !__fwritable(stream));
    SHOW(fputc('x', stream));
    SHOW(ferror(stream));
    free(line);
    SHOW(fclose(stream));
}

CASE(seeking)
{
    FILE *stream = stream_in_tree("large.bin");
    fpos_t place;
    SHOW(fseek(stream, -10, SEEK_END));
    SHOW(ftello(stream));
    READS(fread(buffer, 1, 100, stream));
    SHOW(fseeko64(stream, BLOCK - 3, SEEK_SET));
    SHOW(fgetpos(stream, &place));
    READS(fread(buffer, 1, 6, stream));
    SHOW(fseek(stream, -4, SEEK_CUR));
    SHOW(fgetc(stream));
    SHOW(fseek(stream, -1, SEEK_SET));
    SHOW(fsetpos(stream, &place));
    SHOW(fgetc(stream));
    rewind(stream);
    STREAMS(stream);
}

/* libstdc++ and NumPy mix a stream with its descriptor. */
CASE(the_descriptor_below)
{
    FILE *stream = stream_in_tree("small.bin");
    int fd = fileno(stream);
    SHOW(fileno_unlocked(stream));
    STATS(fstat(fd, &info));
    READS(read(fd, buffer, 10));
    READS(fread(buffer, 1, 10, stream));
    SHOW(fflush(stream));
    SHOW(lseek(fd, 0, SEEK_CUR));
    NEED(setvbuf(stream, NULL, _IONBF, 0) == 0);
    SHOW(fgetc(stream));
    SHOW(lseek(fd, 0, SEEK_CUR));
    FILE *second = fdopen(dup(fd), "r");
    SHOW(ftell(second));
    SHOW(fclose(stream));
    SHOW(fcntl(fd, F_GETFD));
    STREAMS(second);
}

/* The stream was made for a local file, and never sees the one that takes its place. */
CASE(a_descriptor_swapped_under_a_stream)
{
    FILE *local = fopen("/dev/null", "r"), *mounted = stream_in_tree("empty");
    NEED(local && dup2(open_in_tree("hello.txt"), fileno(local)) >= 0);
    STREAMS(local);
    NEED(dup2(open("/dev/zero", O_RDONLY), fileno(mounted)) >= 0);
    SHOW(fgetc(mounted));
}

CASE(freopen)
{
    FILE *stream = stream_in_tree("hello.txt");
    SHOW(fgetc(stream));
    SHOW(freopen(at("lines.txt"), "r", stream) == stream);
    SHOW(fileno(stream));
    TEXT(fgets(buffer, 100, stream));
    SHOW(freopen(NULL, "rb", stream) == stream);
    TEXT(fgets(buffer, 100, stream));
    SHOW(freopen("written", "w+", stream) == stream);
    SHOW(fputs("local", stream) >= 0 && fseek(stream, 0, SEEK_SET) == 0);
    TEXT(fgets(buffer, 100, stream));
    STREAMS(freopen64(at("small.bin"), "r", stream));
    STREAMS(freopen(at("missing"), "r", stream_in_tree("empty")));
    SHOW(dup(STDIN_FILENO));
}

CASE(standard_input)
{
    SHOW(freopen(at("lines.txt"), "r", stdin) == stdin);
    SHOW(fileno(stdin));
    SHOW(getchar());
    SHOW(fseek(stdin, -9, SEEK_END));
    TEXT(fgets(buffer, 100, stdin));
    NEED(dup2(open_in_tree("hello.txt"), STDIN_FILENO) == STDIN_FILENO);
    rewind(stdin);
    TEXT(fgets(buffer, 100, stdin));
    close(STDIN_FILENO);
    SHOW(open(at("small.bin"), O_RDONLY));
    __fpurge(stdin);
    STREAMS(stdin);
}

CASE(wide_characters)
{
    wchar_t text[32] = { 0 };
    NEED(setlocale(LC_ALL, "C.UTF-8"));
    FILE *stream = stream_in_tree("hello.txt");
    SHOW(fwide(stream, 0));
    SHOW(fgetwc(stream));
    SHOW(fwide(stream, 0) > 0);
    SHOW(ungetwc(L'é', stream));
    SHOW(getwc(stream));
    SHOW(fwscanf(stream, L"%31ls", text));
    DIGEST(text, sizeof text);
    SHOW(fgetws(text, 32, stream) == text);
    DIGEST(text, sizeof text);
    SHOW(fgetws_chk(text, 32, 3, stream) == text);
    DIGEST(text, sizeof text);
    SHOW(ftell(stream));
    rewind(stream);
    SHOW(fgetwc_unlocked(stream));
    SHOW(fclose(stream));

    stream = fopen(at("hello.txt"), "r,ccs=ISO-8859-1");
    SHOW(stream && fgetws(text, 32, stream));
    DIGEST(text, sizeof text);
    stream = stream_in_tree("hello.txt");
    SHOW(fwide(stream, 1) > 0);
    SHOW(getwc_unlocked(stream));
    stream = stream_in_tree("hello.txt");
    SHOW(fgetc(stream));
    SHOW(fwide(stream, 1) > 0);
}
