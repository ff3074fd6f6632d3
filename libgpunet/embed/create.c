#include "embed/create.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "codec/codec.h"
#include "cuda/staging.h"
#include "embed/access.h"
#include "embed/memory.h"
#include "embed/peers.h"
#include "embed/protocol.h"
#include "embed/tiers.h"
#include "socket/options.h"

#define KNOWN_FLAGS (GPUNET_TABLE_READ_ONLY | GPUNET_TABLE_PINNED | GPUNET_TABLE_BORROW)
#define FILL_BYTES (2 * MIB)

struct making {
    struct gpunet_table *table;
    struct gpunet_table_options options;
    const struct gpunet_rows *rows;
    bool explains_reads;
    int64_t first_brought;
};

/* All that ranks must agree on, in words, which an error can quote. */
struct terms {
    char text[GPUNET_TABLE_NAME_MAX + 160];
};

bool table_takes_type(uint32_t type)
{
    return type == GPUNET_F32 || type == GPUNET_F16 || type == GPUNET_BF16 || type == GPUNET_I8;
}

static int check_rows(const struct gpunet_rows *rows, uint32_t flags)
{
    if (!table_takes_type(rows->type))
        return error_set(-EINVAL, "rows must be of f32, f16, bf16 or int8");
    if (!rows->width || rows->width > TABLE_ROW_BYTES_MAX / sizeof(float))
        return error_set(-EINVAL, "the width is %" PRIu64 ", and must be from 1 to %" PRIu64,
                         rows->width, TABLE_ROW_BYTES_MAX / sizeof(float));
    if (rows->count >> 48)
        return error_set(-E2BIG, "%" PRIu64 " rows are too many", rows->count);
    if (rows->values && rows->read)
        return error_set(-EINVAL, "the rows have both `values` and `read`");
    if (flags & GPUNET_TABLE_BORROW && rows->count && !rows->values)
        return error_set(-EINVAL, "GPUNET_TABLE_BORROW needs rows that are in memory");
    if (staging_is_device_memory(rows->values) || staging_is_device_memory(rows->ids) ||
        staging_is_device_memory(rows->owners))
        return error_set(-EINVAL, "a table is made from host memory, but these rows are on a GPU");
    return 0;
}

static int adopt_terms(struct making *making, const char *name)
{
    const struct gpunet_table_options *options = &making->options;
    struct gpunet_table *table = making->table;
    int status = check_rows(making->rows, options->flags);

    if (status)
        return status;
    if (!name || !name[0] || strlen(name) >= GPUNET_TABLE_NAME_MAX)
        return error_set(-EINVAL, "a name has 1 to %d bytes", GPUNET_TABLE_NAME_MAX - 1);
    if (options->flags & ~(uint32_t)KNOWN_FLAGS || options->partition > GPUNET_PARTITION_GIVEN)
        return error_set(-EINVAL, "the options have unknown flags or an unknown partition");
    snprintf(table->name, sizeof(table->name), "%s", name);
    table->type = making->rows->type;
    table->width = making->rows->width;
    table->row_bytes = table->width * codec_type_bytes(table->type);
    table->flags = options->flags;
    if (options->codec && options->codec[0] && strcmp(options->codec, "none") != 0)
        status = gpunet_codec_create(options->codec, table->type, &table->codec);
    return status ? status : table_publish_counters(table);
}

static int compare_terms(const struct making *making)
{
    static const char *const partitions[] = {"auto", "range", "hash", "given"};
    const struct gpunet_table *table = making->table;
    struct terms own = {0};
    struct terms *all;
    int status;

    snprintf(own.text, sizeof(own.text),
             "'%s' of %s, width %zu, partition %s, codec %s, %s, protocol %d", table->name,
             codec_type_name(table->type), table->width, partitions[making->options.partition],
             table->codec ? gpunet_codec_name(table->codec) : "none",
             table->flags & GPUNET_TABLE_READ_ONLY ? "read-only" : "writable", PROTOCOL_VERSION);
    status = team_gather(&table->team, &own, sizeof(own), &all);
    for (int rank = 1; rank < table->team.size && status == 0; rank++)
        if (memcmp(all[0].text, all[rank].text, sizeof(own.text)) != 0)
            status = error_set(-EINVAL, "rank 0 makes %s, but rank %d makes %.*s", all[0].text,
                               rank, (int)sizeof(own.text), all[rank].text);
    free(all);
    return status;
}

static int64_t brought_id(const struct making *making, uint64_t row)
{
    return making->rows->ids ? making->rows->ids[row] : making->first_brought + (int64_t)row;
}

