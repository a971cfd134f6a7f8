/* daemon/metadata/find.c: the calls of metadata.h that only read the index. */
#include "daemon/metadata/state.h"

const struct index *metadata_index(const struct metadata *metadata)
{
    return &metadata->index.ix;
}

struct record *metadata_find(const struct metadata *metadata, const char *key, size_t length)
{
    return index_writer_find(&metadata->index, key, length);
}

struct answer metadata_answer(const struct metadata *metadata, const char *key)
{
    size_t length = strlen(key);
    return index_resolve(&metadata->index.ix, key, length, index_hash(key, length));
}

void metadata_each(const struct metadata *metadata, record_visitor *visit, void *context)
{
    index_writer_each(&metadata->index, visit, context);
}

struct metadata_usage metadata_usage(const struct metadata *metadata)
{
    const struct index_writer *index = &metadata->index;
    return (struct metadata_usage){ index->file_count, index->file_bytes,
                                    index->unlisted_directories };
}
