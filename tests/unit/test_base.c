/* The small pieces of dataplane/base. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/address.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/list.h"
#include "base/random.h"
#include "base/timers.h"
#include "tests/check.h"

static void serial_numbers_compare_across_the_wrap(void **state UNUSED)
{
    assert_true(serial_before(UINT32_MAX, 0));
    assert_false(serial_before(0, UINT32_MAX));
    assert_false(serial_before(7, 7));
    assert_true(serial_before(0xfffffc00, 0x7ffffbff));
}

static void a_list_keeps_order_while_elements_leave(void **state UNUSED)
{
    struct list links[4];
    struct list head;

    list_init(&head);
    for (size_t i = 0; i < ARRAY_LENGTH(links); i++)
        list_append(&head, &links[i]);
    list_for_each(link, &head) {
        if ((link - links) % 2 == 0)
            list_remove(link);
    }
    list_remove(&links[0]);
    assert_false(list_is_linked(&links[2]));
    assert_ptr_equal(list_pop(&head), &links[1]);
    assert_ptr_equal(list_pop(&head), &links[3]);
    assert_null(list_pop(&head));
}

static void a_cursor_is_little_endian_and_stops_at_the_end(void **state UNUSED)
{
    uint8_t bytes[7] = {0};
    struct cursor cursor = {.at = bytes, .left = sizeof(bytes)};

    assert_ptr_equal(cursor_write(bytes, UINT64_C(0x0807060504030201), 6), bytes + 6);
    assert_memory_equal(bytes, "\1\2\3\4\5\6", 7);
    assert_int_equal(cursor_read(&cursor, 4), 0x04030201);
    assert_false(cursor.overrun);
    assert_int_equal(cursor_read(&cursor, 4), 0);
    assert_int_equal(cursor_read(&cursor, 1), 0);
    assert_true(cursor.overrun);
}

static void the_earliest_timer_is_first_after_any_change(void **state UNUSED)
{
    struct timers timers = {0};
    struct random random = {1};
    struct timer all[100];
    size_t count = ARRAY_LENGTH(all);

    for (size_t i = 0; i < count; i++)
        assert_int_equal(timers_add(&timers, &all[i]), 0);
    for (size_t step = 1; count > 0; step++) {
        uint64_t earliest_ns = NEVER;

        timers_set(&timers, &all[random_below(&random, count)], 1 + random_below(&random, 1000));
        if (step % 50 == 0)
            timers_remove(&timers, &all[--count]);
        for (size_t i = 0; i < count; i++)
            earliest_ns = min_u64(earliest_ns, all[i].deadline_ns);
        assert_int_equal(timers_next_ns(&timers), earliest_ns);
        assert_null(timers_due(&timers, earliest_ns - 1));
        assert_true(count == 0 || timers_due(&timers, earliest_ns)->deadline_ns == earliest_ns);
    }
    timers_free(&timers);
}

static void random_values_cover_their_range_evenly(void **state UNUSED)
{
    struct random random = {0};
    unsigned counts[7] = {0};

    for (size_t i = 0; i < 7000; i++)
        counts[random_below(&random, 7)]++;
    for (size_t i = 0; i < 7; i++)
        assert_in_range(counts[i], 900, 1100);
}

static void addresses_survive_sockaddrs_of_either_family(void **state UNUSED)
{
    struct address v4 = address_from_ipv4("\12\0\0\1", 5301);
    struct sockaddr_storage storage;
    struct address back;

    assert_int_equal(address_to_sockaddr(&v4, AF_INET, &storage), sizeof(struct sockaddr_in));
    back = address_from_sockaddr((struct sockaddr *)&storage);
    assert_true(address_equal(&back, &v4));
    assert_int_equal(address_to_sockaddr(&v4, AF_INET6, &storage), sizeof(struct sockaddr_in6));
    back = address_from_sockaddr((struct sockaddr *)&storage);
    assert_true(address_equal(&back, &v4) && address_is_ipv4(&back));
}

static void addresses_are_classified_and_printed(void **state UNUSED)
{
    struct address loopback = address_from_ipv4("\177\1\2\3", 80);
    struct address any = address_from_ipv4("\0\0\0\0", 0);
    struct address v6 = {.ip[15] = 1, .port = 65535};
    char text[ADDRESS_TEXT_MAX];

    assert_true(address_is_loopback(&loopback) && address_is_loopback(&v6));
    assert_true(address_is_wildcard(&any) && address_is_wildcard(&(struct address){0}));
    assert_false(address_is_wildcard(&v6) || address_is_loopback(&any));
    assert_string_equal(address_format(&loopback, text), "127.1.2.3:80");
    assert_string_equal(address_format(&v6, text), "[::1]:65535");
    memset(v6.ip, 0xab, sizeof(v6.ip));
    assert_string_equal(address_format(&v6, text),
                        "[abab:abab:abab:abab:abab:abab:abab:abab]:65535");
}

static void an_error_text_can_wrap_itself_and_is_cut_to_fit(void **state UNUSED)
{
    assert_int_equal(error_set(-EIO, "inner %d", 1), -EIO);
    error_format("outer: %s", error_text());
    assert_string_equal(error_text(), "outer: inner 1");
    error_format("%*s", 2 * ERROR_TEXT_MAX, "");
    assert_int_equal(strlen(error_text()), ERROR_TEXT_MAX - 1);
}

static bool child_has_null_device(int fd)
{
    pid_t child = fork();
    struct stat file;
    int status;

    if (child == 0)
        _exit(fstat(fd, &file) == 0 && S_ISCHR(file.st_mode));
    assert_int_equal(waitpid(child, &status, 0), child);
    return WEXITSTATUS(status);
}

static void a_descriptor_is_withheld_from_children_until_it_is_closed(void **state UNUSED)
{
    int fd = open("/dev/null", O_RDONLY);

    fork_withhold_other(fd);
    assert_false(child_has_null_device(fd));
    fork_close_other(fd);
    assert_int_equal(open("/dev/null", O_RDONLY), fd);
    assert_true(child_has_null_device(fd));
    close(fd);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(serial_numbers_compare_across_the_wrap),
        cmocka_unit_test(a_list_keeps_order_while_elements_leave),
        cmocka_unit_test(a_cursor_is_little_endian_and_stops_at_the_end),
        cmocka_unit_test(the_earliest_timer_is_first_after_any_change),
        cmocka_unit_test(random_values_cover_their_range_evenly),
        cmocka_unit_test(addresses_survive_sockaddrs_of_either_family),
        cmocka_unit_test(addresses_are_classified_and_printed),
        cmocka_unit_test(an_error_text_can_wrap_itself_and_is_cut_to_fit),
        cmocka_unit_test(a_descriptor_is_withheld_from_children_until_it_is_closed),
    };

    return run_test_group(tests, argc, argv);
}
