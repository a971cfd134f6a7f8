/* cli/commands/top.c: `accel top`. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/flush.h"
#include "cli/output.h"

#define HOME_AND_CLEAR "\033[H\033[J"
#define ROW "%-8.8s %-15s %-7s %10s %8s %7s %7s %10s %10s  %s%s"

enum { INTERVAL_DEFAULT_MS = 1000, NAME_COLUMNS = 15 };

struct sample {
    json_t *jobs;    /* every job on every mount, by "ID MOUNT" */
    json_t *uploads; /* the figures of each mount that changes its source, by its path */
    uint64_t ms;
};

static void add_uploads(struct sample *sample, json_t *mount)
{
    static const char *const fields[] = { "path", "dirty_bytes", "pending_changes",
                                          "failed_uploads", "oldest_pending_ms" };
    if (!text_same(get_string(mount, "write"), "back") &&
        !text_same(get_string(mount, "write"), "through"))
        return;
    json_t *figures = json_pack("{sI}", "uploaded_bytes", (json_int_t)sent_bytes(mount));
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        json_object_set(figures, fields[i], json_object_get(mount, fields[i]));
    json_object_set_new(sample->uploads, get_string(mount, "path"), figures);
}

static void free_sample(struct sample *sample)
{
    json_decref(sample->jobs);
    json_decref(sample->uploads);
}

static bool take_sample(struct sample *sample)
{
    struct error_text why;
    json_t *status = NULL, *mount, *job;
    if (client_status(0, CLIENT_PATIENCE_MS, &status, &why) < 0) {
        log_error("%s", why.text);
        return false;
    }
    *sample = (struct sample){ json_object(), json_object(), clock_ms() };
    size_t i, j;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        add_uploads(sample, mount);
        json_array_foreach(json_object_get(mount, "jobs"), j, job) {
            char *key = xformat("%s %s", get_string(job, "id"), get_string(mount, "path"));
            json_object_set(job, "mount", json_object_get(mount, "path"));
            json_object_set(sample->jobs, key, job);
            free(key);
        }
    }
    json_decref(status);
    return true;
}

static double growth(const json_t *job, const json_t *before, const char *key)
{
    uint64_t now = get_number(job, key);
    return (double)(now - MIN(now, get_number(before, key)));
}

static void add_rates(json_t *job, const json_t *before, double seconds)
{
    double hits = growth(job, before, "hits"), reads = hits + growth(job, before, "misses");
    double write_us = growth(job, before, "write_wait_us");
    double wait_us =
        growth(job, before, "data_wait_us") + growth(job, before, "metadata_wait_us") + write_us;
    json_object_set_new(job, "written_bytes_per_second",
                        json_real(growth(job, before, "written_bytes") / seconds));
    json_object_set_new(job, "write_wait_seconds_per_second", json_real(write_us / 1e6 / seconds));
    json_object_set_new(job, "read_bytes_per_second",
                        json_real(growth(job, before, "read_bytes") / seconds));
    json_object_set_new(job, "opens_per_second", json_real(growth(job, before, "opens") / seconds));
    json_object_set_new(job, "wait_seconds_per_second", json_real(wait_us / 1e6 / seconds));
    json_object_set_new(job, "recent_hit_ratio", reads > 0 ? json_real(hits / reads) : json_null());
}

static double get_real(const json_t *job, const char *key)
{
    return json_real_value(json_object_get(job, key));
}

/* Running jobs first; among them those that wait now, have waited most, and read most. */
static int compare_jobs(const void *left, const void *right)
{
    static const char *const keys[] = { "wait_seconds_per_second", "read_bytes_per_second" };
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    int order = get_flag(b, "running") - get_flag(a, "running");
    if (order == 0)
        order = (get_number(b, "waiting") > 0) - (get_number(a, "waiting") > 0);
    for (size_t i = 0; i < ARRAY_LEN(keys) && order == 0; i++)
        order = (get_real(a, keys[i]) < get_real(b, keys[i])) -
                (get_real(a, keys[i]) > get_real(b, keys[i]));
    return order ? order : strcmp(get_string(a, "id"), get_string(b, "id"));
}

static double seconds_between(const struct sample *before, const struct sample *now)
{
    return (double)MAX(now->ms - before->ms, 1) / 1000;
}

