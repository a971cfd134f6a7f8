#include "kubernetes/controller/secrets.h"

#include <errno.h>

#include "base/clock.h"
#include "base/files.h"
#include "kubernetes/api/client.h"

/* The limit keeps renewals from holding up a new Dataset. */
enum { RENEWALS_IN_A_PASS = 25, FORGET_MS = 600000 };

static json_t *known; /* {"NAMESPACE/NAME": {secret?, error, fetched}} */
static unsigned renewals;

void secrets_begin_pass(void)
{
    const char *key;
    json_t *entry;
    void *next;
    known = known ?: json_object();
    renewals = 0;
    json_object_foreach_safe(known, next, key, entry)
        if ((json_int_t)clock_ms() - number_at(entry, "fetched") > FORGET_MS)
            json_object_del(known, key);
}

int secrets_get(const char *space, const char *name, bool is_urgent, const json_t **secret)
{
    json_t *entry = child(known, PATH_OF("%s/%s", space, name));
    json_int_t age = (json_int_t)clock_ms() - number_at(entry, "fetched");
    /* A Secret is often made just after its Dataset, so a missing one is looked for sooner. */
    json_int_t life = number_at(chart, "secretSeconds") * (at(entry, "secret") ? 1000 : 200);
    if (!at(entry, "fetched") || is_urgent || (age >= life && renewals++ < RENEWALS_IN_A_PASS)) {
        struct path_text path = format_path(CORE_API "/namespaces/%s/secrets/%s", space, name);
        struct api_call call = { API_GET, .path = path.text };
        int err = api_call(&call);
        put_number(entry, "fetched", (json_int_t)clock_ms());
        put_number(entry, "error", err);
        if (err == 0)
            json_object_set_new(entry, "secret", call.reply);
        else if (err == -EIO)
            log_warning("%s", call.why.text);
        else
            json_object_del(entry, "secret");
    }
    *secret = at(entry, "secret");
    return *secret ? 0 : (int)number_at(entry, "error");
}
