/* How groups form, and what each rank hears when one cannot. */
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "ranks.h"

static char root[GPUNET_GROUP_ID_MAX];
static int store_fd;

/* Holds the TCP port of the same number, as torchrun's store does. */
static int choose_port(void **state UNUSED)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    char port[8];

    store_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* Below the ephemeral range, where the ranks' own source ports are. */
    for (uint16_t number = (uint16_t)(10000 + getpid() % 9000);; number++) {
        address.sin_port = htons(number);
        if (store_fd < 0 || bind(store_fd, (struct sockaddr *)&address, length) == 0)
            break;
    }
    snprintf(port, sizeof(port), "%u", ntohs(address.sin_port));
    snprintf(root, sizeof(root), "127.0.0.1:%s", port);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    setenv("MASTER_PORT", port, 1);
    return listen(store_fd, 1);
}

static int release_port(void **state UNUSED)
{
    return close(store_fd);
}

static void pose_as(int rank, int size)
{
    char number[16];

    snprintf(number, sizeof(number), "%d", rank);
    setenv("RANK", number, 1);
    snprintf(number, sizeof(number), "%d", size);
    setenv("WORLD_SIZE", number, 1);
}

static void assert_members(struct gpunet_group *group, int32_t own, const int32_t *expected,
                           int size)
{
    int32_t members[RANKS_MAX];

    assert_int_equal(gpunet_group_size(group), size);
    assert_int_equal(expected[gpunet_group_rank(group)], own);
    succeed(gpunet_allgather(group, &own, members, 1, GPUNET_I32, NULL));
    assert_memory_equal(members, expected, (size_t)size * sizeof(int32_t));
}

static const int32_t in_order[] = {0, 1, 2, 3, 4};

static void join_in_a_row(struct rank *self)
{
    pose_as(self->rank, self->size);
    if (self->rank == 0)
        sleep_ms(100);
    for (int i = 0; i < 4; i++) {
        struct gpunet_group *previous = self->group;

        succeed(gpunet_group_join(NULL, &self->group));
        assert_members(self->group, self->rank, in_order, self->size);
        succeed(gpunet_group_close(previous));
    }
}

static void rank_0_may_start_last_and_groups_may_follow_each_other(void **state UNUSED)
{
    run_processes(3, join_in_a_row);
}

static void *join_named(void *name)
{
    struct gpunet_group_options options = {.size = sizeof(options), .name = name};
    struct gpunet_group *group;
    uint8_t letters[2];

    succeed(gpunet_group_join(&options, &group));
    succeed(gpunet_allgather(group, name, letters, 1, GPUNET_U8, NULL));
    assert_int_equal(letters[0], letters[1]);
    succeed(gpunet_group_close(group));
    return NULL;
}

static void join_at_once(struct rank *self)
{
    char names[][2] = {"a", "b", "c"};
    pthread_t threads[ARRAY_LENGTH(names)];

    pose_as(self->rank, self->size);
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        pthread_create(&threads[i], NULL, join_named, names[self->rank ? 2 - i : i]);
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        pthread_join(threads[i], NULL);
}

static void named_groups_form_at_the_same_time(void **state UNUSED)
{
    run_processes(2, join_at_once);
}

static void join_alone(struct rank *self)
{
    succeed(gpunet_group_join(NULL, &self->group));
    assert_members(self->group, 0, in_order, 1);
    assert_string_equal(group_info(self).backend, "none");
}

static void a_lone_process_is_a_group_of_one(void **state UNUSED)
{
    run_processes(1, join_alone);
}

static void claim_one_rank_twice(struct rank *self)
{
    assert_failure(
        gpunet_group_join_id(root, self->rank == 2 ? 1 : self->rank, 4, NULL, &self->group),
        -EINVAL, "two processes claim to be rank 1");
}

static void all_hear_of_a_duplicate_rank(void **state UNUSED)
{
    run_processes(4, claim_one_rank_twice);
}

/* The last rank comes after the group has already failed. */
static void differ_in_size(struct rank *self)
{
    if (self->rank == 2)
        signal_await(self, 0, 1);
    assert_failure(
        gpunet_group_join_id(root, self->rank, self->rank == 1 ? 2 : 3, NULL, &self->group),
        -EINVAL, "rank 1 has a world size of 2, and rank 0 has 3");
    signal_raise(self, 0);
}

static void all_hear_of_differing_world_sizes(void **state UNUSED)
{
    run_processes(3, differ_in_size);
}

static void miss_two_ranks(struct rank *self)
{
    struct gpunet_group_options options = {.size = sizeof(options),
                                           .join_timeout_ms = self->rank ? 1000 : 60000};

    assert_failure(gpunet_group_join_id(root, 2 * self->rank, 4, &options, &self->group),
                   -ETIMEDOUT, "rank 1, rank 3");
}

static void the_least_patient_rank_still_hears_who_is_missing(void **state UNUSED)
{
    run_processes(2, miss_two_ranks);
}

static void miss_the_root(struct rank *self)
{
    setenv("GPUNET_JOIN_TIMEOUT", "100ms", 1);
    assert_failure(gpunet_group_join_id(root, 1, 2, NULL, &self->group), -ETIMEDOUT,
                   "rank 0 did not answer within 0.1 s");
}

static void a_missing_rank_0_is_named(void **state UNUSED)
{
    run_processes(1, miss_the_root);
}

static void lead_with_the_id_of_the_parent(struct rank *self)
{
    struct gpunet_group_options options = {.size = sizeof(options), .join_timeout_ms = 1000};

    assert_failure(gpunet_group_join_id(root, 0, 2, &options, &self->group), -EADDRINUSE,
                   "made the id");
    _exit(0); /* To a leak checker, the parent's endpoint would be lost here. */
}

