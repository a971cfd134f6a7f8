/* The signatures are those of the two examples of signed chunks in Amazon S3's API reference. */
#include "daemon/frontends/s3/payload.h"

#include "base/unit_test.h"

#define SECRET "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"

enum { FIRST_CHUNK = 65536, SECOND_CHUNK = 1024 };

static void test_amazons_examples_of_signed_chunks(void **state UNUSED)
{
    static const struct {
        const char *form, *trailer_name, *seed, *chunks[3], *trailer;
    } cases[] = {
        { "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
          NULL,
          "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9",
          { "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
            "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
            "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9" },
          "" },
        { "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
          "x-amz-checksum-crc32c",
          "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e",
          { "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992" },
          "x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:"
          "d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n" },
    };
    char *data = memset(xzalloc(FIRST_CHUNK + 1), 'a', FIRST_CHUNK);
    FOR_EACH_CASE(row, cases) {
        const struct gateway_field headers[] = { { "x-amz-content-sha256", row->form },
                                                 { "x-amz-trailer", row->trailer_name } };
        struct gateway_request request = { .headers = headers, .header_count = 2 };
        struct signature signature = { SIGNATURE_V4, .date = "20130524T000000Z",
                                       .region = "us-east-1" };
        snprintf(signature.value, sizeof signature.value, "%s", row->seed);
        char *body = xformat("10000;chunk-signature=%s\r\n%s\r\n400;chunk-signature=%s\r\n%.*s\r\n"
                             "0;chunk-signature=%s\r\n%s\r\n",
                             row->chunks[0], data, row->chunks[1], SECOND_CHUNK, data,
                             row->chunks[2], row->trailer);
        struct payload payload = { 0 };
        expect(payload_init(&payload, &request, PAYLOAD_OBJECT, &signature, SECRET) &&
                   payload.secret &&
                   payload.filter.run(&payload.filter, body, strlen(body), true) ==
                       FIRST_CHUNK + SECOND_CHUNK,
               "%s: %s", row->form, payload.error.why.text);
        payload_clear(&payload);
        free(body);
    }
    free(data);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_amazons_examples_of_signed_chunks) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
