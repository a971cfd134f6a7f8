/* policy/values.h: the kinds of value that policy keys take. A reader leaves *out alone when its
 * field is absent, and returns false once it has put an error in the document's `why`. */
#pragma once

#include "policy/document.h"
#include "policy/policy.h"

bool read_size(struct document *doc, const struct field *field, uint64_t *out);
bool read_rate(struct document *doc, const struct field *field, uint64_t *out); /* 0 for no limit */
bool read_duration(struct document *doc, const struct field *field, uint64_t *out); /* or never */
bool read_setting(struct document *doc, const struct field *field, enum setting *out);
bool read_mode(struct document *doc, const struct field *field, mode_t *out);
bool read_id(struct document *doc, const struct field *field, bool is_group, unsigned *out);

/* One of `choices`, in any case. YAML's other words for false count as "off". */
bool read_choice(struct document *doc, const struct field *field, const char *const choices[],
                 unsigned *out);

/* Checks an http or https URL, and puts it in its normal form. */
bool check_endpoint(struct document *doc, const struct field *field, char *text,
                    const char *example);

/* These allocate *out. */
bool read_address(struct document *doc, const struct field *field, char **host, unsigned *port);
bool make_path(struct document *doc, unsigned line, const char *text, char **out);
bool read_path(struct document *doc, const struct field *field, char **out);

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS ".-_"

bool made_of(const char *text, const char *characters); /* and not empty */
bool paths_overlap(const char *a, const char *b);
enum setting setting_named(const char *word);
void cut_trailing_slashes(char *text);

/* Cuts the port off HOST[:PORT], where HOST may be an IPv6 address in brackets. None gives 0. */
bool split_host(char *text, unsigned *port);
