/* The mount and the parts' files are stand-ins, so that hours can pass. */
#include "daemon/frontends/s3/uploads.h"

#include "base/unit_test.h"

static int holds, dropped_files;

void mount_hold(struct mount *mount UNUSED)
{
    holds++;
}

void mount_release(struct mount *mount UNUSED)
{
    holds--;
}

enum mount_state mount_state(const struct mount *mount UNUSED)
{
    return MOUNT_SERVING;
}

void gateway_drop_file(struct vfs_file *file UNUSED)
{
    dropped_files++;
}

static void test_an_abandoned_upload_expires_with_its_parts(void **state UNUSED)
{
    struct multipart *abandoned = multiparts_add(NULL, "bucket", "abandoned", 0);
    struct multipart *completing = multiparts_add(NULL, "bucket", "completing", 0);
    uint64_t started = abandoned->used_at = completing->used_at;
    completing->state = MULTIPART_COMPLETING;
    for (unsigned number = 2; number > 0; number--)
        assert_true(multiparts_put_part(abandoned, &(struct uploaded_part){ .number = number }));
    multiparts_expire(started + UPLOAD_IDLE_MS - 1);
    assert_ptr_equal(multiparts_first(), abandoned);
    multiparts_expire(started + UPLOAD_IDLE_MS);
    assert_ptr_equal(multiparts_first(), completing);
    assert_int_equal(dropped_files, 2);
    multiparts_remove(completing);
    assert_int_equal(holds, 0);
}

static void test_uploads_have_a_limit(void **state UNUSED)
{
    for (int i = 0; i < UPLOADS_MAX; i++)
        assert_non_null(multiparts_add(NULL, "bucket", "key", 0));
    assert_null(multiparts_add(NULL, "bucket", "key", 0));
    while (multiparts_first())
        multiparts_remove(multiparts_find(multiparts_first()->id));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_abandoned_upload_expires_with_its_parts),
        cmocka_unit_test(test_uploads_have_a_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
