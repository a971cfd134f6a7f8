#include "kubernetes/controller/status.h"

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"

#define TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"

struct unit_text format_time(time_t time)
{
    struct unit_text text;
    strftime(text.text, sizeof text.text, TIME_FORMAT, gmtime_r(&time, &(struct tm){ 0 }));
    return text;
}

time_t parse_time(const char *text)
{
    struct tm parts = { 0 };
    return strptime(text, TIME_FORMAT, &parts) ? timegm(&parts) : 0;
}

void outcome_set(struct outcome *outcome, const char *phase, const char *reason, const char *format,
                 ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(&outcome->message, format, arguments);
    va_end(arguments);
    outcome->phase = phase;
    outcome->reason = reason;
}

static void record_event(const json_t *object, const json_t *condition, bool is_warning)
{
    const char *space = text_at(object, "metadata.namespace"),
               *name = text_at(object, "metadata.name");
    struct unit_text now = format_time(time(NULL));
    json_auto_t *event = json_pack(
        "{s{ss+} s{ss ss ss ss ss} ss ss ss s{ss} ss ss si}", "metadata", "generateName", name, "-",
        "involvedObject", "apiVersion", GROUP "/v1alpha1", "kind", text_at(object, "kind"),
        "namespace", space, "name", name, "uid", text_at(object, "metadata.uid"), "type",
        is_warning ? "Warning" : "Normal", "reason", text_at(condition, "reason"), "message",
        text_at(condition, "message"), "source", "component", "accel", "firstTimestamp", now.text,
        "lastTimestamp", now.text, "count", 1);
    struct path_text path = format_path(CORE_API "/namespaces/%s/events", space);
    struct api_call call = { API_CREATE, path.text, .body = event };
    if (api_call(&call) < 0)
        log_warning("%s", call.why.text);
    json_decref(call.reply);
}

static bool differ(const json_t *a, const json_t *b, const char *key)
{
    return !same_json(at(a, key), at(b, key));
}

void status_write(const struct pass *pass, struct watch *watch, const json_t *object,
                  const char *type, const struct outcome *outcome, json_t *status)
{
    const json_t *old = at(object, "status"), *last = json_array_get(at(old, "conditions"), 0);
    bool is_true = text_same(outcome->phase, "Ready") || text_same(outcome->phase, "Complete");
    json_t *condition =
        json_pack("{ss ss ss sI}", "type", type, "status", is_true ? "True" : "False", "reason",
                  outcome->reason, "observedGeneration", number_at(object, "metadata.generation"));
    put_text(condition, "message", "%s", outcome->message.text);
    put_text(condition, "lastTransitionTime", "%s",
             differ(condition, last, "status") ? format_time(time(NULL)).text
                                               : text_at(last, "lastTransitionTime"));
    put_text(status, "phase", "%s", outcome->phase);
    json_object_set_new(status, "conditions", json_pack("[o]", condition));

    /* A message may hold a count or a time, so it waits like a figure, and makes no new event. */
    bool is_news =
        differ(condition, last, "reason") || differ(condition, last, "observedGeneration");
    bool is_due = is_news || pass->writes_figures || differ(status, old, "revision") ||
                  differ(status, old, "startTime") || differ(status, old, "listed");
    if (!is_due || same_json(status, old))
        return;
    struct path_text key = format_path("%s/%s", text_at(object, "metadata.namespace"),
                                       text_at(object, "metadata.name"));
    if (watch_set(watch, key.text, "status", status) == 0 && is_news &&
        !text_same(outcome->phase, "Pending"))
        record_event(object, condition, text_same(outcome->phase, "Failed"));
}
