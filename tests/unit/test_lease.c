/* For exactly how long a lease vouches for a listing, by the fake clock. */
#include "fs/pull/listings/lease.h"
#include "tests/unit/rig.h"

#define LINGER (120 * SECOND)
#define LISTING "A 1\nT 2000\nV 1\nD\nE\nW\n0 d 755 2 1 2 0 9.0 9.0 o: .\nE\n"

static Follower *follower;
static Lease *lease;

static void on_wake(gpointer data)
{
    lease_advance(lease);
}

static bool is_fresh(Rig *rig)
{
    return scanner_time_left(rig->scanner, scene_node(rig->scene, "")) > 0;
}

/* The root is leased, and a call has just begun to wait. */
static void begin(Rig *rig, bool has_stream)
{
    g_autoptr(GBytes) helper = g_bytes_new_static("helper", 6);
    executor_free(rig->session->executor);
    rig->session->executor = executor_new(helper);
    rig->health.work = "/work";
    rig->health.no_stream = has_stream ? NULL : "no SSH";
    follower = follower_new(rig->session, 0);
    lease = lease_new(rig->session, follower, LINGER);
    rig->session->wake = on_wake;
    scanner_need(rig->scanner, scene_node(rig->scene, ""), G_MAXUINT64);
    rig_expect(rig, "scan");
    rig_answer(rig, LISTING, NULL);
    lease_note_use(lease);
    rig_assert_calls(rig, SECOND, 1);
    rig_expect(rig, "lease_scan");
    rig_answer(rig, "Y 7\n" LISTING "R 7 0\n", NULL);
    rig_expect(rig, "lease_wait");
    rig->health.heartbeat_at = clock_now();
}

static void end(Rig *rig)
{
    lease_stop(lease);
    while (rig->calls.length)
        rig_fail(rig, CONNECTION_ERROR_CANCELLED);
    rig->session->wake = NULL;
    lease_free(lease);
    follower_free(follower);
}

static void assert_fresh_for(Rig *rig, gint64 time)
{
    fake_clock_advance(time - 1);
    g_assert_true(is_fresh(rig));
    fake_clock_advance(1);
    g_assert_false(is_fresh(rig));
}

static void test_a_silent_cli_is_believed_for_ten_seconds(Rig *rig)
{
    begin(rig, false);
    assert_fresh_for(rig, 10 * SECOND);
    end(rig);
}

static void test_a_stream_is_believed_for_the_ttl_after_its_last_heartbeat(Rig *rig)
{
    begin(rig, true);
    fake_clock_advance(SECOND);
    rig->health.heartbeat_at = clock_now();
    assert_fresh_for(rig, RIG_TTL);
    end(rig);
}

static void test_a_reported_listing_has_only_its_ttl_and_is_scanned_again(Rig *rig)
{
    begin(rig, false);
    fake_clock_advance(5 * SECOND);
    rig_answer(rig, "R 7 0 1\n", NULL);
    rig_expect(rig, "lease_scan");
    assert_fresh_for(rig, RIG_TTL);
    end(rig);
}

static void test_another_watcher_vouches_for_nothing(Rig *rig)
{
    begin(rig, false);
    fake_clock_advance(5 * SECOND);
    rig_answer(rig, "R 8 0\n", NULL);
    g_assert_false(is_fresh(rig));
    rig_expect(rig, "lease_scan");
    end(rig);
}

static void test_an_answer_that_has_lain_unread_vouches_for_nothing(Rig *rig)
{
    begin(rig, false);
    fake_clock_advance(60 * SECOND);
    rig_answer(rig, "R 7 0\n", NULL);
    g_assert_false(is_fresh(rig));
    g_assert_cmpstr(rig_expect(rig, "lease_wait")->arguments->pdata[3], ==, "0");
    rig_answer(rig, "R 7 0\n", NULL);
    g_assert_true(is_fresh(rig));
    end(rig);
}

static void test_after_a_command_only_a_later_report_counts(Rig *rig)
{
    begin(rig, false);
    session_invalidate(rig->session);
    rig_answer(rig, "R 7 0\n", NULL);
    g_assert_false(is_fresh(rig));
    session_take_report(rig->session, "7 0", tree_tick(rig->scene->cache->tree), clock_now());
    g_assert_true(is_fresh(rig));
    end(rig);
}

static void test_a_quiet_lease_makes_a_call_in_eight_seconds_until_it_has_lingered(Rig *rig)
{
    begin(rig, false);
    guint calls = 0;
    for (; rig->calls.length; calls++) {
        g_assert_cmpstr(rig_expect(rig, "lease_wait")->arguments->pdata[3], ==, "8");
        fake_clock_advance(8 * SECOND);
        g_assert_true(is_fresh(rig));
        rig_answer(rig, "R 7 0\n", NULL);
    }
    g_assert_cmpuint(calls, ==, LINGER / (8 * SECOND));
    assert_fresh_for(rig, RIG_TTL);
    rig_assert_calls(rig, 3600 * SECOND, 0);
    end(rig);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    rig_add_test("/lease/a-silent-cli-is-believed-for-ten-seconds",
                 test_a_silent_cli_is_believed_for_ten_seconds);
    rig_add_test("/lease/a-stream-is-believed-for-the-ttl-after-its-last-heartbeat",
                 test_a_stream_is_believed_for_the_ttl_after_its_last_heartbeat);
    rig_add_test("/lease/a-reported-listing-has-only-its-ttl-and-is-scanned-again",
                 test_a_reported_listing_has_only_its_ttl_and_is_scanned_again);
    rig_add_test("/lease/another-watcher-vouches-for-nothing",
                 test_another_watcher_vouches_for_nothing);
    rig_add_test("/lease/an-answer-that-has-lain-unread-vouches-for-nothing",
                 test_an_answer_that_has_lain_unread_vouches_for_nothing);
    rig_add_test("/lease/after-a-command-only-a-later-report-counts",
                 test_after_a_command_only_a_later_report_counts);
    rig_add_test("/lease/a-quiet-lease-makes-a-call-in-eight-seconds-until-it-has-lingered",
                 test_a_quiet_lease_makes_a_call_in_eight_seconds_until_it_has_lingered);
    return g_test_run();
}
