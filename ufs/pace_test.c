#include "ufs/pace.h"

#include "base/unit_test.h"

/* A source that takes 20 ms for each request, and serves `width` at once while the rest queue. */
static unsigned settle(struct pace *pace, unsigned width, uint64_t now)
{
    for (int i = 0; i < 5000; i++) {
        unsigned running = pace_limit(pace, false, now);
        pace_note_reply(pace, 0, 20.0 * MAX(running, width) / width, running, now);
    }
    return pace_limit(pace, false, now);
}

static void test_the_limit_follows_the_link(void **state UNUSED)
{
    struct pace pace = PACE_START;
    assert_in_range(settle(&pace, 50, 1), 50, 125);
    assert_in_range(settle(&pace, 8, 1), 8, 25);
    assert_int_equal(settle(&pace, 1000, 1), PACE_MAX);
}

static void test_an_idle_link_proves_nothing(void **state UNUSED)
{
    struct pace pace = PACE_START;
    for (int i = 0; i < 1000; i++)
        pace_note_reply(&pace, 0, 20, 1, 1);
    assert_int_equal(pace_limit(&pace, false, 1), PACE_FIRST);
}

static void test_a_burst_of_refusals_halves_it_once(void **state UNUSED)
{
    struct pace pace = PACE_START;
    for (int i = 0; i < 20; i++)
        pace_note_throttled(&pace, PACE_FIRST, 1000);
    assert_int_equal(pace_limit(&pace, false, 1000), PACE_FIRST / 2);
    assert_int_equal(pace_limit(&pace, true, 1000), PACE_FIRST / 2);
    assert_true(pace_limit(&pace, true, 9000) > PACE_FIRST);
    for (uint64_t now = 2000; now < 20000; now += 1000)
        pace_note_throttled(&pace, 1, now);
    assert_int_equal(pace_limit(&pace, false, 20000), 2);
}

static void test_overdue_is_judged_among_the_like(void **state UNUSED)
{
    struct pace pace = PACE_START;
    unsigned small = pace_kind_of_read(100), large = pace_kind_of_read(2 * MiB);
    assert_int_equal(pace_overdue_ms(&pace, small), UINT64_MAX);
    for (int i = 0; i < 8; i++) {
        pace_note_reply(&pace, small, 100, 1, 1);
        pace_note_reply(&pace, large, 1000, 1, 1);
    }
    assert_int_equal(pace_overdue_ms(&pace, small), 500);
    assert_int_equal(pace_overdue_ms(&pace, large), 5000);
    assert_int_equal(pace_overdue_ms(&pace, PACE_LISTING), UINT64_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_limit_follows_the_link),
        cmocka_unit_test(test_an_idle_link_proves_nothing),
        cmocka_unit_test(test_a_burst_of_refusals_halves_it_once),
        cmocka_unit_test(test_overdue_is_judged_among_the_like),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
