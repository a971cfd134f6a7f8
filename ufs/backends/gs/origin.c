#include "ufs/backends/gs/origin.h"

#include <inttypes.h>
#include <string.h>

#include "base/files.h"
#include "ufs/backends/gs/replies.h"
#include "ufs/core/stored.h"
#include "ufs/http/json.h"
#include "ufs/http/mime.h"

static const char *const inherited[] = { "contentType",     "contentEncoding",
                                         "cacheControl",    "contentDisposition",
                                         "contentLanguage", "customTime",
                                         "metadata" };

static void build_origin(struct http_op *op)
{
    gs_address(op, "",
               PATH_OF("%s%s%s", cloud_of(op)->prefix, op->write->origin,
                       op->write->step == WRITE_MAKE_DIRECTORY ? "/" : ""));
}

static const struct http_step *handle_origin(struct http_op *op)
{
    struct gs_op *gs = gs_op_of(op);
    if (!op->succeeded) {
        http_op_refused(op);
        bool is_denied = op->http.status == 403 && !op->attempt->transient;
        return is_denied || gs_is_missing(op) ? gs->after_origin : NULL;
    }
    gs->origin = parse_json(op->http.body, op->http.size);
    return string_in(gs->origin, "name") ? gs->after_origin
                                         : http_op_unusable(op, "it describes no object");
}

const struct http_step *gs_inherit(struct http_op *op, const struct http_step *then)
{
    static const struct http_step get_origin = { build_origin, handle_origin };
    gs_op_of(op)->after_origin = then;
    return op->write->origin ? &get_origin : then;
}

void gs_set_attributes(const struct ufs_write *write, json_t *metadata, bool is_patch)
{
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(metadata, next, name, value) {
        char buffer[STORED_VALUE_MAX + 1];
        const char *old = json_string_value(value) ?: "";
        const char *kept = stored_inherit(write, name, old, buffer);
        if (kept != old && (kept || is_patch))
            json_object_set_new(metadata, name, kept ? json_string(kept) : json_null());
        else if (!kept)
            json_object_del(metadata, name);
    }
    struct stored_pairs pairs = stored_pairs_of(write, '-');
    for (const struct stored_pair *pair = pairs.items; *pair->name; pair++)
        json_object_set_new(metadata, pair->name, json_string(pair->value));
}

json_t *gs_describe(struct http_op *op, bool is_target)
{
    const json_t *origin = is_target ? gs_op_of(op)->origin : NULL;
    json_t *object = json_pack("{ss*}", "storageClass", cloud_of(op)->storage_class);
    for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
        json_object_set_new(object, inherited[i],
                            json_deep_copy(json_object_get(origin, inherited[i])));
    if (!json_is_object(json_object_get(object, "metadata")))
        json_object_set_new(object, "metadata", json_object());

    json_t *metadata = json_object_get(object, "metadata");
    const char *type = string_in(origin, "contentType");
    bool fits_a_header = type && *type && !strpbrk(type, "\r\n");
    type = mime_type_for(is_target ? op->key : "", op->write->origin, fits_a_header ? type : NULL,
                         string_in(metadata, GS_ID_NAME));
    json_object_set_new(object, "contentType", json_string(type));
    json_object_set_new(metadata, GS_ID_NAME, json_sprintf("%016" PRIx64, op->write->id));
    if (is_target)
        gs_set_attributes(op->write, metadata, false);
    return object;
}
