#include "daemon/frontends/webhdfs/accounts.h"

#include <grp.h>
#include <pwd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/thread_pool.h"
#include "daemon/frontends/webhdfs/parse.h"
#include "daemon/node/report/json.h"

enum { KEPT_MS = 600000, KEPT_MAX = 1 << 16, RECORD_MAX = 1 << 20 };

static struct known_name {
    uint64_t key;
    char *name; /* NULL if the id has none */
    uint64_t found_at;
    UT_hash_handle hh;
} * known_names;

struct search {
    struct work work;
    struct thread_pool *thread;
    struct gateway_request *request;
    exchange_step *next;
    size_t count;
    struct question {
        struct account *account;
        char *name; /* the answer for an id */
    } questions[];
};

static uint64_t key_of(bool is_group, uint32_t id)
{
    return (uint64_t)is_group << 32 | id;
}

static struct known_name *known_name_of(bool is_group, uint32_t id)
{
    uint64_t key = key_of(is_group, id);
    struct known_name *known;
    HASH_FIND(hh, known_names, &key, sizeof key, known);
    return known;
}

static void answer(struct question *question, char *buffer)
{
    struct account *account = question->account;
    struct passwd user, *found_user = NULL;
    struct group group, *found_group = NULL;
    uint64_t number;
    if (account->name && account->is_group)
        getgrnam_r(account->name, &group, buffer, RECORD_MAX, &found_group);
    else if (account->name)
        getpwnam_r(account->name, &user, buffer, RECORD_MAX, &found_user);
    else if (account->is_group)
        getgrgid_r(account->id, &group, buffer, RECORD_MAX, &found_group);
    else
        getpwuid_r(account->id, &user, buffer, RECORD_MAX, &found_user);
    if (found_user || found_group) {
        account->id = found_user ? user.pw_uid : group.gr_gid;
        question->name = xstrdup(found_user ? user.pw_name : group.gr_name);
    } else if (account->name) {
        bool is_number = parse_count(account->name, &number) && number < NO_ACCOUNT;
        account->id = is_number ? (uint32_t)number : NO_ACCOUNT;
    }
}

static void ask_database(struct work *work)
{
    struct search *search = CONTAINER_OF(work, struct search, work);
    char *buffer = xmalloc(RECORD_MAX);
    for (size_t i = 0; i < search->count; i++)
        answer(&search->questions[i], buffer);
    free(buffer);
}

static void forget(struct known_name *known)
{
    TABLE_REMOVE(known_names, known);
    free(known->name);
    free(known);
}

/* Takes over the name. */
static void keep(const struct account *account, char *name)
{
    struct known_name *known = known_name_of(account->is_group, account->id);
    if (known || HASH_COUNT(known_names) == KEPT_MAX)
        forget(known ?: known_names);
    known = NEW(struct known_name);
    *known =
        (struct known_name){ key_of(account->is_group, account->id), name, .found_at = clock_ms() };
    HASH_ADD(hh, known_names, key, sizeof known->key, known);
}

static void on_answers(struct work *work)
{
    struct search *search = CONTAINER_OF(work, struct search, work);
    for (size_t i = 0; i < search->count; i++) {
        struct question *question = &search->questions[i];
        if (question->account->name)
            free(question->name);
        else
            keep(question->account, question->name);
    }
    thread_pool_close(search->thread);
    search->next(search->request);
    free(search);
}

static bool needs_asking(const struct search *search, const struct account *account)
{
    if (account->name)
        return true;
    const struct known_name *known = known_name_of(account->is_group, account->id);
    if (known && clock_ms() - known->found_at < KEPT_MS)
        return false;
    for (size_t i = 0; i < search->count; i++)
        if (search->questions[i].account->is_group == account->is_group &&
            search->questions[i].account->id == account->id)
            return false;
    return true;
}

void accounts_find(struct gateway_request *request, struct account *accounts, size_t count,
                   exchange_step *next)
{
    struct search *search = xzalloc(sizeof *search + count * sizeof *search->questions);
    *search = (struct search){ { ask_database, .done = on_answers }, .request = request, next };
    for (size_t i = 0; i < count; i++)
        if (needs_asking(search, &accounts[i]))
            search->questions[search->count++].account = &accounts[i];
    if (search->count == 0) {
        free(search);
        next(request);
        return;
    }
    search->thread = thread_pool_open(node_context(request->node)->loop, 1);
    thread_pool_submit(search->thread, &search->work);
}

json_t *account_name(bool is_group, uint32_t id)
{
    const struct known_name *known = known_name_of(is_group, id);
    return known && known->name ? json_new_text(known->name) : json_sprintf("%u", id);
}
