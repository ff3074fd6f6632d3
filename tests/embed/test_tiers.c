/* Caches, the shard's file, and the budgets that bound them. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <math.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tables.h"

#define ALONE_TEST(name)                  \
    static void name(void **state UNUSED) \
    {                                     \
        run_processes(1, name##_body);    \
    }

/* A table in a file, with a cache of this many bytes in the memory where the rank's buffers are. */
static void use_one_cache(const struct rank *self, struct recipe *recipe, uint64_t bytes)
{
    recipe->options.gpu_bytes = bytes;
    recipe->options.host_bytes = self->on_gpu ? 1 : bytes;
}

static uint64_t hits_of(struct gpunet_table *table)
{
    struct gpunet_table_info info = info_of(table);

    return info.rows_from_gpu + info.rows_from_cache;
}

static size_t fetch_counting_hits(const struct rank *self, struct gpunet_table *table,
                                  const struct recipe *recipe, const int64_t *ids, size_t count)
{
    uint64_t before = hits_of(table);

    assert_fetch(self, table, recipe, ids, count, 0);
    return hits_of(table) - before;
}

static void a_table_of_ten_times_the_budgets_stays_within_them_body(struct rank *self)
{
    struct recipe recipe = {.width = 33, .rows = 20000, .is_sparse = true};
    uint64_t budget = recipe.rows * recipe_row_bytes(&recipe) / 2 / 20;
    struct gpunet_table *table;
    struct gpunet_table_info info;

    recipe.options.gpu_bytes = recipe.options.host_bytes = budget;
    table = create(self, &recipe);
    /* Each batch is twenty times either cache. */
    assert_whole_table(self, table, &recipe, 0);
    assert_whole_table(self, table, &recipe, 0);
    info = info_of(table);
    assert_null(info.shard);
    assert_in_range(info.host_bytes, budget * 9 / 10, budget);
    assert_in_range(info.gpu_bytes, self->on_gpu ? budget * 9 / 10 : 0, budget);
    assert_int_equal(info.disk_bytes, info.shard_rows * info.row_bytes);
    assert_true(info.rows_from_disk > recipe.rows / 2 && info.rows_from_remote > recipe.rows / 2);
    assert_int_equal(hits_of(table) + info.rows_from_disk + info.rows_from_remote, 2 * recipe.rows);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_table_of_ten_times_the_budgets_stays_within_them, 2)

static int read_ones(void *context UNUSED, uint64_t first UNUSED, size_t count, void *values)
{
    memset(values, 1, count * 4096);
    return 0;
}

