#include "ufs/http/driver.h"

#include "base/alloc.h"

struct watch {
    uv_poll_t poll;
    struct driver *driver;
    curl_socket_t socket;
};

static void act(struct driver *driver, curl_socket_t socket, int events)
{
    int running;
    curl_multi_socket_action(driver->multi, socket, events, &running);
    driver->acted(driver);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    const struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    /* After an error, it takes a read or a write for curl to learn the cause. */
    events = status < 0 ? UV_READABLE | UV_WRITABLE : events;
    act(watch->driver, watch->socket,
        (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
            (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_watch(uv_handle_t *poll)
{
    free(CONTAINER_OF(poll, struct watch, poll));
}

static int on_socket(CURL *easy UNUSED, curl_socket_t socket, int what, void *context, void *known)
{
    struct driver *driver = context;
    struct watch *watch = known;
    if (what == CURL_POLL_REMOVE) {
        if (watch)
            uv_close((uv_handle_t *)&watch->poll, free_watch);
        return 0;
    }
    if (!watch) {
        watch = NEW(struct watch);
        *watch = (struct watch){ .driver = driver, .socket = socket };
        if (uv_poll_init_socket(driver->timer.loop, &watch->poll, socket) < 0) {
            free(watch); /* the transfer stalls, and is tried again */
            return 0;
        }
        curl_multi_assign(driver->multi, socket, watch);
    }
    uv_poll_start(&watch->poll,
                  (what & CURL_POLL_IN ? UV_READABLE : 0) |
                      (what & CURL_POLL_OUT ? UV_WRITABLE : 0),
                  on_ready);
    return 0;
}

static void on_timeout(uv_timer_t *timer)
{
    act(CONTAINER_OF(timer, struct driver, timer), CURL_SOCKET_TIMEOUT, 0);
}

static int on_timer_change(CURLM *multi UNUSED, long ms, void *context)
{
    struct driver *driver = context;
    if (ms < 0)
        uv_timer_stop(&driver->timer);
    else
        uv_timer_start(&driver->timer, on_timeout, (uint64_t)ms, 0);
    return 0;
}

void driver_open(struct driver *driver, uv_loop_t *loop, void (*acted)(struct driver *driver))
{
    *driver = (struct driver){ .multi = curl_multi_init(), .acted = acted };
    uv_timer_init(loop, &driver->timer);
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(driver->multi, CURLMOPT_SOCKETDATA, driver);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
    curl_multi_setopt(driver->multi, CURLMOPT_TIMERDATA, driver);
}

void driver_close(struct driver *driver)
{
    curl_multi_cleanup(driver->multi);
    uv_close((uv_handle_t *)&driver->timer, NULL);
}
