/* preload/core/loans.h: cheap mappings of small files.
 * A fresh mapping costs more in page faults than copying a small file does. So such a file is
 * copied into memory that is mapped already, and munmap hands that back for the next one. If the
 * host does anything else to the mapping, it is first turned into an ordinary one (mapping.h). */
#pragma once

#include "preload/core/mapping.h"

#define LOANS_MAX 64
#define LOAN_AREA_SIZE (LOANS_MAX * BLOCK_SIZE)

extern INTERNAL char *_Atomic loan_area;

/* Returns the address, or 0 if this request needs an ordinary mapping. */
long loan_make(struct file *file, const struct map_request *request);

static inline bool loans_overlap(const void *address, size_t length)
{
    uintptr_t area = (uintptr_t)atomic_load_explicit(&loan_area, memory_order_relaxed);
    uintptr_t start = (uintptr_t)address;
    return area && start < area + LOAN_AREA_SIZE && (start >= area || length > area - start);
}

/* For ranges that overlap. The first is munmap, and is false unless the range is one whole loan. */
bool loan_return(void *address, size_t length);
void loans_give_up(const void *address, size_t length);
