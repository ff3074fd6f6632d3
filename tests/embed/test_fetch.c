/* Fetches from tables of every shape. */
#include <math.h>

#include "embed/table.h"
#include "tables.h"

static void check_table(const struct rank *self, const struct recipe *recipe)
{
    struct gpunet_table *table = create(self, recipe);
    int64_t *ids = random_ids(recipe, 700, (uint64_t)self->rank);

    assert_fetch(self, table, recipe, ids, 700, 0);
    assert_whole_table(self, table, recipe, 0);
    assert_fetch(self, table, recipe, ids, 1, 0);
    free(ids);
    succeed(gpunet_table_close(table));
}

static void assert_owners_agree(const struct rank *self, const struct recipe *recipe)
{
    struct gpunet_table *table = create(self, recipe);
    struct gpunet_table_info info = info_of(table);
    int64_t *ids = all_ids(recipe);
    int32_t *owners = calloc(recipe->rows, sizeof(*owners));
    int64_t *places = calloc(recipe->rows, sizeof(*places));
    size_t own = 0;

    succeed(gpunet_table_locate(table, ids, recipe->rows, owners, places));
    assert_same_on_all_ranks(self, owners, recipe->rows * sizeof(*owners));
    for (size_t i = 0; i < recipe->rows; i++) {
        assert_int_equal(owners[i] == self->rank, places[i] >= 0);
        if (recipe->gives_owners)
            assert_int_equal(owners[i], recipe_owner(i, self->size));
        if (places[i] < 0)
            continue;
        own++;
        assert_int_equal(ids[i], info.shard_ids ? info.shard_ids[places[i]]
                                                : info.first_id + places[i] * info.id_stride);
        assert_rows(recipe, &ids[i], 1, 0,
                    (const uint8_t *)info.shard + places[i] * info.row_bytes);
    }
    assert_int_equal(own, info.shard_rows);
    assert_in_range(own, recipe->rows / self->size * 8 / 10, recipe->rows / self->size * 12 / 10);
    assert_int_equal(info.is_dense, !recipe->is_sparse);
    assert_whole_table(self, table, recipe, 0);
    free(places);
    free(owners);
    free(ids);
    succeed(gpunet_table_close(table));
}

static void every_partition_places_and_finds_every_row_body(struct rank *self)
{
    for (uint32_t partition = 0; partition <= GPUNET_PARTITION_GIVEN; partition++) {
        for (int form = 0; form < (partition == GPUNET_PARTITION_GIVEN ? 6 : 3); form++) {
            struct recipe recipe = {.width = 5, .rows = 4001, .gives_owners = form >= 3};

            recipe.gives_ids = form % 3 == 1;
            recipe.is_sparse = form % 3 == 2;
            recipe.options.partition = partition;
            recipe.options.flags = GPUNET_TABLE_PINNED;
            assert_owners_agree(self, &recipe);
        }
    }
}
RANKS_TEST(every_partition_places_and_finds_every_row, 3)

static void every_type_and_width_works_body(struct rank *self)
{
    static const enum gpunet_type types[] = {GPUNET_F32, GPUNET_F16, GPUNET_BF16, GPUNET_I8};
    static const size_t widths[] = {1, 31, 33, 128};

    for (size_t t = 0; t < ARRAY_LENGTH(types); t++) {
        for (size_t w = 0; w < ARRAY_LENGTH(widths); w++) {
            struct recipe recipe = {.type = types[t], .width = widths[w], .rows = 900};

            recipe.options.gpu_bytes = 16 * KIB;
            recipe.options.cache_bytes = 16 * KIB;
            check_table(self, &recipe);
        }
    }
}
RANKS_TEST(every_type_and_width_works, 2)

static void a_row_may_be_larger_than_a_message_body(struct rank *self)
{
    struct recipe recipe = {.width = 100003, .rows = 7};
    struct gpunet_table *table = create(self, &recipe);
    int64_t *ids = all_ids(&recipe);

    assert_whole_table(self, table, &recipe, 0);
    meet(self);
    if (self->rank == 0)
        set_version(self, table, &recipe, ids, recipe.rows, 1);
    meet(self);
    assert_whole_table(self, table, &recipe, 1);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_row_may_be_larger_than_a_message, 2)

