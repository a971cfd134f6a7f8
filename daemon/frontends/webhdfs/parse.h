/* daemon/frontends/webhdfs/parse.h: reads the text that a client sends, and trusts none of it.
 * Any thread may call. Each function returns false or NULL for text that is malformed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Gives a clean absolute path, which the caller frees. Repeated and trailing slashes are dropped,
 * as in HDFS, and "." and ".." are refused. It undoes the escapes of control_encode. */
char *parse_path(const char *text);

bool parse_flag(const char *text, bool *out);
bool parse_count(const char *text, uint64_t *out);
bool parse_mode(const char *text, mode_t *out); /* in octal, up to 1777 */

/* Whether a list with commas has this word, in any case. */
bool list_has_word(const char *list, const char *word);

/* The caller frees both, whatever the result. */
struct login {
    char *id, *secret;
};

bool parse_basic(const char *base64, struct login *out);            /* as in RFC 7617 */
bool parse_client_credentials(const char *form, struct login *out); /* as in RFC 6749, 4.4 */
