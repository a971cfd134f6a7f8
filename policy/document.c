#include "policy/document.h"

#include <stdarg.h>

#include "base/alloc.h"
#include "base/text.h"
#include "policy/suggest.h"

bool document_fail(struct document *doc, unsigned line, const char *format, ...)
{
    va_list ap;
    va_start(ap, format);
    error_vset(doc->why, format, ap);
    va_end(ap);
    if (line && doc->has_lines)
        error_set(doc->why, 0, "%s:%u: %s%s", doc->name, line, doc->context, doc->why->text);
    else
        error_set(doc->why, 0, "%s: %s%s", doc->name, doc->context, doc->why->text);
    return false;
}

static unsigned line_at(yaml_mark_t mark)
{
    return (unsigned)mark.line + 1;
}

static bool line_has(const char *text, size_t size, unsigned line, const char *part)
{
    const char *limit = text + size, *end = memchr(text, '\n', size);
    for (; line > 1 && end; line--) {
        text = end + 1;
        end = memchr(text, '\n', (size_t)(limit - text));
    }
    return memmem(text, (size_t)((end ? end : limit) - text), part, strlen(part));
}

static const char *syntax_hint(const char *cause, const char *text, size_t size, unsigned line)
{
    if (strstr(cause, "duplicate anchor") || strstr(cause, "second occurrence"))
        return "two anchors have this name; rename one";
    if (strstr(cause, "alias"))
        return "define the anchor above its first use, or quote a value that starts with *";
    if (line_has(text, size, line, "\t") && (strstr(cause, "cannot start") || strstr(cause, "tab")))
        return "indent with spaces, not tabs";
    if (line_has(text, size, line, "\u00a0") || line_has(text, size, line - 1, "\u00a0"))
        return "this line or the one above holds a no-break space (U+00A0); type it again";
    if (line_has(text, size, line, "```"))
        return "remove the ``` lines that came with the copy";
    if (line_has(text, size, line, "${") && strstr(cause, "expected ','"))
        return "inside { } or [ ], a value with ${VAR} needs quotes round it";
    return "check the indentation and the brackets, and put quotes round a value that holds any "
           "of : # { } [ ] * ?";
}

static bool fail_syntax(struct document *doc, const yaml_parser_t *parser, const char *text,
                        size_t size)
{
    const char *cause = parser->problem ? parser->problem : "unreadable";
    unsigned line = 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < MIN(parser->problem_offset, size); i++)
            line += text[i] == '\n';
        return document_fail(doc, line, "%s; save the file as UTF-8 text", cause);
    }
    /* The scanner gives up on an open quote, or a key with no colon, only further down. */
    bool began_above = parser->error == YAML_SCANNER_ERROR && parser->context &&
                       (strstr(parser->context, "quoted") || strstr(parser->context, "simple key"));
    line = line_at(began_above ? parser->context_mark : parser->problem_mark);
    return document_fail(doc, line, "not valid YAML: %s; %s", cause,
                         syntax_hint(cause, text, size, line));
}

static bool has_anchor(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

/* Runs before the loader, which has no limit on depth and is slow on deep input and on many
 * anchors. */
static bool check_shape(struct document *doc, yaml_parser_t *parser, const char *text, size_t size)
{
    int depth = 0, roots = 0, anchors = 0;
    for (unsigned events = 0;; events++) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return fail_syntax(doc, parser, text, size);
        yaml_event_type_t type = event.type;
        unsigned line = line_at(event.start_mark);
        anchors += has_anchor(&event);
        yaml_event_delete(&event);
        if (type == YAML_STREAM_END_EVENT)
            return true;
        bool opens = type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        if (opens && depth == 0 && ++roots > 1)
            return document_fail(doc, line,
                                 "a second document starts here; keep one policy a file");
        depth += opens - (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT);
        if (depth > DOCUMENT_DEPTH_MAX)
            return document_fail(doc, line, "nested deeper than %d levels; no policy needs that",
                                 DOCUMENT_DEPTH_MAX);
        if (anchors > DOCUMENT_ANCHORS_MAX)
            return document_fail(doc, line, "more than %d anchors; remove those that nothing uses",
                                 DOCUMENT_ANCHORS_MAX);
        if (events > DOCUMENT_VISITS_MAX)
            return document_fail(doc, line, "more than %d keys and values; use globs in rules",
                                 DOCUMENT_VISITS_MAX);
    }
}

