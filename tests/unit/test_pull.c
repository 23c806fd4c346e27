/* When listings and bytes are fetched, and what waits are told. */
#include "tests/unit/rig.h"

#include <errno.h>

#define ROOT "T 2000\nV 1\nD\nE\nW\n0 d 755 2 1 2 0 9.0 9.0 o: .\n"
#define FILE_F "f 644 1 1 7 4 9.0 9.0 o: "

static int need_root(Rig *rig)
{
    return scanner_need(rig->scanner, scene_node(rig->scene, ""),
                        tree_tick(rig->scene->cache->tree));
}

static void list_root(Rig *rig)
{
    g_assert_cmpint(need_root(rig), ==, MUST_WAIT);
    rig_expect(rig, "scan");
    rig_answer(rig, ROOT "1 " FILE_F "f/\nE\n", NULL);
}

static int need_file(Rig *rig)
{
    return fetch_need(rig->fetcher, scene_node(rig->scene, "f"), (Range){0, 4}, 0);
}

static void test_a_listing_lasts_for_the_ttl_and_an_idle_mount_makes_no_calls(Rig *rig)
{
    list_root(rig);
    scene_assert_names(rig->scene, "", "f");
    rig_assert_calls(rig, RIG_TTL / 8, 0);
    g_assert_cmpint(need_root(rig), ==, 0);
    rig_assert_calls(rig, 120 * SECOND, 0);
    g_assert_cmpint(need_root(rig), ==, MUST_WAIT);
}

static void test_a_folder_that_moves_during_a_scan_keeps_what_is_below_it(Rig *rig)
{
#define BEFORE ROOT "1 d 755 3 1 8 0 9.0 9.0 o: ./sub\nE\nG\n"
#define BELOW(path)                                                                                \
    "0 d 755 3 1 8 0 9.0 9.0 o: " path "\n1 d 755 2 1 9 0 9.0 9.0 o: " path "/cwd\nE\n"
    need_root(rig);
    rig_expect(rig, "scan");
    rig_answer(rig, BEFORE BELOW("./sub"), NULL);
    guint64 id = scene_node(rig->scene, "sub/cwd")->id;
    fake_clock_advance(RIG_TTL);
    need_root(rig);
    rig_expect(rig, "scan");
    rig_answer(rig,
               BEFORE "0 d 755 3 1 2 0 10.0 10.0 o: .\n1 d 755 3 1 8 0 9.0 10.0 o: ./moved\nE\n",
               NULL);
    scene_assert_names(rig->scene, "", "moved");
    g_assert_nonnull(scene_node(rig->scene, "moved/cwd"));
    g_assert_cmpuint(scene_node(rig->scene, "moved/cwd")->id, ==, id);
}

static void test_misses_at_one_time_share_a_call(Rig *rig)
{
    need_root(rig);
    scanner_need(rig->scanner, scene_node(rig->scene, "d"), G_MAXUINT64);
    rig_assert_calls(rig, 0, 1);
    g_assert_true(rig_mentions(rig, "./d"));
}

static void test_on_a_slow_link_a_miss_also_renews_what_would_expire_meanwhile(Rig *rig)
{
    rig->health.round_trip = RIG_TTL;
    need_root(rig);
    rig_expect(rig, "scan");
    rig_answer(rig, ROOT "1 d 755 2 1 8 0 9.0 9.0 o: ./sub\nE\n", NULL);
    scanner_need(rig->scanner, scene_node(rig->scene, "sub"), G_MAXUINT64);
    const GPtrArray *arguments = rig_expect(rig, "scan")->arguments;
    g_assert_true(
        g_ptr_array_find_with_equal_func((GPtrArray *)arguments, "k.", g_str_equal, NULL));
}

static void test_a_reply_that_lay_through_a_suspend_is_not_fresh(Rig *rig)
{
    need_root(rig);
    rig_assert_calls(rig, 2 * RIG_TIMEOUT, 1);
    rig_answer(rig, ROOT "E\n", NULL);
    g_assert_cmpint(need_root(rig), ==, MUST_WAIT);
}

