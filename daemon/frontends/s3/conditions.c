#include "daemon/frontends/s3/conditions.h"

#include "ufs/http/date.h"

/* Clients write the largest number that they have for "to the end". */
static bool take_position(const char **cursor, uint64_t *out)
{
    size_t digits = strspn(*cursor, "0123456789");
    *out = digits ? MIN(strtoull(*cursor, NULL, 10), (uint64_t)INT64_MAX - 1) : 0;
    *cursor += digits;
    return digits > 0;
}

bool range_parse(const char *header, struct byte_range *out)
{
    const char *cursor = header ? text_after(header, "bytes=") : NULL;
    uint64_t first, last;
    if (!cursor)
        return false;
    bool has_first = take_position(&cursor, &first);
    if (*cursor++ != '-')
        return false;
    bool has_last = take_position(&cursor, &last);
    if (*cursor || (has_last ? last < first : !has_first))
        return false;
    *out =
        (struct byte_range){ !has_first, first, has_last ? last - first + has_first : UINT64_MAX };
    return true;
}

bool range_fit(struct byte_range *range, uint64_t size)
{
    if (range->is_suffix)
        range->offset = size - MIN(range->length, size);
    range->length = MIN(range->length, size - MIN(range->offset, size));
    return range->length > 0;
}

const char *etag_matches(const char *list, const struct etags *etags)
{
    const char *const known[] = { etags->shown, etags->own, etags->source };
    for (size_t length; *(list += strspn(list, ", \t")); list += length) {
        list = text_after(list, "W/") ?: list;
        bool is_quoted = *list == '"';
        length = strcspn(list += is_quoted, is_quoted ? "\"" : ", \t");
        if (!is_quoted && length == 1 && *list == '*')
            return etags->shown;
        for (size_t i = 0; i < ARRAY_LEN(known); i++)
            if (length > 0 && strlen(known[i]) == length && memcmp(known[i], list, length) == 0)
                return known[i];
        length += list[length] == '"';
    }
    return NULL;
}

static const char *condition(const struct gateway_request *request, const char *prefix,
                             const char *name)
{
    char buffer[64];
    struct text text = TEXT_ON(buffer);
    text_add(&text, prefix);
    text_add(&text, name);
    return gateway_header(request, buffer);
}

/* A condition on the ETag takes the place of its counterpart on the time. */
enum verdict conditions_judge(const struct gateway_request *request, const char *prefix,
                              const struct etags *etags, time_t modified)
{
    const char *match = condition(request, prefix, "If-Match");
    const char *none_match = condition(request, prefix, "If-None-Match");
    time_t until = http_parse_date(condition(request, prefix, "If-Unmodified-Since"));
    time_t since = http_parse_date(condition(request, prefix, "If-Modified-Since"));
    if (match ? !etag_matches(match, etags) : until >= 0 && modified > until)
        return CONDITIONS_FAIL;
    if (none_match ? etag_matches(none_match, etags) != NULL : since >= 0 && modified <= since)
        return CONDITIONS_NOT_MODIFIED;
    return CONDITIONS_HOLD;
}
