#include "kubernetes/controller/controller.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "kubernetes/controller/pass.h"

enum { TICK_MS = 1000, FIGURES_MS = 5000, PAUSE_MIN_MS = 50, PAUSE_MAX_MS = 1000 };

static void start(struct collection *collection, struct watch_config config)
{
    collection->watch = watch_start(&config);
}

static void renew(struct collection *collection)
{
    replace_json(&collection->objects, watch_objects(collection->watch));
}

static void run_pass(struct pass *pass)
{
    renew(&pass->datasets);
    renew(&pass->loads);
    renew(&pass->configs);
    renew(&pass->caches);
    renew(&pass->nodes);
    renew(&pass->pods);
    replace_json(&pass->agents, json_object());
    replace_json(&pass->reports, json_object());
    replace_json(&pass->specs, json_object());
    replace_json(&pass->labels, json_object());
    nodes_gather(pass);
    datasets_reconcile(pass);
    loads_reconcile(pass);
    nodes_write(pass);
}

/* The first process of a container ignores a signal for which it has no handler. */
static void on_stop(int number UNUSED)
{
    _exit(EXIT_SUCCESS);
}

int controller_run(void)
{
    signal(SIGTERM, on_stop);
    static struct pass pass;
    start(&pass.datasets, (struct watch_config){ ACCEL_API, .plural = "datasets" });
    start(&pass.loads, (struct watch_config){ ACCEL_API, .plural = "dataloads" });
    start(&pass.caches,
          (struct watch_config){ ACCEL_API, "nodecaches", .is_in_own_namespace = true });
    start(&pass.nodes, (struct watch_config){ CORE_API, "nodes", .is_metadata_only = true });
    start(&pass.configs, (struct watch_config){ CORE_API, "secrets", .is_in_own_namespace = true,
                                                .selector = "labelSelector=" CONFIG_LABEL });
    start(&pass.pods, (struct watch_config){
                          CORE_API, "pods", .is_in_own_namespace = true,
                          .selector = PATH_OF("labelSelector=%s", text_at(chart, "agents")) });
    for (uint64_t figures_at = 0;; await_change(TICK_MS)) {
        uint64_t began = clock_ms();
        pass.writes_figures = began >= figures_at;
        figures_at = pass.writes_figures ? began + FIGURES_MS : figures_at;
        run_pass(&pass);
        log_tick();
        /* In a large cluster something always changes, and this leaves half of a core. */
        usleep((unsigned)MIN(MAX(clock_ms() - began, PAUSE_MIN_MS), PAUSE_MAX_MS) * 1000);
    }
}
