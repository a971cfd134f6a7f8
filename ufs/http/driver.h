/* ufs/http/driver.h: drives a curl multi handle from a libuv loop, so that an event costs the same
 * however many transfers are open. For the loop's own thread. */
#pragma once

#include <curl/curl.h>
#include <uv.h>

struct driver {
    CURLM *multi;
    uv_timer_t timer;
    void (*acted)(struct driver *driver); /* transfers may have ended */
};

void driver_open(struct driver *driver, uv_loop_t *loop, void (*acted)(struct driver *driver));

/* Once no transfer is left. The loop must then run dry. */
void driver_close(struct driver *driver);