static long peak_resident_bytes(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

/* ThreadSanitizer keeps several bytes of its own for each that is touched. */
#ifdef __SANITIZE_THREAD__
#define RESIDENT_BYTES_MAX (72 * MIB)
#else
#define RESIDENT_BYTES_MAX (24 * MIB)
#endif

static void a_shard_in_a_file_does_not_become_resident_body(struct rank *self UNUSED)
{
    struct gpunet_rows rows = {sizeof(rows), GPUNET_I8, .width = 4096, .count = 20000};
    struct gpunet_table_options options = {.size = sizeof(options), .host_bytes = 8 * MIB};
    static uint8_t fetched[100 * 4096];
    long before = peak_resident_bytes();
    struct gpunet_table *table;
    int64_t ids[100];

    rows.read = read_ones;
    succeed(gpunet_table_create(NULL, "t", &rows, &options, &table));
    for (int64_t id = 0; id < (int64_t)rows.count; id++) {
        ids[id % 100] = id;
        if (id % 100 == 99)
            succeed(gpunet_table_fetch(table, ids, 100, fetched, NULL));
    }
    assert_int_equal(fetched[sizeof(fetched) - 1], 1);
    assert_in_range(peak_resident_bytes() - before, 0, RESIDENT_BYTES_MAX);
    succeed(gpunet_table_close(table));
}
ALONE_TEST(a_shard_in_a_file_does_not_become_resident)

static void a_cache_larger_than_the_table_holds_all_of_it_body(struct rank *self)
{
    for (int form = 0; form < 2; form++) {
        struct recipe recipe = {.width = 31, .rows = 1000, .is_sparse = form};
        struct gpunet_table *table;
        uint64_t sent;

        recipe.options.gpu_bytes = recipe.options.cache_bytes = 1024 * GIB;
        table = create(self, &recipe);
        assert_true(info_of(table).gpu_bytes + info_of(table).host_bytes < MIB);
        assert_whole_table(self, table, &recipe, 0);
        sent = info_of(table).bytes_sent;
        assert_whole_table(self, table, &recipe, 0);
        assert_int_equal(info_of(table).bytes_sent, sent);
        if (self->on_gpu)
            assert_int_equal(info_of(table).rows_from_gpu, recipe.rows);
        succeed(gpunet_table_close(table));
    }
}
RANKS_TEST(a_cache_larger_than_the_table_holds_all_of_it, 2)

static void caches_of_no_row_and_of_a_few_work_body(struct rank *self)
{
    for (uint64_t bytes = 1; bytes < 2000; bytes += 333) {
        struct recipe recipe = {.width = 32, .rows = 100};
        int64_t *ids = random_ids(&recipe, 500, bytes);
        struct gpunet_table *table;

        recipe.options.gpu_bytes = recipe.options.host_bytes = bytes;
        table = create(self, &recipe);
        assert_fetch(self, table, &recipe, ids, 500, 0);
        assert_fetch(self, table, &recipe, ids, 500, 0);
        assert_true(info_of(table).gpu_bytes <= bytes && info_of(table).host_bytes <= bytes);
        free(ids);
        succeed(gpunet_table_close(table));
    }
}
ALONE_TEST(caches_of_no_row_and_of_a_few_work)

static void favourites_survive_a_scan_and_give_way_to_new_ones_body(struct rank *self)
{
    enum {
        HOT = 500,
        SCANNED = 6000
    };
    struct recipe recipe = {.width = 16, .rows = 2 * HOT + SCANNED};
    int64_t *ids = all_ids(&recipe);
    struct gpunet_table *table;
    size_t hits = 0;

    use_one_cache(self, &recipe, 800 * (recipe_row_bytes(&recipe) + 30));
    table = create(self, &recipe);
    for (int round = 0; round < 8; round++)
        fetch_counting_hits(self, table, &recipe, ids, HOT);
    for (size_t first = HOT; first < HOT + SCANNED; first += 500)
        fetch_counting_hits(self, table, &recipe, ids + first, 500);
    assert_in_range(fetch_counting_hits(self, table, &recipe, ids, HOT), HOT * 95 / 100, HOT);
    for (int round = 0; round < 60 && hits < HOT * 95 / 100; round++)
        hits = fetch_counting_hits(self, table, &recipe, ids + HOT + SCANNED, HOT);
    assert_in_range(hits, HOT * 95 / 100, HOT);
    free(ids);
    succeed(gpunet_table_close(table));
}
ALONE_TEST(favourites_survive_a_scan_and_give_way_to_new_ones)

static void warming_keeps_the_rows_of_the_highest_scores_body(struct rank *self)
{
    struct recipe recipe = {.width = 16, .rows = 5000};
    static float degrees[5000];
    struct gpunet_table *table;
    int64_t best[250];

    for (size_t i = 0; i < recipe.rows; i++)
        degrees[i] = i == 7 ? NAN : (float)(i * 37 % recipe.rows);
    for (size_t i = 0, found = 0; i < recipe.rows; i++)
        if (degrees[i] >= 5000 - 250)
            best[found++] = (int64_t)i;
    use_one_cache(self, &recipe, 500 * (recipe_row_bytes(&recipe) + 30));
    table = create(self, &recipe);
    succeed(gpunet_table_warm(table, NULL, degrees, recipe.rows));
    assert_int_equal(hits_of(table) + info_of(table).rows_from_disk, 0);
    assert_in_range(fetch_counting_hits(self, table, &recipe, best, 250), 245, 250);
    assert_failure(gpunet_table_warm(table, (int64_t[]){1, 5000}, NULL, 2), -ENOENT, "no id 5000");
    succeed(gpunet_table_close(table));
}
ALONE_TEST(warming_keeps_the_rows_of_the_highest_scores)

static int64_t draw(const double *cumulative, size_t count, struct random *random)
{
    double point = random_fraction(random) * cumulative[count - 1];
    size_t place = 0;

    for (size_t left = count; left > 1; left -= left / 2)
        place += cumulative[place + left / 2 - 1] <= point ? left / 2 : 0;
    return (int64_t)(place * 7919 % count);
}

/* The bookkeeping is on top of the tenth here, since these rows are narrow. */
static void zipf_hits_are_within_five_points_of_the_best_tenth_body(struct rank *self)
{
    enum {
        ROWS = 20000,
        BATCH = 1000,
        ROUNDS = 120
    };
    struct recipe recipe = {.width = 16, .rows = ROWS};
    static double cumulative[ROWS];
    struct random random = {1};
    struct gpunet_table *table;
    int64_t ids[BATCH];
    size_t hits = 0;

    for (size_t place = 0; place < ROWS; place++)
        cumulative[place] = (place ? cumulative[place - 1] : 0) + 1.0 / (double)(place + 1);
    use_one_cache(self, &recipe,
                  ROWS / 10 * (recipe_row_bytes(&recipe) + (self->on_gpu ? 21 : 30)));
    table = create(self, &recipe);
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < BATCH; i++)
            ids[i] = draw(cumulative, ROWS, &random);
        hits += fetch_counting_hits(self, table, &recipe, ids, BATCH) * (round >= ROUNDS / 2);
    }

    double rate = 2.0 * (double)hits / (ROUNDS * BATCH);
    double best = cumulative[ROWS / 10 - 1] / cumulative[ROWS - 1];

    print_message("hit rate %.3f, and %.3f for the best tenth\n", rate, best);
    assert_true(rate >= best - 0.05);
    succeed(gpunet_table_close(table));
}
ALONE_TEST(zipf_hits_are_within_five_points_of_the_best_tenth)