static void a_batch_may_take_many_requests_body(struct rank *self)
{
    struct recipe recipe = {.type = GPUNET_I8, .width = 3, .rows = 200000};

    check_table(self, &recipe);
}
RANKS_TEST(a_batch_may_take_many_requests, 2)

static void ranks_may_outnumber_rows_body(struct rank *self)
{
    for (uint32_t partition = 0; partition <= GPUNET_PARTITION_GIVEN; partition++) {
        struct recipe recipe = {.width = 33, .rows = 2, .options.partition = partition};

        recipe.options.gpu_bytes = MIB;
        check_table(self, &recipe);
        recipe.is_sparse = true;
        check_table(self, &recipe);
    }
}
RANKS_TEST(ranks_may_outnumber_rows, 4)

static void empty_batches_and_tables_work_body(struct rank *self)
{
    struct recipe recipe = {.width = 4, .rows = 0, .options.gpu_bytes = MIB};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_request *request;
    struct gpunet_access_options later = {.size = sizeof(later), .request = &request};

    succeed(gpunet_table_fetch(table, NULL, 0, NULL, NULL));
    succeed(gpunet_table_update(table, NULL, 0, NULL, GPUNET_UPDATE_ADD, NULL));
    succeed(gpunet_table_fetch_pooled(table, NULL, 0, NULL, 0, GPUNET_SUM, NULL, NULL));
    succeed(gpunet_table_warm(table, NULL, NULL, 0));
    succeed(gpunet_table_fetch(table, NULL, 0, NULL, &later));
    succeed(gpunet_request_wait(request, GPUNET_FOREVER));
    gpunet_request_free(request);
    assert_fetch_fails(self, table, (int64_t[]){0}, 1, -ENOENT, "no id 0");
    assert_int_equal(info_of(table).bytes_sent, 0);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(empty_batches_and_tables_work, 2)

static void a_repeated_id_crosses_the_wire_once_body(struct rank *self)
{
    struct recipe recipe = {.width = 128, .rows = 100};
    struct gpunet_table *table = create(self, &recipe);
    uint64_t before = info_of(table).bytes_received;
    int64_t ids[3000];

    for (size_t i = 0; i < ARRAY_LENGTH(ids); i++)
        ids[i] = self->rank ? 7 : 93;
    assert_fetch(self, table, &recipe, ids, ARRAY_LENGTH(ids), 0);
    assert_in_range(info_of(table).bytes_received - before, 512, 600);
    assert_int_equal(info_of(table).rows_from_remote, ARRAY_LENGTH(ids));
    meet(self);
    assert_int_equal(info_of(table).rows_served, 1);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(a_repeated_id_crosses_the_wire_once, 2)

static void tables_with_the_same_ids_stay_apart_body(struct rank *self)
{
    struct recipe narrow = {"narrow", GPUNET_F16, 31, 500, .options.cache_bytes = MIB};
    struct recipe wide = {"wide", GPUNET_F32, 33, 800, .options.cache_bytes = MIB};
    struct gpunet_table *first = create(self, &narrow);
    struct gpunet_table *second = create(self, &wide);
    int64_t *ids = all_ids(&narrow);

    assert_whole_table(self, second, &wide, 0);
    if (self->rank == 1)
        set_version(self, first, &narrow, ids, narrow.rows, 5);
    meet(self);
    assert_whole_table(self, first, &narrow, 5);
    assert_whole_table(self, second, &wide, 0);
    assert_fetch_fails(self, first, (int64_t[]){600}, 1, -ENOENT, "table 'narrow'");
    free(ids);
    succeed(gpunet_table_close(first));
    succeed(gpunet_table_close(second));
}
RANKS_TEST(tables_with_the_same_ids_stay_apart, 2)

static void many_fetches_can_be_in_flight_body(struct rank *self)
{
    enum {
        FETCHES = 40,
        COUNT = 300
    };
    struct recipe recipe = {.width = 16, .rows = 5000, .options.gpu_bytes = 32 * KIB};
    struct gpunet_table *table = create(self, &recipe);
    struct gpunet_request *requests[FETCHES];
    struct area outputs[FETCHES];
    int64_t *ids = random_ids(&recipe, (size_t)FETCHES * COUNT, 3);

    ids[5 * COUNT + 1] = 5000;
    for (size_t i = 0; i < FETCHES; i++)
        outputs[i] = area_create(self, COUNT * recipe_row_bytes(&recipe), 0);
    for (size_t i = 0; i < FETCHES; i++) {
        struct gpunet_access_options later = {.size = sizeof(later), .request = &requests[i]};

        succeed(gpunet_table_fetch(table, ids + i * COUNT, COUNT, outputs[i].data, &later));
    }
    succeed(gpunet_table_close(table));
    for (size_t i = 0; i < FETCHES; i++) {
        void *rows = area_read(&outputs[i]);

        if (i == 5) {
            assert_failure(gpunet_request_wait(requests[i], 0), -ENOENT, "no id 5000");
        } else {
            succeed(gpunet_request_wait(requests[i], 0));
            assert_rows(&recipe, ids + i * COUNT, COUNT, 0, rows);
        }
        free(rows);
        gpunet_request_free(requests[i]);
        area_destroy(&outputs[i]);
    }
    free(ids);
}
RANKS_TEST(many_fetches_can_be_in_flight, 2)

static void assert_pooled(const struct rank *self, struct gpunet_table *table,
                          const struct recipe *recipe, size_t count, const int64_t *offsets,
                          size_t bags, enum gpunet_reduction reduction)
{
    int64_t *ids = random_ids(recipe, count, bags);
    struct area wanted = area_of(self, ids, count * sizeof(*ids));
    struct area starts = area_of(self, offsets, bags * sizeof(*offsets));
    struct area output = area_create(self, bags * recipe->width * sizeof(float), 0);
    float *pooled;

    succeed(gpunet_table_fetch_pooled(table, wanted.data, count, starts.data, bags, reduction,
                                      output.data, NULL));
    pooled = area_read(&output);
    for (size_t at = 0; at < bags * recipe->width; at++) {
        size_t bag = at / recipe->width;
        int64_t end = bag + 1 < bags ? offsets[bag + 1] : (int64_t)count;
        float sum = 0;

        for (int64_t i = offsets[bag]; i < end; i++)
            sum += element_of(ids[i], at % recipe->width);
        if (reduction == GPUNET_AVERAGE && end > offsets[bag])
            sum /= (float)(end - offsets[bag]);
        assert_true(pooled[at] == sum);
    }
    free(pooled);
    free(ids);
    area_destroy(&output);
    area_destroy(&starts);
    area_destroy(&wanted);
}

static void owners_pool_bags_body(struct rank *self)
{
    static const enum gpunet_type types[] = {GPUNET_F32, GPUNET_F16, GPUNET_BF16, GPUNET_I8};
    static const int64_t uneven[] = {0, 0, 1, 20, 20, 19000, 20000};
    static int64_t pairs[6000];

    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        pairs[i] = 2 * (int64_t)i;
    for (size_t t = 0; t < ARRAY_LENGTH(types); t++) {
        struct recipe recipe = {.type = types[t], .width = 33, .rows = 3000, .is_sparse = t % 2};
        struct gpunet_table *table = create(self, &recipe);
        uint64_t before = info_of(table).bytes_received;

        assert_pooled(self, table, &recipe, 20000, uneven, ARRAY_LENGTH(uneven),
                      t < 2 ? GPUNET_SUM : GPUNET_AVERAGE);
        assert_in_range(info_of(table).bytes_received - before, 1, 16 * 33 * sizeof(float));
        if (t == 0)
            assert_pooled(self, table, &recipe, 12000, pairs, ARRAY_LENGTH(pairs), GPUNET_AVERAGE);
        assert_pooled(self, table, &recipe, 0, pairs, 1, GPUNET_AVERAGE);
        succeed(gpunet_table_close(table));
    }
}
RANKS_TEST(owners_pool_bags, 2)

static void codecs_shrink_what_crosses_the_wire_body(struct rank *self)
{
    struct recipe recipe = {.width = 64, .rows = 4000, .options.codec = "lossless"};
    struct gpunet_table *table = create(self, &recipe);
    size_t plain_bytes = recipe.rows / 2 * recipe_row_bytes(&recipe);
    int64_t *ids = all_ids(&recipe);
    float *rows;

    assert_whole_table(self, table, &recipe, 0);
    assert_in_range(info_of(table).bytes_received, 1, plain_bytes * 95 / 100);
    succeed(gpunet_table_close(table));

    recipe.options.codec = "int8";
    table = create(self, &recipe);
    succeed(try_fetch(self, table, ids, recipe.rows, (void **)&rows));
    for (size_t at = 0; at < recipe.rows * recipe.width; at++) {
        size_t id = at / recipe.width;
        bool is_own = id / (recipe.rows / 2) == (size_t)self->rank;

        assert_true(fabsf(rows[at] - element_of(ids[id], at % recipe.width)) <=
                    (is_own ? 0 : 0.25));
    }
    assert_in_range(info_of(table).bytes_received, 1, plain_bytes * 28 / 100);
    free(rows);
    free(ids);
    succeed(gpunet_table_close(table));
}
RANKS_TEST(codecs_shrink_what_crosses_the_wire, 2)

static void a_borrowed_shard_is_the_callers_memory_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 30};
    int64_t *ids = all_ids(&recipe);
    size_t first = self->rank ? 10 : 0;
    struct gpunet_rows rows = {.size = sizeof(rows), .width = 8, .count = self->rank ? 20 : 10};
    struct gpunet_table_options options = {.size = sizeof(options), .flags = GPUNET_TABLE_BORROW};
    struct gpunet_table *table;

    rows.values = rows_of(&recipe, ids + first, rows.count, 0);
    succeed(gpunet_table_create(self->group, "t", &rows, &options, &table));
    assert_ptr_equal(info_of(table).shard, rows.values);
    if (self->rank == 0)
        set_version(self, table, &recipe, ids, recipe.rows, 2);
    meet(self);
    assert_whole_table(self, table, &recipe, 2);
    succeed(gpunet_table_close(table));
    assert_rows(&recipe, ids + first, rows.count, 2, rows.values);

    options.partition = GPUNET_PARTITION_RANGE;
    assert_failure(gpunet_table_create(self->group, "t", &rows, &options, &table), -EINVAL,
                   "exactly its own shard");
    free((void *)rows.values);
    free(ids);
}
RANKS_TEST(a_borrowed_shard_is_the_callers_memory, 2)

