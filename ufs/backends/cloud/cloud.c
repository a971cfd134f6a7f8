#include "ufs/backends/cloud/cloud.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/settings.h"
#include "ufs/backends/cloud/read.h"
#include "ufs/http/url.h"

enum { KMS_KEY_MAX = 512 };

int cloud_open(struct cloud *cloud, const struct cloud_dialect *dialect,
               const struct ufs_config *config, const char *ca_variable, struct error_text *why)
{
    const char *name = strstr(config->url, "://") + 3, *slash = strchrnul(name, '/');
    cloud->source.dialect = &dialect->http;
    cloud->bucket = xstrndup(name, strcspn(name, "@/"));
    cloud->prefix = *slash && slash[1] ? xformat("%s/", slash + 1) : xstrdup("");
    cloud->storage_class = xstrdup_or_null(settings_get(config->settings, "storage_class"));
    cloud->kms_key = xstrdup_or_null(settings_get(config->settings, "kms_key"));
    if (strlen(cloud->bucket) > 255)
        return error_set(why, -EINVAL, "the bucket's name is too long; check the mount's source");
    if (strlen(cloud->prefix) > CLOUD_KEY_MAX || !dialect->can_name(cloud->prefix))
        return error_set(why, -EINVAL, "no name in %s can start with this prefix; correct it",
                         dialect->name);
    if (cloud->kms_key &&
        (strlen(cloud->kms_key) > KMS_KEY_MAX || strpbrk(cloud->kms_key, " \t\r\n")))
        return error_set(why, -EINVAL, "kms_key is too long or has white space; give its name");
    return tls_proxy_config_open(&cloud->source.tls, config->settings, ca_variable, why);
}

int cloud_set_endpoint(struct cloud *cloud, const char *url, const char *origin,
                       struct error_text *why)
{
    if (!http_is_endpoint(url))
        return error_set(why, -EINVAL,
                         "%s is not a plain http or https URL; give one such as "
                         "http://127.0.0.1:9000, with no query or password",
                         origin);
    cloud->endpoint = http_without_last_slashes(url);
    return 0;
}

void cloud_close(void *state)
{
    struct cloud *cloud = state;
    http_source_close(&cloud->source);
    free(cloud->endpoint);
    free(cloud->bucket);
    free(cloud->prefix);
    free(cloud->storage_class);
    free(cloud->kms_key);
    free(cloud);
}

void cloud_name_session(struct http_op *op)
{
    op->result->cursor = xformat("%016" PRIx64, random_id());
}

/* The core has already refused a write to a key that the store cannot hold. */
const struct http_step *cloud_first_step(struct http_op *op)
{
    const struct cloud_dialect *dialect = cloud_dialect_of(op);
    bool has_slash = op->request->subject == UFS_MARKER && !dialect->has_folder_blobs;
    op->key = xformat("%s%s%s", cloud_of(op)->prefix, op->request->key, has_slash ? "/" : "");
    if (strlen(op->key) > CLOUD_KEY_MAX || !dialect->can_name(op->key))
        return http_op_answer(op, -ENOENT);
    if (!op->write)
        return cloud_first_read_step(op);
    if (!*op->request->key) { /* the source's root needs no marker, and is not an object */
        if (op->write->step < WRITE_MAKE_DIRECTORY)
            ufs_attempt_fail(op->attempt, -EISDIR, "it is the source itself; name a file in it");
        return NULL;
    }
    return op->write->step == WRITE_STAT ? &cloud_stat : dialect->first_write_step(op);
}
