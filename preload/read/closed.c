#include "preload/read/closed.h"

#include "preload/runtime/client.h"

enum { REPLY_SIZE = 64 << 10 };

static struct slab replies = { .size = REPLY_SIZE };

static int ask(const struct name *name, int rights, bool is_optional, struct found *found,
               char *text)
{
    struct stat_reply *reply = slab_take(&replies);
    struct client_call call = { .request = { .op = OP_STAT, .length = (uint64_t)rights },
                                .is_optional = is_optional,
                                .bytes = reply,
                                .room = sizeof *reply + PATH_MAX - 1 };
    int64_t size = reply ? client_call(name, &call) : -ENOMEM;
    if (size >= (int64_t)sizeof *reply) {
        *found = (struct found){ .entry = reply->entry };
        if (text)
            *(char *)mempcpy(text, reply->text, (size_t)size - sizeof *reply) = '\0';
    }
    slab_give(&replies, reply);
    return size < 0 ? (int)size : (size_t)size < sizeof *reply ? -EIO : 0;
}

int closed_stat(const struct name *name, int rights, struct found *found, char *text)
{
    return ask(name, rights, false, found, text);
}

bool closed_peek(const struct name *name, struct found *found)
{
    int err;
    const struct view *view = view_of(name->mount, &err);
    return view &&
           index_resolve(&view->ix, name->key, name->length, name->hash).error == ERROR_CLOSED &&
           ask(name, 0, true, found, NULL) == 0;
}

/* Visits the names of one reply, and leaves the last of them at the end of `body`. */
static int visit_page(const char *page, size_t size, struct text *body, size_t key_size,
                      closed_visitor *visit, void *context)
{
    int err = 0;
    for (size_t at = 0; err == 0 && at < size;) {
        const struct listed_name *listed = (const struct listed_name *)(page + at);
        if (size - at < sizeof *listed || size - at - sizeof *listed < listed->length)
            return -EIO;
        at += sizeof *listed + listed->length;
        text_cut(body, key_size);
        text_add_bytes(body, listed->name, listed->length);
        err = body->overflow ? -ENAMETOOLONG
                             : visit(context, &(struct dir_entry){ listed->name, listed->inode,
                                                                   listed->length, listed->type });
    }
    return err;
}

int closed_list(const struct name *directory, closed_visitor *visit, void *context)
{
    SCRATCH_OR_RETURN(body, -ENOMEM);
    text_add_bytes(&body, directory->key, directory->length + 1);
    char *page = slab_take(&replies);
    int64_t size = page ? 1 : -ENOMEM;
    while (size > 0) {
        struct client_call call = { .request = { .op = OP_READDIR, .length = REPLY_SIZE },
                                    .body = &body,
                                    .bytes = page };
        if ((size = client_call(directory, &call)) > 0)
            size = visit_page(page, (size_t)size, &body, directory->length + 1, visit, context)
                       ?: size;
    }
    slab_give(&replies, page);
    return (int)size;
}
