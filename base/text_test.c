#include "base/text.h"

#include "base/unit_test.h"

static void test_what_does_not_fit_is_cut(void **state UNUSED)
{
    char buffer[6];
    struct text text = TEXT_ON(buffer);
    text_add(&text, "abcde");
    assert_false(text.overflow);
    text_add(&text, "f");
    assert_true(text.overflow);
    assert_string_equal(buffer, "abcde");
    text_cut(&text, 2);
    assert_string_equal(buffer, "ab");
}

static void test_numbers(void **state UNUSED)
{
    static const struct {
        int64_t number;
        const char *text;
    } cases[] = {
        { 0, "0" },
        { -7, "-7" },
        { INT64_MAX, "9223372036854775807" },
        { INT64_MIN, "-9223372036854775808" },
    };
    FOR_EACH_CASE(row, cases) {
        char buffer[32];
        struct text text = TEXT_ON(buffer);
        text_add_number(&text, row->number);
        expect_text(row->text, buffer, row->text);
    }
}

static void test_hex(void **state UNUSED)
{
    char buffer[32];
    struct text text = TEXT_ON(buffer);
    text_add_hex(&text, 0xabc);
    text_add(&text, "/rest");
    assert_string_equal(buffer, "0000000000000abc/rest");

    const char *cursor = buffer;
    uint64_t number;
    assert_true(text_take_hex(&cursor, &number));
    assert_int_equal(number, 0xabc);
    assert_string_equal(cursor, "/rest");

    static const char *const refused[] = { "", "000000000000abc", "0000000000000abg" };
    FOR_EACH_CASE(row, refused) {
        cursor = *row;
        expect(!text_take_hex(&cursor, &number) && cursor == *row, "\"%s\"", *row);
    }
}

static void test_printable(void **state UNUSED)
{
    static const struct {
        const char *why, *raw, *shown;
    } cases[] = {
        { "ASCII", "a b%", "a b%" },
        { "two, three and four bytes", "é日😀", "é日😀" },
        { "a line end", "a\r\n", "a\\x0d\\x0a" },
        { "a terminal escape", "\x1b[2J\x7f", "\\x1b[2J\\x7f" },
        { "a C1 control", "\xc2\x9b", "\\xc2\\x9b" },
        { "Latin-1", "caf\xe9", "caf\\xe9" },
        { "a character that ends early", "\xe6\x97", "\\xe6\\x97" },
        { "an overlong slash", "\xe0\x80\xaf", "\\xe0\\x80\\xaf" },
        { "a surrogate", "\xed\xa0\x80", "\\xed\\xa0\\x80" },
        { "past the last code point", "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" },
    };
    FOR_EACH_CASE(row, cases) {
        char buffer[64];
        struct text text = TEXT_ON(buffer);
        text_add_printable(&text, row->raw);
        expect_text(row->why, buffer, row->shown);
    }
}

static void test_printable_never_splits_a_character(void **state UNUSED)
{
    for (size_t capacity = 1; capacity <= 12; capacity++) {
        char buffer[12];
        struct text text = text_over(buffer, capacity);
        text_add_printable(&text, "日本語だ");
        expect(text.overflow && text.length % 3 == 0, "capacity %zu", capacity);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_what_does_not_fit_is_cut),
        cmocka_unit_test(test_numbers),
        cmocka_unit_test(test_hex),
        cmocka_unit_test(test_printable),
        cmocka_unit_test(test_printable_never_splits_a_character),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
