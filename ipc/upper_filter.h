/* ipc/upper_filter.h: a Bloom filter of the names in a writable mount's upper tree (overlay.h). It
 * spares a client the system call that would find nothing there.
 *
 * The daemon adds a name before the tree shows it, and takes it out after the tree has lost it. So
 * the filter is right wherever the daemon is killed. It lacks only what programs do to the tree
 * with system calls of their own, until the daemon has followed that. Of those calls, only the
 * rename of a staged file can replace an object, and the kernel needs the target's directory in the
 * tree for it. For any other name that the index has, the filter's answer is final. It says nothing
 * about a name that the index lacks.
 *
 * Validity:  trust an answer only if, afterwards, `epoch` is that of the live index and also the
 *            number in UPPER_EPOCH_NAME. That file lies beside the tree, and each daemon writes it
 *            before it changes the tree, so it also reaches clients whose run directory was wiped.
 * Ownership: the daemon writes (daemon/write/overlay/filter.h); clients map both files read-only.
 * Threading: any thread or signal handler. Ask the filter first and the index second, since a name
 *            leaves the filter once the index has taken it over. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define UPPER_FILTER_NAME "upper-filter" /* in mounts/MOUNT/ */
#define UPPER_EPOCH_NAME "epoch"         /* in tiers/1/writes/MOUNT/ */

/* With 100,000 names in the tree, about one other in 100 seems to be there too. */
enum { UPPER_FILTER_WORDS = 1 << 15 };

struct upper_filter {
    _Atomic uint64_t epoch; /* 0 until the filter is complete, and after its writer has closed */
    _Atomic uint64_t has_staged_files;
    /* The kernel never keeps the daemon's user out of the tree, nor the only user of a mount. This
     * counts the directories whose shown mode does not let that user search them. While there are
     * any, the filter rules nothing out. */
    _Atomic uint64_t unsearchable;
    /* A bit for each word that is not 0. Unlike the words, these stay in the processor's cache. */
    _Alignas(64) _Atomic uint64_t used_words[UPPER_FILTER_WORDS / 64];
    _Atomic uint64_t words[UPPER_FILTER_WORDS];
};

/* A leaf is a file or a stub. Unlike a directory, it also decides for all keys below it. */
enum upper_shape { UPPER_LEAF, UPPER_DIRECTORY, N_UPPER_SHAPES };

/* The bits that stand for one name. They share a word, so a test costs one load. */
struct upper_bits {
    size_t word;
    uint64_t mask;
};

static inline struct upper_bits upper_bits_of(uint64_t key_hash, enum upper_shape shape)
{
    uint64_t positions = key_hash >> (shape == UPPER_LEAF ? 16 : 40), one = 1;
    return (struct upper_bits){ key_hash % UPPER_FILTER_WORDS, one << (positions & 63) |
                                                                   one << (positions >> 6 & 63) |
                                                                   one << (positions >> 12 & 63) };
}

enum upper_answer {
    UPPER_LACKS,    /* the tree has nothing for this key */
    UPPER_MAY_GAIN, /* the same, unless a program has just renamed a staged file to it */
    UPPER_MAY_HAVE,
};

enum upper_answer upper_filter_ask(const struct upper_filter *filter, const char *key,
                                   size_t length, uint64_t hash);
