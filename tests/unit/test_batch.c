/* One batch, against every way in which a call can end. */
#include "tests/unit/rig.h"

#include <errno.h>

static const Call *send_save(Rig *rig)
{
    scene_save(rig->scene, "new", "text");
    push_now(rig->pusher);
    return rig_expect(rig, "apply");
}

static void test_after_a_failure_the_ledger_is_asked_before_the_bytes_go_again(Rig *rig)
{
    g_assert_true(send_save(rig)->payload->is_private);
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    g_assert_null(rig_expect(rig, "apply")->payload);
    rig_answer(rig, "W 4096 1000\n", NULL);
    g_assert_nonnull(rig_expect(rig, "apply")->payload);
    rig_judge(rig, 0);
    scene_assert_backlog(rig->scene, "");
}

static void test_a_payload_that_has_arrived_serves_the_next_try(Rig *rig)
{
    Payload *payload = send_save(rig)->payload;
    payload->stored_as = g_strdup("name");
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    g_assert_true(rig_expect(rig, "apply")->payload == payload);
}

static void test_a_payload_with_no_room_is_given_up(Rig *rig)
{
    send_save(rig);
    rig_answer(rig, "W 4096 100 0 0 100 100 255\n", NULL);
    g_assert_null(rig_expect(rig, "apply")->payload);
    g_assert_true(rig_mentions(rig, "mode=cancel"));
    rig_answer(rig, "H 4\nZ stopped\n", NULL);
    g_assert_cmpint(scene_change(rig->scene, 0)->error, ==, ENOSPC);
}

static void test_a_wipe_after_a_failed_try_leaves_the_changes_in_doubt(Rig *rig)
{
    send_save(rig);
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    rig->health.work = "/tmp/other";
    rig_expect(rig, "apply");
    g_assert_true(scene_change(rig->scene, 0)->flags & CHANGE_DOUBTFUL);
}

static void test_a_wipe_before_any_try_leaves_no_doubt(Rig *rig)
{
    send_save(rig);
    rig->health.work = "/tmp/other";
    rig_fail(rig, CONNECTION_ERROR_LOST);
    g_assert_nonnull(rig_expect(rig, "apply")->payload);
    g_assert_false(scene_change(rig->scene, 0)->flags & CHANGE_DOUBTFUL);
}

static void test_a_reply_without_an_outcome_is_no_success(Rig *rig)
{
    const char *const replies[] = {"", "Z whole\n", "H 4\nB 99999 -\nR -\nZ whole\n", "G\n"};
    send_save(rig);
    for (gsize i = 0; i < G_N_ELEMENTS(replies); i++) {
        rig_answer(rig, replies[i], NULL);
        rig_assert_calls(rig, SECOND, 1);
        g_assert_cmpint(scene_change(rig->scene, 0)->state, ==, CHANGE_SENT);
    }
}

static void test_tries_slow_down_until_someone_waits(Rig *rig)
{
    send_save(rig);
    for (int tries = 0; tries < 12; tries++) {
        rig_fail(rig, CONNECTION_ERROR_FAILED);
        rig_assert_calls(rig, 30 * SECOND, 1);
    }
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    rig_assert_calls(rig, 20 * SECOND, 0);
    push_hurry(rig->pusher);
    rig_assert_calls(rig, 0, 1);
}

static void test_a_sandbox_that_is_gone_is_not_tried_unasked(Rig *rig)
{
    send_save(rig);
    rig_fail(rig, CONNECTION_ERROR_GONE);
    rig_assert_calls(rig, 120 * SECOND, 0);
    push_hurry(rig->pusher);
    rig_assert_calls(rig, 0, 1);
}

static void test_the_next_mount_asks_for_the_same_batch(Rig *rig)
{
    send_save(rig);
    g_autofree char *same =
        g_strdup_printf("batch=%" G_GUINT64_FORMAT " ", scene_change(rig->scene, 0)->batch);
    rig_restart(rig);
    g_assert_null(rig_expect(rig, "apply")->payload);
    g_assert_true(rig_mentions(rig, same));
    rig_judge(rig, 0);
    scene_assert_backlog(rig->scene, "");
}

static void send_two_batches(Rig *rig)
{
    send_save(rig);
    scene_save(rig->scene, "later", "text");
    push_now(rig->pusher);
    rig_assert_calls(rig, 0, 2);
}

static void test_a_batch_travels_at_once_and_names_the_one_that_it_follows(Rig *rig)
{
    send_two_batches(rig);
    g_autofree char *earlier =
        g_strdup_printf("%" G_GUINT64_FORMAT " ", scene_change(rig->scene, 0)->batch);
    rig_judge(rig, 0);
    rig_assert_batch(rig, "put later");
    g_assert_true(rig_mentions(rig, "earlier=") && rig_mentions(rig, earlier));
}

static void test_what_follows_a_refusal_goes_again_and_passes_it(Rig *rig)
{
    send_two_batches(rig);
    rig_judge(rig, EACCES);
    rig_answer(rig, "H 4\nZ stopped\n", NULL);
    rig_assert_batch(rig, "put later");
    rig_judge(rig, 0);
    scene_assert_backlog(rig->scene, "put new");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_add_test("/batch/after-a-failure-the-ledger-is-asked-before-the-bytes-go-again",
                 test_after_a_failure_the_ledger_is_asked_before_the_bytes_go_again);
    rig_add_test("/batch/a-payload-that-has-arrived-serves-the-next-try",
                 test_a_payload_that_has_arrived_serves_the_next_try);
    rig_add_test("/batch/a-payload-with-no-room-is-given-up",
                 test_a_payload_with_no_room_is_given_up);
    rig_add_test("/batch/a-wipe-after-a-failed-try-leaves-the-changes-in-doubt",
                 test_a_wipe_after_a_failed_try_leaves_the_changes_in_doubt);
    rig_add_test("/batch/a-wipe-before-any-try-leaves-no-doubt",
                 test_a_wipe_before_any_try_leaves_no_doubt);
    rig_add_test("/batch/a-reply-without-an-outcome-is-no-success",
                 test_a_reply_without_an_outcome_is_no_success);
    rig_add_test("/batch/tries-slow-down-until-someone-waits",
                 test_tries_slow_down_until_someone_waits);
    rig_add_test("/batch/a-sandbox-that-is-gone-is-not-tried-unasked",
                 test_a_sandbox_that_is_gone_is_not_tried_unasked);
    rig_add_test("/batch/the-next-mount-asks-for-the-same-batch",
                 test_the_next_mount_asks_for_the_same_batch);
    rig_add_test("/batch/a-batch-travels-at-once-and-names-the-one-that-it-follows",
                 test_a_batch_travels_at_once_and_names_the_one_that_it_follows);
    rig_add_test("/batch/what-follows-a-refusal-goes-again-and-passes-it",
                 test_what_follows_a_refusal_goes_again_and_passes_it);
    return g_test_run();
}
