#include "daemon/write/overlay/lower.h"

#include "daemon/metadata/closed.h"

struct metadata *lower_of_name(const struct writer *writer, const char *key)
{
    struct metadata *closed = metadata_closed(writer->metadata);
    int error = closed ? metadata_answer(writer->metadata, key).error : 0;
    return error == INDEX_CLOSED || (error == -EAGAIN && metadata_is_closed(writer->metadata, key))
               ? closed
               : writer->metadata;
}

struct fetcher *lower_of_contents(const struct writer *writer, const char *key)
{
    return fetcher_for(writer->config.fetcher, key);
}

struct answer lower_answer(const struct writer *writer, const char *key)
{
    struct answer answer = metadata_answer(lower_of_name(writer, key), key);
    return answer.error == INDEX_CLOSED ? (struct answer){ .error = -EAGAIN } : answer;
}
