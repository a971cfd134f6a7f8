#include "kubernetes/api/client.h"

#include <curl/curl.h>
#include <errno.h>

#include "base/alloc.h"
#include "base/files.h"

enum { REPLY_MAX = 256 << 20, TOKEN_MAX = 64 << 10, CALL_SECONDS = 30, STREAM_SECONDS = 660 };

static const struct {
    const char *method, *type, *query;
} verbs[] = {
    [API_GET] = { "GET", "json", "" },
    [API_CREATE] = { "POST", "json", "" },
    [API_DELETE] = { "DELETE", "json", "" },
    [API_APPLY] = { "PATCH", "apply-patch+yaml", "?fieldManager=accel-kube&force=true" },
    [API_MERGE] = { "PATCH", "merge-patch+json", "" },
    [API_JSON_PATCH] = { "PATCH", "json-patch+json", "" },
};

static __thread CURL *easy;

struct transfer {
    struct api_call *call;
    char *data;
    size_t size;
};

static long status_so_far(void)
{
    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, size_t one UNUSED, size_t size, void *context)
{
    struct transfer *transfer = context;
    if (transfer->size + size > REPLY_MAX)
        return 0;
    transfer->data = xrealloc(transfer->data, transfer->size + size);
    char *line = transfer->data, *fresh = memcpy(line + transfer->size, data, size), *end;
    char *last = fresh + size;
    bool is_stream = transfer->call->on_line && status_so_far() == 200;
    for (; is_stream && (end = memchr(fresh, '\n', (size_t)(last - fresh)));
         line = fresh = end + 1) {
        json_auto_t *object = json_loadb(line, (size_t)(end - line), JSON_ALLOW_NUL, NULL);
        transfer->call->on_line(transfer->call->context, object);
    }
    transfer->size = (size_t)(last - line);
    if (line != transfer->data)
        memmove(transfer->data, line, transfer->size);
    return size;
}

static struct curl_slist *headers_of(const struct api_call *call)
{
    const char *part = call->verb == API_GET && !call->on_line ? "List" : "";
    struct curl_slist *headers =
        curl_slist_append(NULL, PATH_OF("Content-Type: application/%s", verbs[call->verb].type));
    if (call->is_metadata_only)
        headers = curl_slist_append(
            headers,
            PATH_OF("Accept: application/json;as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1",
                    part));
    return headers;
}

static CURLcode perform(struct transfer *transfer, const char *token)
{
    const struct api_call *call = transfer->call;
    const char *host = getenv("KUBERNETES_SERVICE_HOST") ?: "";
    bool is_ipv6 = strchr(host, ':');
    struct curl_slist *headers = headers_of(call);
    char *body = call->body ? json_dumps(call->body, JSON_COMPACT) : NULL;
    easy = easy ?: curl_easy_init();
    curl_easy_reset(easy);
    curl_easy_setopt(easy, CURLOPT_URL,
                     PATH_OF("https://%s%s%s:%s%s%s", is_ipv6 ? "[" : "", host, is_ipv6 ? "]" : "",
                             getenv("KUBERNETES_SERVICE_PORT") ?: "443", call->path,
                             verbs[call->verb].query));
    curl_easy_setopt(easy, CURLOPT_CAINFO, PATH_OF("%s/ca.crt", text_at(chart, "account")));
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 15L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 5L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)(call->on_line ? STREAM_SECONDS : CALL_SECONDS));
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "accel-kube/" ACCEL_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(easy, CURLOPT_XOAUTH2_BEARER, token);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, verbs[call->verb].method);
    if (body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, transfer);
    CURLcode code = curl_easy_perform(easy);
    curl_slist_free_all(headers);
    free(body);
    return code;
}

int api_call(struct api_call *call)
{
    struct path_text file = format_path("%s/token", text_at(chart, "account"));
    char *token; /* it is read each time, since the kubelet renews it */
    size_t size;
    int err = read_whole_file(file.text, TOKEN_MAX, &token, &size);
    if (err < 0)
        return error_set(&call->why, -EACCES, "cannot read %s: %s; check the pod's volumes",
                         file.text, strerror(-err));
    struct transfer transfer = { .call = call };
    CURLcode code = perform(&transfer, token);
    json_auto_t *reply = json_loadb(transfer.data, transfer.size, JSON_ALLOW_NUL, NULL);
    free(transfer.data);
    free(token);
    long status = status_so_far();
    if (code == CURLE_OK && status / 100 == 2) {
        call->reply = json_incref(reply);
        return 0;
    }
    err = status == 404 ? -ENOENT : status == 409 ? -EEXIST : -EIO;
    return error_set(&call->why, status == 401 || status == 403 ? -EACCES : err,
                     "the API server: %s %s: %s", verbs[call->verb].method, call->path,
                     code != CURLE_OK       ? curl_easy_strerror(code)
                     : at(reply, "message") ? text_at(reply, "message")
                                            : PATH_OF("HTTP %ld", status));
}
