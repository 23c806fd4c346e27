/* What the CLI prints: frames, the list of sandboxes, and messages. */
#include "fs/base/gzip.h"
#include "fs/base/text.h"
#include "fs/carrier/cli/sandboxes.h"
#include "fs/carrier/frame.h"

#include <errno.h>
#include <string.h>

#define LIST                                                                                       \
    "[{\"id\": \"x1\", \"tags\": [], \"name\": \"box\", \"status\": \"deleted\"},"                 \
    " {\"id\": \"x2\", \"name\": \"box\", \"status\": \"paused\"},"                                \
    " {\"id\": 3, \"name\": \"box\", \"status\": \"running\"}]"

static char *frame_of(const char *text)
{
    g_autoptr(GBytes) packed = gzip_pack(text, strlen(text));
    g_autofree char *body =
        g_base64_encode(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    return g_strdup_printf("<<abc %s %zu ok abc>>", body, strlen(body));
}

static void assert_frame(const char *output, gsize limit, FrameStatus status, const char *expected)
{
    g_autoptr(GBytes) payload = NULL;
    g_assert_cmpint(frame_parse(output, strlen(output), "abc", limit, &payload), ==, status);
    if (expected)
        g_assert_cmpmem(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), expected,
                        strlen(expected));
    else
        g_assert_null(payload);
}

static void test_a_frame_is_found_among_noise(void)
{
    g_autofree char *frame = frame_of("hello");
    g_autofree char *output = g_strconcat("<<abd x 1 lost abd>> \xff", frame, "Exit code: 0", NULL);
    assert_frame(output, 100, FRAME_OK, "hello");
}

static void test_plain_frames_keep_their_spaces(void)
{
    assert_frame("<<abc no gzip 7 refused abc>>", 100, FRAME_REFUSED, "no gzip");
    assert_frame("<<abc 1 host 6 lost abc>>", 100, FRAME_LOST, "1 host");
    assert_frame("<<abc 12 ff 5 blob abc>>", 100, FRAME_BLOB, "12 ff");
    assert_frame("<<abc x 1 other abc>>", 100, FRAME_DAMAGED, NULL);
}

static void test_a_frame_that_lacks_any_byte_is_damaged(void)
{
    g_autofree char *frame = frame_of("hello");
    for (gssize i = 0; frame[i]; i++) {
        g_autoptr(GString) damaged = g_string_erase(g_string_new(frame), i, 1);
        assert_frame(damaged->str, 100, FRAME_DAMAGED, NULL);
    }
}

static void test_a_frame_cannot_grow_past_the_limit(void)
{
    g_autofree char *text = g_strnfill(200000, 'a');
    g_autofree char *frame = frame_of(text);
    assert_frame(frame, strlen(text), FRAME_OK, text);
    assert_frame(frame, strlen(text) - 1, FRAME_DAMAGED, NULL);
}

static void test_the_list_leaves_out_deleted_sandboxes(void)
{
    const char output[] = "[1/2] An update is ready [y]\n" LIST "\nbye";
    g_autoptr(GPtrArray) sandboxes = sandboxes_parse(output, strlen(output));
    g_assert_cmpuint(sandboxes->len, ==, 2);
    g_assert_cmpstr(sandboxes_find(sandboxes, "box", "x1")->id, ==, "x2");
    g_assert_cmpstr(sandboxes_find(sandboxes, "box", "3")->status, ==, "running");
    g_assert_null(sandboxes_find(sandboxes, "bo", NULL));
}

static void test_a_list_that_was_cut_is_not_an_empty_one(void)
{
    for (gsize length = 1; length < strlen(LIST); length++)
        g_assert_null(sandboxes_parse(LIST, length));
    g_autoptr(GPtrArray) empty = sandboxes_parse("[]", 2);
    g_assert_cmpuint(empty->len, ==, 0);
}

static void test_a_sandbox_name_cannot_pass_for_an_option(void)
{
    g_assert_true(sandbox_name_is_valid("My-box-2"));
    const char *const invalid[] = {"", "-f", "a b", "a/b", "a\n", "é"};
    for (gsize i = 0; i < G_N_ELEMENTS(invalid); i++)
        g_assert_false(sandbox_name_is_valid(invalid[i]));
}

static void test_escapes_and_stray_bytes_are_spelled_out(void)
{
    g_autofree char *shown = text_printable("é\033[2J\n\xff\xc2\x9b");
    g_assert_cmpstr(shown, ==, "é\\x1b[2J\\x0a\\xff\\xc2\\x9b");
}

static void test_only_the_end_of_a_message_gives_its_errno(void)
{
    g_assert_cmpint(text_errno("rm: cannot remove 'a: Is a directory': Permission denied"), ==,
                    EACCES);
    g_assert_cmpint(text_errno("rm: 'a: Permission denied' is odd"), ==, EIO);
    g_assert_cmpint(text_errno("stat: 'a': No such file or directory (os error 2)"), ==, ENOENT);
    g_assert_cmpint(text_errno("rm: 'a (os error 2)': Permission denied"), ==, EACCES);
    g_assert_cmpint(text_errno("ln: 'a' => 'b': Already exists"), ==, EEXIST);
    g_assert_cmpint(text_errno("No space left on device"), ==, ENOSPC);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/output/a-frame-is-found-among-noise", test_a_frame_is_found_among_noise);
    g_test_add_func("/output/plain-frames-keep-their-spaces", test_plain_frames_keep_their_spaces);
    g_test_add_func("/output/a-frame-that-lacks-any-byte-is-damaged",
                    test_a_frame_that_lacks_any_byte_is_damaged);
    g_test_add_func("/output/a-frame-cannot-grow-past-the-limit",
                    test_a_frame_cannot_grow_past_the_limit);
    g_test_add_func("/output/the-list-leaves-out-deleted-sandboxes",
                    test_the_list_leaves_out_deleted_sandboxes);
    g_test_add_func("/output/a-list-that-was-cut-is-not-an-empty-one",
                    test_a_list_that_was_cut_is_not_an_empty_one);
    g_test_add_func("/output/a-sandbox-name-cannot-pass-for-an-option",
                    test_a_sandbox_name_cannot_pass_for_an_option);
    g_test_add_func("/output/escapes-and-stray-bytes-are-spelled-out",
                    test_escapes_and_stray_bytes_are_spelled_out);
    g_test_add_func("/output/only-the-end-of-a-message-gives-its-errno",
                    test_only_the_end_of_a_message_gives_its_errno);
    return g_test_run();
}
