#include "preload/core/loans.h"

#include <string.h>

#include "base/sys.h"
#include "preload/core/data.h"
#include "preload/core/window.h"

enum loan_state { LOAN_FREE, LOAN_BUSY, LOAN_LENT, LOAN_GONE /* its addresses are the host's */ };

enum {
    READ_WRITE = PROT_READ | PROT_WRITE,
    HARMLESS_FLAGS = MAP_TYPE | MAP_POPULATE | MAP_NORESERVE | MAP_DENYWRITE,
    KEPT_WARM = 8, /* the first few keep their pages; a burst of mappings gives the rest back */
};

static struct loan {
    _Atomic enum loan_state state;
    size_t locked; /* this much of its start is read-only */
    struct file *file;
    struct map_request request; /* with the address, and the length in whole pages */
} loans[LOANS_MAX];

char *_Atomic loan_area;

static bool move(struct loan *loan, enum loan_state from, enum loan_state to)
{
    return loan->state == from && atomic_compare_exchange_strong(&loan->state, &from, to);
}

static char *area(void)
{
    char *none = NULL, *made = loan_area;
    if (made || !(made = sys_map_zeros(LOAN_AREA_SIZE)))
        return made;
    sys(madvise, made, LOAN_AREA_SIZE, MADV_NOHUGEPAGE);
    if (!atomic_compare_exchange_strong(&loan_area, &none, made))
        sys(munmap, made, LOAN_AREA_SIZE);
    return loan_area;
}

static bool suits(const struct file *file, const struct map_request *request)
{
    return file->entry.size < BLOCK_SIZE && !request->address &&
           !(request->flags & ~HARMLESS_FLAGS) &&
           (request->protection == PROT_READ || request->protection == READ_WRITE) &&
           request->offset + request->length <= ALIGN_UP(file->entry.size, process.page_size);
}

static int fill(struct loan *loan)
{
    const struct map_request *request = &loan->request;
    if (loan->locked && sys(mprotect, request->address, loan->locked, READ_WRITE) == 0)
        loan->locked = 0;
    size_t size = MIN(request->length, loan->file->entry.size - request->offset);
    int err = data_copy(loan->file, request->address, size, request->offset);
    if (err < 0)
        return err;
    memset((char *)request->address + size, 0, request->length - size);
    if (request->protection == PROT_READ &&
        (err = (int)sys(mprotect, request->address, request->length, PROT_READ)) == 0)
        loan->locked = request->length;
    if (loan->locked)
        window_note_mapping_change();
    return err;
}

long loan_make(struct file *file, const struct map_request *request)
{
    if (!suits(file, request) || !area())
        return 0;
    for (struct loan *loan = loans; loan < loans + LOANS_MAX; loan++) {
        if (!move(loan, LOAN_FREE, LOAN_BUSY))
            continue;
        loan->file = file;
        loan->request = *request;
        loan->request.address = loan_area + (loan - loans) * BLOCK_SIZE;
        loan->request.length = ALIGN_UP(request->length, process.page_size);
        long address = (long)loan->request.address;
        int err = fill(loan);
        if (err == 0)
            file_hold(file);
        loan->state = err < 0 ? LOAN_FREE : LOAN_LENT;
        return err < 0 ? err : address;
    }
    return 0;
}

bool loan_return(void *address, size_t length)
{
    if ((char *)address < loan_area)
        return false;
    struct loan *loan = &loans[(size_t)((char *)address - loan_area) / BLOCK_SIZE];
    if (loan->request.address != address ||
        loan->request.length != ALIGN_UP(length, process.page_size) ||
        !move(loan, LOAN_LENT, LOAN_BUSY))
        return false;
    file_release(loan->file);
    if (loan >= loans + KEPT_WARM)
        sys(madvise, address, length, MADV_DONTNEED);
    loan->state = LOAN_FREE;
    return true;
}

/* Pages that the host has changed stay changed, as in a private mapping. If the file's bytes are
 * gone, the loan's own memory goes on serving. */
static void make_ordinary(const struct loan *loan)
{
    struct map_request request = loan->request;
    char *old = request.address;
    request.address = NULL;
    long result = mapping_make(loan->file, &request);
    if (sys_failed(result))
        return;
    char *made = (char *)result;
    for (size_t at = 0; request.protection & PROT_WRITE && at < request.length;
         at += process.page_size)
        if (memcmp(made + at, old + at, process.page_size) != 0)
            memcpy(made + at, old + at, process.page_size);
    sys(mremap, made, request.length, request.length, MREMAP_MAYMOVE | MREMAP_FIXED, old);
}

void loans_give_up(const void *address, size_t length)
{
    for (struct loan *loan = loans; loan < loans + LOANS_MAX; loan++) {
        char *start = loan_area + (loan - loans) * BLOCK_SIZE;
        uintptr_t from = (uintptr_t)address;
        if (from >= (uintptr_t)start + BLOCK_SIZE ||
            (from < (uintptr_t)start && length <= (uintptr_t)start - from))
            continue;
        if (move(loan, LOAN_FREE, LOAN_GONE)) {
            sys(munmap, start, BLOCK_SIZE);
        } else if (move(loan, LOAN_LENT, LOAN_GONE)) {
            make_ordinary(loan);
            sys(munmap, start + loan->request.length, BLOCK_SIZE - loan->request.length);
            file_release(loan->file);
        }
    }
}