bool document_open(struct document *doc, const char *text, size_t size, struct field *root)
{
    bool ok = true;
    doc->has_lines = true;
    for (int pass = 0; pass < 2 && ok; pass++) {
        yaml_parser_t parser;
        yaml_parser_initialize(&parser);
        yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
        ok = pass == 0
                 ? check_shape(doc, &parser, text, size)
                 : yaml_parser_load(&parser, &doc->yaml) || fail_syntax(doc, &parser, text, size);
        yaml_parser_delete(&parser);
    }
    if (ok)
        *root = document_root(doc);
    return ok;
}

void document_open_empty(struct document *doc)
{
    yaml_document_initialize(&doc->yaml, NULL, NULL, NULL, 1, 1);
    yaml_document_add_mapping(&doc->yaml, NULL, YAML_ANY_MAPPING_STYLE);
}

static int add_scalar(struct document *doc, const char *text, size_t length)
{
    return yaml_document_add_scalar(&doc->yaml, NULL, (const yaml_char_t *)text, (int)length,
                                    YAML_DOUBLE_QUOTED_SCALAR_STYLE);
}

bool document_add_pair(struct document *doc, const char *key, size_t key_length, const char *value,
                       size_t value_length)
{
    enum { ROOT_ID = 1 };
    int key_id = add_scalar(doc, key, key_length), value_id = add_scalar(doc, value, value_length);
    return (key_id && value_id &&
            yaml_document_append_mapping_pair(&doc->yaml, ROOT_ID, key_id, value_id)) ||
           document_fail(doc, 0, "%.*s: the value is not UTF-8 text; type it again",
                         (int)key_length, key);
}

struct field document_root(struct document *doc)
{
    return (struct field){ "the policy", yaml_document_get_root_node(&doc->yaml), 1 };
}

void document_close(struct document *doc)
{
    yaml_document_delete(&doc->yaml);
}

