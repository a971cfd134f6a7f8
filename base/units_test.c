#include "base/units.h"

#include "base/unit_test.h"

#define REFUSED UINT64_MAX

struct parse_case {
    const char *text;
    uint64_t value;
};

static void check_parse(bool (*parse)(const char *, uint64_t *), const struct parse_case *row)
{
    uint64_t value;
    if (!parse(row->text, &value))
        value = REFUSED;
    expect(value == row->value, "\"%s\" gave %jd", row->text, (intmax_t)value);
}

static void test_parse_size(void **state UNUSED)
{
    static const struct parse_case cases[] = {
        { "0", 0 },
        { "512", 512 },
        { "512B", 512 },
        { "10G", 10000000000 },
        { "10Gi", 10 * GiB },
        { " 10 gib ", 10 * GiB },
        { "1.5TB", 1500000000000 },
        { "0.1k", 100 },
        { ".5KiB", 512 },
        { "", REFUSED },
        { ".", REFUSED },
        { "GiB", REFUSED },
        { "-1", REFUSED },
        { "1e3", REFUSED },
        { "0x10", REFUSED },
        { "1,5G", REFUSED },
        { "10iB", REFUSED },
        { "10 GiB free", REFUSED },
        { "99999PiB", REFUSED },
        { "18446744073709551616", REFUSED },
    };
    FOR_EACH_CASE(row, cases)
        check_parse(parse_size, row);
}

static void test_parse_duration(void **state UNUSED)
{
    static const struct parse_case cases[] = {
        { "90", 90000 },         { "90s", 90000 },
        { "250ms", 250 },        { "1h30m", 5400000 },
        { "1H 30M", 5400000 },   { "1.5 hours", 5400000 },
        { "2d", 172800000 },     { "0", 0 },
        { "", REFUSED },         { "s", REFUSED },
        { "1h30", REFUSED },     { "1 2", REFUSED },
        { "-5s", REFUSED },      { "1:30", REFUSED },
        { "3 months", REFUSED }, { "99999999999999999999w", REFUSED },
    };
    FOR_EACH_CASE(row, cases)
        check_parse(parse_duration, row);
}

static void test_format_size(void **state UNUSED)
{
    static const struct parse_case cases[] = {
        { "0 B", 0 },
        { "1023 B", 1023 },
        { "1.0 KiB", KiB },
        { "1.5 GiB", 3 * GiB / 2 },
        { "16.0 EiB", UINT64_MAX },
    };
    FOR_EACH_CASE(row, cases)
        expect_text(row->text, SIZE_TEXT(row->value), row->text);
}

static void test_format_duration(void **state UNUSED)
{
    static const struct parse_case cases[] = {
        { "0s", 0 }, { "0.25s", 250 }, { "59s", 59000 }, { "1m00s", 60000 }, { "1h30m", 5400000 },
    };
    FOR_EACH_CASE(row, cases)
        expect_text(row->text, DURATION_TEXT(row->value), row->text);
}

static void test_parse_rate(void **state UNUSED)
{
    static const struct {
        const char *text;
        uint64_t bytes; /* 0 if it is refused */
    } cases[] = {
        { "500MB/s", 500000000 },
        { "1 GiB/sec", GiB },
        { "2M", 2000000 },
        { "10MBps", 10000000 },
        { "8Gbit/s", 1000000000 },
        { "8 Mbps", 1000000 },
        { "8Mb/s", 0 },
        { "8mb", 0 },
        { "5MB/h", 0 },
        { "/s", 0 },
        { "", 0 },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        uint64_t bytes = 0;
        bool taken = parse_rate(cases[i].text, &bytes);
        expect(taken ? bytes == cases[i].bytes && bytes : !cases[i].bytes, "%s", cases[i].text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_parse_size),      cmocka_unit_test(test_parse_rate),
        cmocka_unit_test(test_parse_duration),  cmocka_unit_test(test_format_size),
        cmocka_unit_test(test_format_duration),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
