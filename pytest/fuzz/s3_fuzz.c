/* What a client of the S3 gateway sends. The first byte chooses:
 *   a  a request: lines for its method, target and headers, and as a second part its body
 *   b  the XML of DeleteObjects, or of CompleteMultipartUpload
 *   c  a listing: lines for its prefix, its marker and the keys that there are */
#include "base/path.h"
#include "daemon/frontends/gateway/head.h"
#include "daemon/frontends/s3/conditions.h"
#include "daemon/frontends/s3/documents.h"
#include "daemon/frontends/s3/key_walk.h"
#include "daemon/frontends/s3/payload.h"
#include "pytest/fuzz/support/fuzz.h"

enum { KEYS_MAX = 40, NAMES_AT_ONCE = 2, SEEDS_TIME = 1369353600 };

#define SECRET "a secret that no seed was signed with"

/* Returns the size that it decodes to, or an error. The bytes are left in `out`. */
static ssize_t receive(const struct gateway_request *request, const struct signature *signature,
                       const char *secret, struct input body, size_t step, char *out)
{
    struct payload payload = { 0 };
    ssize_t size = payload_init(&payload, request, PAYLOAD_OBJECT, signature, secret) ? 0 : -EINVAL;
    for (size_t at = 0; size >= 0; at += step) {
        size_t length = MIN(step, body.size - MIN(at, body.size));
        char *piece = memcpy(out + size, body.data + MIN(at, body.size), length);
        ssize_t kept = payload.filter.run(&payload.filter, piece, length, length == 0);
        CHECK(kept <= (ssize_t)length);
        size = kept < 0 ? kept : size + kept;
        if (length == 0)
            break;
    }
    CHECK((size < 0) == (payload.error.code != S3_OK));
    CHECK(size < 0 || !payload.secret);
    CHECK(size < 0 || !strcmp(payload.md5.base64, checksum_of(CHECKSUM_MD5, out, size).base64));
    payload_clear(&payload);
    return size;
}

/* A body is the same however the network cuts it, and no forged signature passes. */
static void check_request(const struct gateway_request *request, struct input body)
{
    struct signature signature;
    struct s3_error error;
    if (signature_parse(request, &signature, &error) && signature.kind)
        CHECK(!signature_check(request, &signature, NULL, SECRET, SEEDS_TIME, &error));
    char *whole = xmalloc(body.size + 1), *in_pieces = xmalloc(body.size + 1);
    receive(request, &signature, SECRET, body, body.size + 1, whole);
    ssize_t size = receive(request, &signature, NULL, body, body.size + 1, whole);
    CHECK(size == receive(request, &signature, NULL, body, 3, in_pieces));
    CHECK(size < 0 || memcmp(whole, in_pieces, size) == 0);
    free(whole);
    free(in_pieces);

    struct byte_range range;
    if (range_parse(gateway_header(request, "Range"), &range) && range_fit(&range, body.size))
        CHECK(range.offset < body.size && range.length <= body.size - range.offset);
    conditions_judge(request, "", &(struct etags){ "shown", "own", "" }, SEEDS_TIME);
    host_is_loopback(request->host);
}

static void fuzz_request(struct input input)
{
    char *text = input_text(input_part(&input)), *rest = text;
    struct head head = { .method = strsep(&rest, "\n") };
    head.target = strsep(&rest, "\n") ?: "";
    for (char *value; (value = strsep(&rest, "\n")); head.header_count++) {
        const char *name = strsep(&value, ":");
        if (head.header_count < ARRAY_LEN(head.headers))
            head.headers[head.header_count] = (struct gateway_field){ name, value ?: "" };
    }
    struct gateway_request request = { 0 };
    struct gateway_field *storage;
    const char *why;
    unsigned refusal = head_parse(&head, &request, &storage, &why);
    free(text);
    CHECK(strlen(request.path) <= strlen(request.raw_path));
    if (!refusal)
        check_request(&request, input);
    free(storage);
}

static void fuzz_documents(struct input input)
{
    struct delete_list deletes = { 0 };
    struct part_list parts = { 0 };
    struct s3_error error;
    if (delete_list_parse(input.data, input.size, &deletes, &error))
        for (size_t i = 0; i < deletes.count; i++)
            CHECK(deletes.items[i].key && text_is_utf8(deletes.items[i].key));
    if (part_list_parse(input.data, input.size, &parts, &error))
        CHECK(parts.count > 0 && parts.count <= PARTS_MAX);
    delete_list_free(&deletes);
    free(parts.parts);
}

struct tree {
    const char *keys[KEYS_MAX];
    size_t count;
};

static void supply(struct key_walk *walk, const struct tree *tree, const struct walk_step *step)
{
    char names[NAMES_AT_ONCE][NAME_MAX + 1];
    struct vfs_item items[NAMES_AT_ONCE] = { 0 };
    size_t count = 0;
    for (const char *after = step->after; count < NAMES_AT_ONCE; after = names[count++]) {
        for (size_t i = 0; i < tree->count; i++) {
            const char *rest = text_after(tree->keys[i], step->key) ?: "";
            char name[NAME_MAX + 1];
            snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, "/"), rest);
            if (strcmp(name, after) > 0 && (!items[count].name || strcmp(name, names[count]) < 0))
                items[count] =
                    (struct vfs_item){ memcpy(names[count], name, sizeof name),
                                       .st.st_mode = strchr(rest, '/') ? S_IFDIR : S_IFREG };
        }
        if (!items[count].name)
            break;
    }
    key_walk_supply(walk, items, count, count < NAMES_AT_ONCE);
}

static const char *first_after(const struct tree *tree, const char *prefix, const char *marker)
{
    const char *first = NULL;
    for (size_t i = 0; i < tree->count; i++)
        if (text_after(tree->keys[i], prefix) && strcmp(tree->keys[i], marker) > 0 &&
            (!first || strcmp(tree->keys[i], first) < 0))
            first = tree->keys[i];
    return first;
}

static void fuzz_listing(struct input input)
{
    char *text = input_text(input), *rest = text;
    const char *prefix = strsep(&rest, "\n");
    const char *marker = strsep(&rest, "\n") ?: "";
    struct tree tree = { 0 };
    for (const char *key; tree.count < KEYS_MAX && (key = strsep(&rest, "\n"));) {
        bool fits = *key && strlen(key) < PATH_MAX && path_is_key(key, strlen(key));
        for (size_t i = 0; fits && i < tree.count; i++)
            fits = !path_below(key, tree.keys[i]) && !path_below(tree.keys[i], key);
        if (fits)
            tree.keys[tree.count++] = key;
    }
    struct key_walk *walk = key_walk_new(prefix, marker);
    for (struct walk_step step; (step = key_walk_next(walk)).event != WALK_END;)
        if (step.event == WALK_NEEDS_NAMES)
            supply(walk, &tree, &step);
        else if (step.event == WALK_FILE)
            CHECK(text_same(step.key, marker = first_after(&tree, prefix, marker)));
    CHECK(!first_after(&tree, prefix, marker));
    key_walk_free(walk);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const targets[])(struct input) = { fuzz_request, fuzz_documents, fuzz_listing };
    struct input input = input_of(data, size);
    size_t choice = input_choice(&input, ARRAY_LEN(targets));
    targets[choice](input);
    return 0;
}