static const char *raw_text(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

static bool is_empty(const yaml_node_t *node)
{
    if (!node)
        return true;
    const char *text = raw_text(node);
    return text && (!*text || (node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                               (strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0)));
}

bool document_is_mapping(const struct field *field)
{
    return is_empty(field->node) || field->node->type == YAML_MAPPING_NODE;
}

static bool count_visit(struct document *doc, unsigned line)
{
    return ++doc->visits <= DOCUMENT_VISITS_MAX ||
           document_fail(doc, line, "aliases expand to more than %d values; use fewer of them",
                         DOCUMENT_VISITS_MAX);
}

struct pairs {
    struct field *items;
    size_t count;
    int depth;
};

static const struct field *find_pair(const struct pairs *pairs, const char *key)
{
    for (size_t i = 0; i < pairs->count; i++)
        if (strcmp(pairs->items[i].key, key) == 0)
            return &pairs->items[i];
    return NULL;
}

static bool collect_pairs(struct document *doc, const struct field *mapping, void *context);

static bool merge_pairs(struct document *doc, const struct field *merge, struct pairs *pairs)
{
    if (++pairs->depth > DOCUMENT_DEPTH_MAX)
        return document_fail(doc, merge->line, "merges go deeper than %d levels, or in a circle",
                             DOCUMENT_DEPTH_MAX);
    bool ok = merge->node->type == YAML_SEQUENCE_NODE
                  ? document_each_item(doc, merge, collect_pairs, pairs)
                  : collect_pairs(doc, merge, pairs);
    pairs->depth--;
    return ok;
}

/* A mapping's own keys come first, and win over those that it merges. */
static bool collect_pairs(struct document *doc, const struct field *mapping, void *context)
{
    struct pairs *pairs = context;
    if (is_empty(mapping->node))
        return true;
    if (mapping->node->type != YAML_MAPPING_NODE)
        return document_fail(doc, mapping->line, "%s must be made of \"key: value\" lines",
                             mapping->key);
    struct field merge = { 0 };
    size_t inherited = pairs->count;
    for (yaml_node_pair_t *pair = mapping->node->data.mapping.pairs.start;
         pair < mapping->node->data.mapping.pairs.top; pair++) {
        yaml_node_t *key = yaml_document_get_node(&doc->yaml, pair->key);
        struct field field = { raw_text(key), yaml_document_get_node(&doc->yaml, pair->value),
                               line_at(key->start_mark) };
        if (!count_visit(doc, field.line))
            return false;
        if (!field.key || pairs->count >= DOCUMENT_KEYS_MAX)
            return document_fail(doc, field.line, "%s takes plain text as keys, and at most %d",
                                 mapping->key, DOCUMENT_KEYS_MAX);
        bool merges = strcmp(field.key, "<<") == 0;
        const struct field *earlier = merges && merge.node ? &merge : find_pair(pairs, field.key);
        if (earlier && !doc->has_lines)
            return document_fail(doc, 0, "\"%s\" is given twice; keep one", field.key);
        if (earlier && (merges || earlier >= pairs->items + inherited))
            return document_fail(doc, field.line, "duplicate key \"%s\", also on line %u; keep one",
                                 field.key, earlier->line);
        if (merges)
            merge = field;
        else if (!earlier)
            APPEND(pairs->items, pairs->count) = field;
    }
    return !merge.node || merge_pairs(doc, &merge, pairs);
}

bool document_each_pair(struct document *doc, const struct field *mapping, document_visitor *visit,
                        void *context)
{
    struct pairs pairs = { 0 };
    bool ok = collect_pairs(doc, mapping, &pairs);
    for (size_t i = 0; ok && i < pairs.count; i++)
        ok = visit(doc, &pairs.items[i], context);
    free(pairs.items);
    return ok;
}

bool document_each_item(struct document *doc, const struct field *list, document_visitor *visit,
                        void *context)
{
    if (is_empty(list->node))
        return true;
    if (list->node->type != YAML_SEQUENCE_NODE)
        return document_fail(doc, list->line, "%s must be a list; start each item with \"- \"",
                             list->key);
    for (yaml_node_item_t *item = list->node->data.sequence.items.start;
         item < list->node->data.sequence.items.top; item++) {
        yaml_node_t *node = yaml_document_get_node(&doc->yaml, *item);
        struct field field = { "each item", node, line_at(node->start_mark) };
        if (!count_visit(doc, field.line) || !visit(doc, &field, context))
            return false;
    }
    return true;
}

struct known_keys {
    const char *const *keys;
    struct field *fields;
};

/* An alias is a second reference to the same node. */
static bool is_aliased(const struct document *doc, const yaml_node_t *node)
{
    int id = (int)(node - doc->yaml.nodes.start) + 1, uses = 0;
    for (const yaml_node_t *other = doc->yaml.nodes.start; other < doc->yaml.nodes.top; other++) {
        if (other->type == YAML_MAPPING_NODE)
            for (const yaml_node_pair_t *pair = other->data.mapping.pairs.start;
                 pair < other->data.mapping.pairs.top; pair++)
                uses += pair->value == id;
        if (other->type == YAML_SEQUENCE_NODE)
            for (const yaml_node_item_t *item = other->data.sequence.items.start;
                 item < other->data.sequence.items.top; item++)
                uses += *item == id;
    }
    return uses > 1;
}

static bool fail_unknown_key(struct document *doc, const struct field *field,
                             const char *const keys[])
{
    /* In "{token:abc}" or "{token=abc}" the value, which may be a secret, is part of the key. */
    size_t length = field->key[0] == '/' ? SIZE_MAX : strcspn(field->key, ":=");
    if (length < strlen(field->key))
        return document_fail(doc, field->line,
                             "\"%.*s\" runs into its value; put a colon and a space between them",
                             (int)MIN(length, 100), field->key);
    struct error_text advice = suggest(field->key, keys);
    if (field->key[0] == '/')
        error_set(&advice, 0, "a mount's path goes one level below \"mounts\"");
    else if (!text_after(advice.text, "did") && is_aliased(doc, field->node))
        error_set(&advice, 0, "a key that only holds an anchor must start with \"x-\"");
    return document_check_visible(doc, field->line, field->key) &&
           document_fail(doc, field->line, "unknown key \"%.100s\"; %s", field->key, advice.text);
}

static bool sort_field(struct document *doc, const struct field *field, void *context)
{
    const struct known_keys *known = context;
    for (size_t i = 0; known->keys[i]; i++)
        if (strcmp(known->keys[i], field->key) == 0) {
            known->fields[i] = *field;
            return true;
        }
    return text_after(field->key, "x-") || fail_unknown_key(doc, field, known->keys);
}

bool document_fields(struct document *doc, const struct field *mapping, const char *const keys[],
                     struct field fields[])
{
    for (size_t i = 0; keys[i]; i++)
        fields[i] = (struct field){ keys[i], NULL, mapping->line };
    return document_each_pair(doc, mapping, sort_field, &(struct known_keys){ keys, fields });
}

bool document_text(struct document *doc, const struct field *field, struct scalar *out)
{
    if (is_empty(field->node))
        return document_fail(doc, field->line, "\"%s\" needs a value", field->key);
    const char *raw = raw_text(field->node);
    if (!raw)
        return document_fail(doc, field->line, "\"%s\" takes one plain value", field->key);
    return document_expand(doc, field->line, raw, out);
}