static void test_a_directory_that_was_left_off_the_call_is_not_taken_for_gone(Rig *rig)
{
    need_root(rig);
    scanner_need(rig->scanner, scene_node(rig->scene, "d"), G_MAXUINT64);
    rig_expect(rig, "scan");
    g_autofree char *reply =
        g_strdup_printf("A 1\n" ROOT "1 d 755 2 1 %u 0 9.0 9.0 o: ./d\nE\n", g_str_hash("d/"));
    rig_answer(rig, reply, NULL);
    g_assert_cmpint(need_root(rig), ==, 0);
}

static void test_bytes_are_fetched_once(Rig *rig)
{
    list_root(rig);
    g_assert_cmpint(need_file(rig), ==, MUST_WAIT);
    g_assert_cmpint(need_file(rig), ==, MUST_WAIT);
    rig_assert_calls(rig, 0, 1);
    rig_answer(rig, "V 1\nT 2000.0\nB " FILE_F "./f\nP 0 4\nZ 0\n", "text");
    g_assert_cmpint(need_file(rig), ==, 0);
    scene_assert_text(rig->scene, "f", "text");
}

static void test_a_short_or_missing_payload_gives_no_bytes(Rig *rig)
{
    const char *const payloads[] = {"tex", "texts", NULL};
    list_root(rig);
    for (gsize i = 0; i < G_N_ELEMENTS(payloads); i++) {
        g_assert_cmpint(need_file(rig), ==, MUST_WAIT);
        rig_answer(rig, "V 1\nT 2000.0\nB " FILE_F "./f\nP 0 4\nZ 0\n", payloads[i]);
    }
    g_assert_cmpint(need_file(rig), ==, MUST_WAIT);
}

static void test_after_one_timeout_waits_end_at_once_until_the_sandbox_answers(Rig *rig)
{
    g_autofree Outage *outage = outage_new(rig->session);
    outage_note_timeout(outage);
    rig_assert_calls(rig, SECOND, 1);
    g_assert_true(outage_ends_wait(outage, clock_now(), false));
    rig_answer(rig, "", NULL);
    g_assert_false(outage_ends_wait(outage, clock_now(), false));
}

static void test_probes_of_an_outage_stop_when_the_mount_is_idle(Rig *rig)
{
    g_autofree Outage *outage = outage_new(rig->session);
    outage_note_timeout(outage);
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    rig_assert_calls(rig, 3 * RIG_TIMEOUT, 1);
    rig_fail(rig, CONNECTION_ERROR_FAILED);
    rig_assert_calls(rig, RIG_TIMEOUT, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_add_test("/pull/a-listing-lasts-for-the-ttl-and-an-idle-mount-makes-no-calls",
                 test_a_listing_lasts_for_the_ttl_and_an_idle_mount_makes_no_calls);
    rig_add_test("/pull/a-folder-that-moves-during-a-scan-keeps-what-is-below-it",
                 test_a_folder_that_moves_during_a_scan_keeps_what_is_below_it);
    rig_add_test("/pull/misses-at-one-time-share-a-call", test_misses_at_one_time_share_a_call);
    rig_add_test("/pull/on-a-slow-link-a-miss-also-renews-what-would-expire-meanwhile",
                 test_on_a_slow_link_a_miss_also_renews_what_would_expire_meanwhile);
    rig_add_test("/pull/a-reply-that-lay-through-a-suspend-is-not-fresh",
                 test_a_reply_that_lay_through_a_suspend_is_not_fresh);
    rig_add_test("/pull/a-directory-that-was-left-off-the-call-is-not-taken-for-gone",
                 test_a_directory_that_was_left_off_the_call_is_not_taken_for_gone);
    rig_add_test("/pull/bytes-are-fetched-once", test_bytes_are_fetched_once);
    rig_add_test("/pull/a-short-or-missing-payload-gives-no-bytes",
                 test_a_short_or_missing_payload_gives_no_bytes);
    rig_add_test("/pull/after-one-timeout-waits-end-at-once-until-the-sandbox-answers",
                 test_after_one_timeout_waits_end_at_once_until_the_sandbox_answers);
    rig_add_test("/pull/probes-of-an-outage-stop-when-the-mount-is-idle",
                 test_probes_of_an_outage_stop_when_the_mount_is_idle);
    return g_test_run();
}
