/* daemon/vfs/pending.h: what the layers below have yet to define. */
#pragma once

#include "daemon/metadata/closed.h"
#include "daemon/metadata/revalidate.h"
#include "daemon/write/writer.h"

bool writer_closes(const struct writer *writer, const char *key, size_t length);
bool writer_exempts(const struct writer *writer, const struct caller *caller);
const char *writer_shown_key(const struct writer *writer, const char *key);
bool writer_file_is_open(const struct writer *writer, uint64_t file);
bool metadata_is_closed(const struct metadata *metadata, const char *key);
void metadata_on_withdrawn(struct metadata *metadata, void (*withdrawn)(void *context));
void metadata_on_change(struct metadata *metadata, void (*changed)(void *, const char *),
                        void *context);
void fetcher_link_closed(struct fetcher *fetcher, struct fetcher *closed);