static int check_borrowing(const struct making *making)
{
    const struct directory *directory = &making->table->directory;
    bool is_shard = directory->shard_rows == making->rows->count;

    for (uint64_t row = 0; row < directory->shard_rows && is_shard; row++)
        is_shard = directory_id(directory, row) == brought_id(making, row);
    if (is_shard)
        return 0;
    return error_set(-EINVAL, "GPUNET_TABLE_BORROW needs a rank to bring exactly its own shard");
}

static int read_rows(const struct making *making, uint64_t first, size_t count, uint8_t *values)
{
    int status = making->rows->read(making->rows->read_context, first, count, values);

    if (status == 0 || making->explains_reads)
        return status;
    return error_set(status < 0 ? status : -EIO, "`read` failed at row %" PRIu64 ": %s", first,
                     strerror(status < 0 ? -status : EIO));
}

static int send_rows_to_owners(const struct making *making)
{
    const struct gpunet_rows *rows = making->rows;
    size_t row_bytes = making->table->row_bytes;
    size_t step = max_u64(FILL_BYTES / max_u64(row_bytes, sizeof(int64_t)), 1);
    uint8_t *buffer = NULL;
    int64_t *ids;
    int status = memory_allocate(&ids, step, sizeof(*ids), "ids");

    if (status == 0 && rows->read)
        status = memory_allocate(&buffer, step, row_bytes, "rows");
    for (uint64_t first = 0; first < rows->count && status == 0; first += step) {
        size_t count = min_u64(step, rows->count - first);

        for (size_t i = 0; i < count; i++)
            ids[i] = brought_id(making, first + i);
        if (buffer)
            status = read_rows(making, first, count, buffer);
        if (status == 0)
            status = update_first_rows(making->table, ids, count,
                                       buffer ? buffer
                                              : (const uint8_t *)rows->values + first * row_bytes);
    }
    free(buffer);
    free(ids);
    return status;
}

static int build(struct making *making)
{
    struct gpunet_table *table = making->table;
    const struct gpunet_rows *rows = making->rows;
    bool borrows = table->flags & GPUNET_TABLE_BORROW;
    int status = compare_terms(making);

    if (status == 0)
        status = directory_make(&table->directory, &table->team, rows, making->options.partition,
                                &making->first_brought);
    if (status)
        return status;
    status = borrows ? check_borrowing(making) : 0;
    if (status == 0)
        status = tiers_open(table, &making->options, rows->values);
    status = team_agree(&table->team, status);
    if (status == 0)
        status = peers_connect(table);
    if (status)
        return status;
    if (!borrows && (rows->values || rows->read))
        status = send_rows_to_owners(making);
    return team_agree(&table->team, status);
}

static int discard(struct gpunet_table *table, const char *name, int status)
{
    char text[ERROR_TEXT_MAX];

    snprintf(text, sizeof(text), "%s", error_text());
    if (table) {
        gpunet_table_abort(table, text);
        table_free(table);
    }
    return table_blame(name, error_set(status, "%s", text));
}

int table_create(const struct team *team, int status, const char *name,
                 const struct gpunet_rows *rows, bool explains_reads,
                 const struct gpunet_table_options *options, struct gpunet_table **table)
{
    struct making making = {.rows = rows, .explains_reads = explains_reads};

    if (status == 0 && !table)
        status = error_set(-EINVAL, "the result pointer is null");
    if (status == 0)
        status = OPTIONS_COPY_RESERVED(&making.options, options, "gpunet_table_options");
    if (status == 0)
        status = table_allocate(team, &making.table);
    if (status == 0)
        status = adopt_terms(&making, name);
    status = team_agree(team, status);
    if (status == 0)
        status = build(&making);
    if (status)
        return discard(making.table, name, status);
    if (making.options.timeout_ms)
        making.table->timeout_ms = (int)min_u64(making.options.timeout_ms, INT32_MAX);
    making.table->is_frozen = making.table->flags & GPUNET_TABLE_READ_ONLY;
    *table = making.table;
    return 0;
}

int gpunet_table_create(struct gpunet_group *group, const char *name,
                        const struct gpunet_rows *rows, const struct gpunet_table_options *options,
                        struct gpunet_table **table)
{
    struct team team = team_of(group);
    struct gpunet_rows known;
    int status = OPTIONS_COPY_RESERVED(&known, rows, "gpunet_rows");

    return table_create(&team, status, name, &known, false, options, table);
}
