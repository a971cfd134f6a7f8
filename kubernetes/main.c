/* kubernetes/main.c: accel-kube, whose three roles the chart runs (docs/kubernetes.md). */
#include <curl/curl.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "kubernetes/common/config.h"
#include "kubernetes/controller/controller.h"
#include "kubernetes/node/agent.h"
#include "kubernetes/tenant/tenant.h"

int main(int argc, char **argv)
{
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    json_object_seed(0);
    if (argc == 3 && text_same(argv[1], "tenant"))
        return tenant_run(argv[2]);

    bool is_controller = text_same(argv[1], "controller");
    chart = json_loads(getenv("ACCEL_SETTINGS") ?: "", 0, NULL);
    if (argc != 2 || !(is_controller || text_same(argv[1], "node")) || !json_is_object(chart)) {
        log_error(
            "give `controller` or `node`, and JSON in ACCEL_SETTINGS, as the Helm chart does");
        return 2;
    }
    curl_global_init(CURL_GLOBAL_DEFAULT);
    log_count_repeats(60000);
    return is_controller ? controller_run() : agent_run();
}