static void make_an_id_and_fork(struct rank *self UNUSED)
{
    succeed(gpunet_group_id_create("127.0.0.1", root));
    run_processes(1, lead_with_the_id_of_the_parent);
    gpunet_group_id_discard(root);
}

static void a_child_is_told_that_it_cannot_lead_with_its_parents_id(void **state UNUSED)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* It cannot start a thread in the child of a process that has several. */
#endif
    run_processes(1, make_an_id_and_fork);
}

static void be_stray(struct rank *self)
{
    struct gpunet_socket *silent;
    struct gpunet_socket *chatty;
    char answer[8];

    succeed(gpunet_connect(self->board->id, NULL, &silent));
    succeed(gpunet_connect(self->board->id, NULL, &chatty));
    succeed(gpunet_send(chatty, "hello", 5));
    assert_failure(gpunet_recv(chatty, answer, sizeof(answer), NULL), -ECONNRESET, "rendezvous");
    signal_raise(self, 1);
    assert_failure(gpunet_recv(silent, answer, sizeof(answer), NULL), -ECONNRESET, "complete");
    gpunet_close(silent);
    gpunet_close(chatty);
}

static void join_beside_strays(struct rank *self)
{
    if (self->rank == 0) {
        succeed(gpunet_group_id_create("127.0.0.1", self->board->id));
        signal_raise(self, 0);
    }
    signal_await(self, self->rank == 1, 1);
    if (self->rank == 2) {
        be_stray(self);
        return;
    }
    succeed(gpunet_group_join_id(self->board->id, self->rank, 2, NULL, &self->group));
    assert_members(self->group, self->rank, in_order, 2);
}

static void stray_clients_are_told_so_and_do_no_harm(void **state UNUSED)
{
    run_processes(3, join_beside_strays);
}

static void split_twice(struct rank *self)
{
    static const int32_t evens[] = {2, 0};
    static const int32_t odds[] = {3, 1};
    struct gpunet_group *part;
    struct gpunet_group *single;

    succeed(
        gpunet_group_split(self->group, self->rank == 4 ? -1 : self->rank % 2, -self->rank, &part));
    assert_members(self->group, self->rank, in_order, 5);
    succeed(gpunet_group_close(self->group));
    self->group = part;
    if (self->rank == 4) {
        assert_null(part);
        return;
    }
    assert_members(part, self->rank, self->rank % 2 ? odds : evens, 2);
    succeed(gpunet_group_split(part, self->rank, 0, &single));
    assert_members(single, self->rank, &self->rank, 1);
    succeed(gpunet_group_close(single));
}

static void sub_groups_follow_color_and_key_and_outlive_their_parent(void **state UNUSED)
{
    run_ranks(5, split_twice);
}

static void pretend_to_be_on_two_hosts(struct rank *self)
{
    if (self->rank == 2)
        setenv("GPUNET_HOSTID", "elsewhere", 1);
    succeed(gpunet_group_join_id(root, self->rank, self->size, NULL, &self->group));
    assert_int_equal(group_info(self).hosts, 2);
    assert_string_equal(group_info(self).backend, "udp");
}

static void the_host_id_can_be_overridden(void **state UNUSED)
{
    run_processes(3, pretend_to_be_on_two_hosts);
}

#define JOIN_TEST(name) cmocka_unit_test_setup_teardown(name, choose_port, release_port)

/* More than rank 0 keeps, and they call before the last rank does. */
static void join_after_a_silent_crowd(struct rank *self)
{
    static struct gpunet_socket *crowd[4200];
    size_t count = self->rank == 1 ? ARRAY_LENGTH(crowd) : 0;

    while (count && !self->board->has_id)
        sleep_ms(1);
    for (size_t i = 0; i < count; i++) {
        /* Now and then it waits, to stay within the listener's backlog. */
        struct gpunet_socket_options options = {.size = sizeof(options),
                                                .flags = i % 100 ? GPUNET_CONNECT_ASYNC : 0};

        while (gpunet_connect(self->board->id, &options, &crowd[i]) == -ECONNREFUSED)
            sleep_ms(1);
    }
    if (count)
        assert_failure(gpunet_recv(crowd[0], NULL, 0, NULL), -ECONNRESET, "too many callers");
    rank_join(self);
    assert_members(self->group, self->rank, in_order, self->size);
    for (size_t i = 0; i < count; i++)
        gpunet_close(crowd[i]);
}

static void silent_callers_are_bounded_and_keep_no_rank_out(void **state UNUSED)
{
    run_processes(2, join_after_a_silent_crowd);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(silent_callers_are_bounded_and_keep_no_rank_out),
        JOIN_TEST(rank_0_may_start_last_and_groups_may_follow_each_other),
        JOIN_TEST(named_groups_form_at_the_same_time),
        JOIN_TEST(a_lone_process_is_a_group_of_one),
        JOIN_TEST(all_hear_of_a_duplicate_rank),
        JOIN_TEST(all_hear_of_differing_world_sizes),
        JOIN_TEST(the_least_patient_rank_still_hears_who_is_missing),
        JOIN_TEST(a_missing_rank_0_is_named),
        JOIN_TEST(a_child_is_told_that_it_cannot_lead_with_its_parents_id),
        JOIN_TEST(stray_clients_are_told_so_and_do_no_harm),
        JOIN_TEST(sub_groups_follow_color_and_key_and_outlive_their_parent),
        JOIN_TEST(the_host_id_can_be_overridden),
    };

    return run_test_group(tests, argc, argv);
}