static json_t *list_uploads(const struct sample *now, const struct sample *before)
{
    json_t *list = json_array(), *figures;
    const char *path;
    json_object_foreach(now->uploads, path, figures) {
        double sent = growth(figures, json_object_get(before->uploads, path), "uploaded_bytes");
        json_object_set_new(figures, "uploaded_bytes_per_second",
                            json_real(sent / seconds_between(before, now)));
        json_array_append(list, figures);
    }
    return list;
}

static json_t *rank_jobs(const struct sample *now, const struct sample *before)
{
    json_t **jobs = xmalloc(json_object_size(now->jobs) * sizeof(json_t *)), *job;
    size_t count = 0;
    const char *key;
    json_object_foreach(now->jobs, key, job) {
        add_rates(job, json_object_get(before->jobs, key), seconds_between(before, now));
        jobs[count++] = job;
    }
    qsort(jobs, count, sizeof(json_t *), compare_jobs);
    json_t *ranked = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(ranked, jobs[i]);
    free(jobs);
    return ranked;
}

/* Cuts valid UTF-8 to a number of bytes, between characters. */
static char *cut(char *text, size_t bytes)
{
    if (strlen(text) > bytes) {
        while (bytes > 0 && (text[bytes] & 0xc0) == 0x80)
            bytes--;
        text[bytes] = '\0';
    }
    return text;
}

static void print_job(const json_t *job, unsigned columns)
{
    struct shown name = show_string(json_object_get(job, "name"));
    bool waiting = get_number(job, "waiting") > 0;
    char wait[32], hit_ratio[32] = "-";
    snprintf(wait, sizeof wait, "%.2f", get_real(job, "wait_seconds_per_second"));
    if (json_typeof(json_object_get(job, "recent_hit_ratio")) == JSON_REAL)
        snprintf(hit_ratio, sizeof hit_ratio, "%.1f%%", 100 * get_real(job, "recent_hit_ratio"));
    bool is_saving = 2 * get_real(job, "write_wait_seconds_per_second") >
                     get_real(job, "wait_seconds_per_second");
    const char *state = waiting                     ? "waiting"
                        : !get_flag(job, "running") ? "ended"
                        : is_saving                 ? "saving"
                                                    : "running";
    char progress[96] = "";
    if (get_number(job, "mapping_bytes"))
        snprintf(progress, sizeof progress,
                 "mmap %s of %s: ", SIZE_FIELD(job, "mapping_cached_bytes"),
                 SIZE_FIELD(job, "mapping_bytes"));
    char *row =
        xformat(ROW, SHOW_FIELD(job, "id"), cut(name.text, NAME_COLUMNS), state,
                SIZE_TEXT((uint64_t)get_real(job, "read_bytes_per_second")),
                COUNT_TEXT((uint64_t)get_real(job, "opens_per_second")), hit_ratio, wait,
                SIZE_FIELD(job, "read_bytes"), SIZE_FIELD(job, "written_bytes"), progress,
                SHOW_FIELD(job, *get_string(job, "waiting_path") ? "waiting_path" : "mount"));
    puts(cut(row, columns));
    free(row);
}

static void print_jobs(const json_t *jobs, const struct screen *screen)
{
    char *heading = xformat(ROW, "JOB", "PROGRAM", "STATE", "READ/s", "FILES/s", "HITS", "WAIT/s",
                            "READ", "WRITTEN", "", "MOUNT, OR WAITING FOR");
    puts(cut(heading, screen->columns));
    free(heading);
    for (size_t i = 0; i < json_array_size(jobs) && i + 2 < screen->rows; i++)
        print_job(json_array_get(jobs, i), screen->columns);
    if (json_array_size(jobs) == 0)
        puts("no job is using a mount");
}

static void print_uploads(const json_t *figures, unsigned columns)
{
    char *line =
        xformat("%s: uploading %s/s; %s sent, %s dirty; %s pending, %s failed, the oldest for %s",
                SHOW_FIELD(figures, "path"),
                SIZE_TEXT((uint64_t)get_real(figures, "uploaded_bytes_per_second")),
                SIZE_FIELD(figures, "uploaded_bytes"), SIZE_FIELD(figures, "dirty_bytes"),
                COUNT_FIELD(figures, "pending_changes"), COUNT_FIELD(figures, "failed_uploads"),
                DURATION_TEXT(get_number(figures, "oldest_pending_ms")));
    puts(cut(line, columns));
    free(line);
}