/* Requests in a flow of their own would be held back by the queue behind the answers. */
static void requests_and_answers_share_a_flow_body(struct rank *self)
{
    struct recipe recipe = {.width = 8, .rows = 30};
    struct gpunet_table *table = create(self, &recipe);

    for (int peer = 0; peer < self->size; peer++) {
        struct gpunet_socket_info asking = {.size = sizeof(asking)};
        struct gpunet_socket_info answering = {.size = sizeof(answering)};

        if (peer == self->rank)
            continue;
        succeed(gpunet_socket_get_info(table->peers[peer].asking, &asking));
        succeed(gpunet_socket_get_info(table->peers[peer].answering, &answering));
        assert_string_equal(asking.peer, answering.peer);
    }
    succeed(gpunet_table_close(table));
}
RANKS_TEST(requests_and_answers_share_a_flow, 3)

static void alone(struct rank *self)
{
    check_table(self, &(struct recipe){.width = 31, .rows = 1000});
    check_table(self, &(struct recipe){.width = 31, .rows = 1000, .is_sparse = true});
    check_table(self, &(struct recipe){.width = 31, .rows = 1000, .gives_owners = true});
}

static void a_table_needs_no_group(void **state UNUSED)
{
    run_processes(1, alone);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_partition_places_and_finds_every_row),
        cmocka_unit_test(every_type_and_width_works),
        cmocka_unit_test(a_row_may_be_larger_than_a_message),
        cmocka_unit_test(a_batch_may_take_many_requests),
        cmocka_unit_test(ranks_may_outnumber_rows),
        cmocka_unit_test(empty_batches_and_tables_work),
        cmocka_unit_test(a_repeated_id_crosses_the_wire_once),
        cmocka_unit_test(tables_with_the_same_ids_stay_apart),
        cmocka_unit_test(many_fetches_can_be_in_flight),
        cmocka_unit_test(owners_pool_bags),
        cmocka_unit_test(codecs_shrink_what_crosses_the_wire),
        cmocka_unit_test(a_borrowed_shard_is_the_callers_memory),
        cmocka_unit_test(requests_and_answers_share_a_flow),
        cmocka_unit_test(a_table_needs_no_group),
    };

    return ranks_can_run() ? run_test_group(tests, argc, argv) : EXIT_NO_GPU;
}