/* For this process alone, as a container's default profile does. */
static void refuse_system_call(unsigned number)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {ARRAY_LENGTH(steps), steps};

    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

static void the_file_is_read_plainly_where_io_uring_is_refused_body(struct rank *self)
{
    struct recipe recipe = {.width = 33, .rows = 1000, .options.host_bytes = 1};
    struct gpunet_table *table = create(self, &recipe);

    print_message("by default the file is read with %s\n", info_of(table).disk_reader);
    refuse_system_call(SYS_io_uring_enter);
    assert_whole_table(self, table, &recipe, 0);
    succeed(gpunet_table_close(table));

    refuse_system_call(SYS_io_uring_setup);
    table = create(self, &recipe);
    assert_string_equal(info_of(table).disk_reader, "pread");
    assert_whole_table(self, table, &recipe, 0);
    succeed(gpunet_table_close(table));
}
ALONE_TEST(the_file_is_read_plainly_where_io_uring_is_refused)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_of_ten_times_the_budgets_stays_within_them),
        cmocka_unit_test(a_shard_in_a_file_does_not_become_resident),
        cmocka_unit_test(a_cache_larger_than_the_table_holds_all_of_it),
        cmocka_unit_test(caches_of_no_row_and_of_a_few_work),
        cmocka_unit_test(favourites_survive_a_scan_and_give_way_to_new_ones),
        cmocka_unit_test(warming_keeps_the_rows_of_the_highest_scores),
        cmocka_unit_test(zipf_hits_are_within_five_points_of_the_best_tenth),
        cmocka_unit_test(the_file_is_read_plainly_where_io_uring_is_refused),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
