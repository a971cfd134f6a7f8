/* Threads, signals, cancellation and small stacks. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>

#include "pytest/preload/programs/probe.h"

enum { THREADS = 4, FILES = 24 };

static atomic_bool stopping;
static atomic_uint total;
static int shared_fd;

static void start_threads(pthread_t *threads, int count, void *(*run)(void *))
{
    for (int i = 0; i < count; i++)
        NEED(pthread_create(&threads[i], NULL, run, NULL) == 0);
}

static void join_threads(pthread_t *threads, int count)
{
    for (int i = 0; i < count; i++)
        NEED(pthread_join(threads[i], NULL) == 0);
}

static void *read_some_files(void *nothing)
{
    for (int i = 0; i < FILES; i++)
        total += digest_file(numbered(i));
    return nothing;
}

CASE(a_crowd_misses_at_once)
{
    pthread_t threads[48];
    start_threads(threads, 48, read_some_files);
    join_threads(threads, 48);
    SHOW(total);
}

static void *read_shared(void *nothing)
{
    char piece[1000];
    for (long count; (count = read(shared_fd, piece, sizeof piece)) > 0;)
        total += digest(piece, count);
    return nothing;
}

CASE(threads_read_each_byte_once)
{
    pthread_t threads[THREADS];
    shared_fd = open_in_tree("large.bin");
    start_threads(threads, THREADS, read_shared);
    join_threads(threads, THREADS);
    SHOW(total);
    SHOW(lseek(shared_fd, 0, SEEK_CUR));
}

/* Numbers change hands quickly between files of the tree and a local one. */
static void *keep_busy(void *nothing)
{
    uint32_t expected = digest_file(at("hello.txt"));
    for (int i = 0; !stopping; i++) {
        NEED(digest_file(at("hello.txt")) == expected && digest_file("/dev/null") == 0);
        digest_file(numbered(i));
        DIR *directory = opendir(at("dir"));
        NEED(directory && readdir(directory) && closedir(directory) == 0);
    }
    return nothing;
}

CASE(fork_among_readers)
{
    pthread_t threads[THREADS];
    start_threads(threads, THREADS, keep_busy);
    for (int i = 0; i < 25; i++) {
        pid_t child = fork();
        if (child == 0)
            _exit((int)(digest_file(numbered(MANY - 1 - i)) % 100));
        WAITS(child);
    }
    stopping = true;
    join_threads(threads, THREADS);
}

static void do_nothing(void)
{
}

/* fork moves the offset into the kernel while the readers are using it. */
CASE(fork_under_a_shared_offset)
{
    for (int round = 0; round < 10; round++) {
        pthread_t threads[2];
        shared_fd = open_in_tree("large.bin");
        start_threads(threads, 2, read_shared);
        WAITS(in_child(do_nothing));
        join_threads(threads, 2);
        SHOW(atomic_exchange(&total, 0));
        close(shared_fd);
    }
}

static atomic_int handled;

static void read_in_handler(int number)
{
    int error = errno;
    if (number == SIGALRM && handled < FILES)
        total += digest_file(numbered(handled++));
    errno = error;
}

static void set_timer(long microseconds)
{
    struct timeval period = { 0, microseconds };
    NEED(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL) == 0);
}

/* No SA_RESTART: a disk never gives EINTR, so programs do not expect it. */
CASE(handlers_interrupt_misses)
{
    NEED(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = read_in_handler }, NULL) == 0);
    set_timer(300);
    uint32_t large = digest_file(at("large.bin"));
    for (int i = 0; handled < FILES; i++)
        digest_file(numbered(FILES + i % FILES));
    set_timer(0);
    SHOW(large);
    SHOW(total);
}

CASE(signals_are_left_as_they_were)
{
    sigset_t before, after;
    sigprocmask(SIG_BLOCK, NULL, &before);
    OPENS(open(at("large.bin"), O_RDONLY));
    sigprocmask(SIG_BLOCK, NULL, &after);
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction action;
        NEED(sigaction(number, NULL, &action) == 0);
        NEED(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
        NEED(sigismember(&before, number) == sigismember(&after, number));
    }
    NEED(stat("/proc/self/task", &info) == 0);
    SHOW(info.st_nlink); /* counts the threads */
}

static sigjmp_buf way_out;

static void jump_out(int number)
{
    siglongjmp(way_out, number);
}

/* The old way to put a time limit on a call. Each jump abandons one, wherever it had got to. */
CASE(handlers_jump_out_of_calls)
{
    static volatile int jumps;
    int fd = open_in_tree("large.bin");
    NEED(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = jump_out }, NULL) == 0);
    sigsetjmp(way_out, true);
    if (jumps++ < 100) {
        NEED(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 200 }, NULL) == 0);
        for (;;) {
            NEED(lseek(fd, jumps * 40000L, SEEK_SET) > 0 && read(fd, buffer, 100) == 100);
            NEED(stat(numbered(jumps), &info) == 0);
        }
    }
    NEED(lseek(fd, 0, SEEK_SET) == 0);
    OPENS(fd);
    OPENS(open(at("small.bin"), O_RDONLY));
}

static void *read_until_cancelled(void *nothing)
{
    char piece[100];
    for (off_t offset = 0; pread(shared_fd, piece, sizeof piece, offset) > 0; total++)
        offset = (offset + BLOCK) % (LARGE - 1);
    return nothing;
}

static void *wait_for_input(void *fd)
{
    char byte;
    return read(*(int *)fd, &byte, 1) < 0 ? NULL : fd;
}

static void cancel(pthread_t thread)
{
    void *result;
    NEED(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
    SHOW(result == PTHREAD_CANCELED);
}

CASE(cancellation)
{
    pthread_t thread;
    int ends[2];
    shared_fd = open_in_tree("large.bin");
    for (unsigned reads = 0; reads < 8; reads++) {
        total = 0;
        start_threads(&thread, 1, read_until_cancelled);
        while (total < reads)
            sched_yield();
        cancel(thread);
    }
    NEED(pipe(ends) == 0 && pthread_create(&thread, NULL, wait_for_input, ends) == 0);
    cancel(thread);
    OPENS(shared_fd);
}

static void *use_little_stack(void *nothing)
{
    total += digest_file(at("dir/deep/../inner.txt"));
    NEED(stat(at("missing"), &info) < 0 && stat("/missing", &info) < 0 && chdir(at("dir")) == 0);
    total += digest_file("../small.bin");
    NEED(closedir(opendir("deep")) == 0 && fclose(fopen("inner.txt", "r")) == 0);
    total += digest(mmap(NULL, LARGE, PROT_READ, MAP_SHARED, open_in_tree("large.bin"), 0), LARGE);
    return nothing;
}

CASE(the_smallest_thread_stack)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    NEED(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    NEED(pthread_create(&thread, &attributes, use_little_stack, NULL) == 0);
    join_threads(&thread, 1);
    SHOW(total);
}

CASE(a_small_signal_stack)
{
    /* 8 KiB beyond the kernel's own frame, above pages that fault. */
    size_t size = sysconf(_SC_MINSIGSTKSZ) + 8192;
    char *area = mmap(NULL, PAGES + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    NEED(mprotect(area + PAGES, size, PROT_READ | PROT_WRITE) == 0);
    NEED(sigaltstack(&(stack_t){ .ss_sp = area + PAGES, .ss_size = size }, NULL) == 0);
    struct sigaction action = { .sa_handler = read_in_handler, .sa_flags = SA_ONSTACK };
    NEED(sigaction(SIGALRM, &action, NULL) == 0 && raise(SIGALRM) == 0);
    SHOW(total);
}
