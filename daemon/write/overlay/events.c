#include "daemon/write/overlay/events.h"

#include "base/alloc.h"

struct events {
    void (*observe)(void *context, const struct write_event *event);
    void *context;
    struct write_event *waiting;
    size_t count;
};

struct events *events_new(void)
{
    return NEW(struct events);
}

static void drain(struct events *events)
{
    for (size_t i = 0; i < events->count; i++) {
        if (events->observe)
            events->observe(events->context, &events->waiting[i]);
        free((char *)events->waiting[i].key);
        free((char *)events->waiting[i].new_key);
    }
    events->count = 0;
}

void events_free(struct events *events)
{
    events->observe = NULL;
    drain(events);
    free(events->waiting);
    free(events);
}

void writer_observe(struct writer *writer,
                    void (*observe)(void *context, const struct write_event *event), void *context)
{
    writer->events->observe = observe;
    writer->events->context = context;
}

void events_add(struct writer *writer, struct write_event event)
{
    struct events *events = writer->events;
    if (!events->observe)
        return;
    event.key = xstrdup(event.key);
    event.new_key = xstrdup(event.new_key ? event.new_key : "");
    APPEND(events->waiting, events->count) = event;
}

void events_add_own(const struct overlay_node *node, enum write_event_kind kind)
{
    if (node)
        events_add(node->writer,
                   (struct write_event){ kind, node->key,
                                         .is_directory = node->saved.kind == NODE_DIRECTORY });
}

void events_deliver(struct writer *writer)
{
    drain(writer->events);
}