static void show(json_t *jobs, json_t *uploads, bool json)
{
    struct screen screen = { UINT_MAX, UINT_MAX };
    if (!json && screen_of(STDOUT_FILENO, &screen))
        fputs(HOME_AND_CLEAR, stdout);
    if (json) {
        print_json(json_pack("{sO sO}", "jobs", jobs, "uploads", uploads));
    } else {
        size_t shown = MIN(json_array_size(uploads), screen.rows / 2);
        screen.rows -= (unsigned)shown;
        print_jobs(jobs, &screen);
        for (size_t i = 0; i < shown; i++)
            print_uploads(json_array_get(uploads, i), screen.columns);
    }
    json_decref(jobs);
    json_decref(uploads);
}

/* Keys are read as they are pressed. Signals arrive on a descriptor too, so that the terminal is
 * restored before we exit. */
struct keyboard {
    struct termios saved;
    int keys, signals; /* -1 where there is no terminal */
};

static void keyboard_open(struct keyboard *keyboard, bool live)
{
    *keyboard = (struct keyboard){ .keys = -1, .signals = -1 };
    if (!live || tcgetpgrp(STDIN_FILENO) != getpgrp() ||
        tcgetattr(STDIN_FILENO, &keyboard->saved) < 0)
        return;
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGQUIT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    keyboard->signals = signalfd(-1, &stops, SFD_CLOEXEC);
    keyboard->keys = STDIN_FILENO;
    struct termios direct = keyboard->saved;
    direct.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    tcsetattr(STDIN_FILENO, TCSANOW, &direct);
}

static void keyboard_close(const struct keyboard *keyboard)
{
    if (keyboard->keys >= 0) {
        tcsetattr(keyboard->keys, TCSANOW, &keyboard->saved);
        close(keyboard->signals);
    }
}

/* False if the user quits before the deadline. */
static bool pause_until(const struct keyboard *keyboard, uint64_t deadline)
{
    for (uint64_t now; (now = clock_ms()) < deadline;) {
        struct pollfd watched[] = { { keyboard->keys, POLLIN, 0 },
                                    { keyboard->signals, POLLIN, 0 } };
        char key = 0;
        if (poll(watched, ARRAY_LEN(watched), (int)(deadline - now)) > 0 &&
            (watched[1].revents || read(keyboard->keys, &key, 1) != 1 || key == 'q'))
            return false;
    }
    return true;
}

static int run_top(const struct arguments *arguments)
{
    struct screen screen;
    bool live = !arguments->has[FLAG_JSON] && screen_of(STDOUT_FILENO, &screen);
    uint64_t left = arguments->number[FLAG_COUNT] ?: live ? UINT64_MAX : 1;
    uint64_t interval_ms = arguments->number[FLAG_INTERVAL] ?: INTERVAL_DEFAULT_MS;
    struct sample before, now;
    if (!take_sample(&before))
        return EXIT_FAILURE;
    struct keyboard keyboard;
    keyboard_open(&keyboard, live);
    bool ok = true;
    while (ok && left-- > 0 && pause_until(&keyboard, before.ms + interval_ms)) {
        ok = take_sample(&now);
        if (!ok)
            break;
        show(rank_jobs(&now, &before), list_uploads(&now, &before), arguments->has[FLAG_JSON]);
        free_sample(&before);
        before = now;
        ok = fflush(stdout) == 0;
    }
    keyboard_close(&keyboard);
    free_sample(&before);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command top_command = {
    .name = "top",
    .usage = "[--json] [--interval TIME] [--count N]",
    .summary = "Watch what each job reads, writes and waits for",
    .details =
        "A job is one `accel run`, or else one process group. WAIT/s is the seconds that its\n"
        "readers and writers waited in each second: at 4.00, four of them do nothing else.\n"
        "On a terminal it runs until q or Ctrl-C; otherwise it prints one sample.",
    .flags = { { FLAG_JSON, "Print one line of JSON a sample" },
               { FLAG_INTERVAL, "The time that each sample covers (1s)" },
               { FLAG_COUNT, "Stop after N samples" } },
    .run = run_top,
};
