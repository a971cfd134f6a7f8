/* daemon/frontends/s3/conditions.h: HTTP's ranges and conditions, as S3 applies them. */
#pragma once

#include "daemon/frontends/s3/etag.h"

struct byte_range {
    bool is_suffix;          /* it is the last `length` bytes */
    uint64_t offset, length; /* UINT64_MAX for all the rest */
};

/* False for NULL, for several ranges and for what is no range, all of which S3 ignores. */
bool range_parse(const char *header, struct byte_range *out);

/* Cuts it to an object of that size. False if nothing is left. */
bool range_fit(struct byte_range *range, uint64_t size);

/* Returns the member of a list of ETags that the object has or had, or NULL. */
const char *etag_matches(const char *list, const struct etags *etags);

enum verdict { CONDITIONS_HOLD, CONDITIONS_FAIL, CONDITIONS_NOT_MODIFIED };

/* By the four headers whose names are `prefix` and If-Match, and so on. */
enum verdict conditions_judge(const struct gateway_request *request, const char *prefix,
                              const struct etags *etags, time_t modified);
