/* Each rank reads an equal run of a file's rows, and making the table takes them to the owners. */
#include <errno.h>
#include <inttypes.h>

#include "embed/create.h"
#include "embed/memory.h"
#include "embed/saved_file.h"
#include "files/array_file.h"
#include "socket/options.h"

struct loading {
    struct team team;
    struct gpunet_table_file given;
    struct saved_file saved; /* one of these two is open */
    struct array_file array;
    struct scratch unconverted;
    uint64_t total_rows;
    uint64_t first_row;
    int64_t *ids;
    int32_t *owners; /* of this rank's rows, if the caller's go by id */
    struct gpunet_rows rows;
};

static int read_array(void *context, uint64_t first, size_t count, void *values)
{
    const struct loading *loading = context;

    return array_file_read(&loading->array, loading->first_row + first, count, loading->rows.type,
                           values);
}

static int read_saved(void *context, uint64_t first, size_t count, void *values)
{
    struct loading *loading = context;
    struct saved_file *file = &loading->saved;
    struct array stored = array_of_type(file->header.type);
    size_t elements = count * file->header.width;
    size_t converted;
    int status;

    first += loading->first_row;
    if (loading->rows.type == file->header.type)
        return saved_read(file, SAVED_ROWS, first, count, values);
    status = scratch_reserve(&loading->unconverted, elements * stored.item_bytes);
    if (status == 0)
        status = saved_read(file, SAVED_ROWS, first, count, loading->unconverted.data);
    if (status)
        return status;
    converted =
        array_convert(&stored, loading->unconverted.data, elements, loading->rows.type, values, 1);
    if (converted == elements)
        return 0;
    return error_set(-ERANGE, "%s: row %" PRIu64 " holds a value that does not fit int8",
                     file->name, first + converted / file->header.width);
}

static void take_share(struct loading *loading, uint64_t total_rows)
{
    const struct team *team = &loading->team;

    loading->total_rows = total_rows;
    loading->first_row = share_start(total_rows, team->rank, team->size);
    loading->rows.count = share_start(total_rows, team->rank + 1, team->size) - loading->first_row;
}

static int allocate_ids(struct loading *loading)
{
    return memory_allocate(&loading->ids, loading->rows.count, sizeof(int64_t), "a file's ids");
}

static int open_saved(struct loading *loading)
{
    const struct gpunet_table_file *given = &loading->given;
    int status = saved_open(&loading->saved, given->path);

    if (status)
        return status;
    if (given->tensor || given->ids_path || given->ids_tensor)
        return error_set(-EINVAL, "%s is a saved table, which has its own ids and no tensors",
                         given->path);
    take_share(loading, loading->saved.header.rows);
    loading->rows.type = loading->saved.header.type;
    loading->rows.width = loading->saved.header.width;
    loading->rows.read = read_saved;
    if (!loading->saved.header.has_ids)
        return 0;
    status = allocate_ids(loading);
    if (status)
        return status;
    return saved_read(&loading->saved, SAVED_IDS, loading->first_row, loading->rows.count,
                      loading->ids);
}

/* Unsigned ids, such as hashes, keep their bits. */
static int read_ids(struct loading *loading)
{
    const struct gpunet_table_file *given = &loading->given;
    struct array_file file;
    int status =
        array_file_open(&file, given->ids_path ? given->ids_path : given->path, given->ids_tensor);

    if (status)
        return status;
    if (file.array.kind == ARRAY_UNSIGNED && file.array.item_bytes == sizeof(int64_t))
        file.array.kind = ARRAY_SIGNED;
    if (array_rows(&file.array) != loading->total_rows || array_columns(&file.array) != 1)
        status =
            error_set(-EINVAL, "%s has %" PRIu64 " by %" PRIu64 " ids, but %s has %" PRIu64 " rows",
                      file.name, array_rows(&file.array), array_columns(&file.array), given->path,
                      loading->total_rows);
    if (status == 0)
        status = allocate_ids(loading);
    if (status == 0)
        status = array_file_read(&file, loading->first_row, loading->rows.count, GPUNET_I64,
                                 loading->ids);
    array_file_close(&file);
    return status;
}

static int open_array(struct loading *loading)
{
    const struct gpunet_table_file *given = &loading->given;
    const struct array *array = &loading->array.array;
    enum gpunet_type type;
    int status = array_file_open(&loading->array, given->path, given->tensor);

    /* Reading nothing refuses a type that is not a number, also where a rank has no rows. */
    if (status == 0)
        status = array_file_read(&loading->array, 0, 0, GPUNET_F32, NULL);
    if (status)
        return status;
    if (!array->dimensions || !array_columns(array))
        return error_set(-EINVAL, "%s holds %s", given->path,
                         array->dimensions ? "rows of no width" : "one number, not rows");
    take_share(loading, array_rows(array));
    loading->rows.type = array_type(array, &type) && table_takes_type(type) ? type : GPUNET_F32;
    loading->rows.width = array_columns(array);
    loading->rows.read = read_array;
    return given->ids_path || given->ids_tensor ? read_ids(loading) : 0;
}

static int prepare(struct loading *loading, const struct gpunet_table_file *file)
{
    const struct gpunet_table_file *given = &loading->given;
    int status = options_copy(&loading->given, sizeof(*given), file, "gpunet_table_file");

    if (status)
        return status;
    if (!given->path)
        return error_set(-EINVAL, "the path is null");
    if (given->flags & ~(uint32_t)GPUNET_TABLE_FILE_CONVERT)
        return error_set(-EINVAL, "gpunet_table_file has unknown flags");
    status = saved_recognise(given->path) ? open_saved(loading) : open_array(loading);
    if (status)
        return status;
    if (given->owners && given->owner_count != loading->total_rows)
        return error_set(-EINVAL, "there are %" PRIu64 " owners, but %s has %" PRIu64 " rows",
                         given->owner_count, given->path, loading->total_rows);
    if (given->flags & GPUNET_TABLE_FILE_CONVERT)
        loading->rows.type = given->type;
    loading->rows.ids = loading->ids;
    loading->rows.owners = given->owners ? given->owners + loading->first_row : NULL;
    loading->rows.read_context = loading;
    return 0;
}

/* Ranks that see different files would otherwise make a table of pieces of each. */
static int compare_files(const struct loading *loading)
{
    struct {
        uint64_t rows;
        uint64_t salt;
        uint64_t has_owners;
    } own = {loading->total_rows, loading->saved.header.salt, !!loading->given.owners}, *all;
    int status = team_gather(&loading->team, &own, sizeof(own), &all);

    for (int rank = 1; rank < loading->team.size && status == 0; rank++) {
        if (all[rank].rows != all[0].rows || all[rank].salt != all[0].salt)
            status = error_set(-EINVAL, "%s is not the same file on ranks 0 and %d",
                               loading->given.path, rank);
        else if (all[rank].has_owners != all[0].has_owners)
            status = error_set(-EINVAL, "only one of ranks 0 and %d gives owners", rank);
    }
    free(all);
    return status;
}

static bool has_dense_ids(const struct loading *loading)
{
    for (uint64_t i = 0; i < loading->rows.count; i++)
        if ((uint64_t)loading->ids[i] >= loading->total_rows)
            return false;
    return true;
}

/* A saved table's rows lie shard by shard, so if it is dense, the caller's owners go by id. */
static int find_owners_by_id(struct loading *loading)
{
    const struct team *team = &loading->team;
    bool is_dense = has_dense_ids(loading);
    bool *all;
    int status = team_gather(team, &is_dense, sizeof(is_dense), &all);

    for (int rank = 0; rank < team->size && status == 0; rank++)
        is_dense &= all[rank];
    free(all);
    if (status || !is_dense)
        return status;
    status = memory_allocate(&loading->owners, loading->rows.count, sizeof(int32_t), "owners");
    for (uint64_t i = 0; i < loading->rows.count && status == 0; i++)
        loading->owners[i] = loading->given.owners[loading->ids[i]];
    loading->rows.owners = loading->owners;
    return team_agree(team, status);
}

int gpunet_table_load(struct gpunet_group *group, const char *name,
                      const struct gpunet_table_file *file,
                      const struct gpunet_table_options *options, struct gpunet_table **table)
{
    struct loading loading = {.team = team_of(group), .saved.fd = -1, .array.fd = -1};
    int status = team_agree(&loading.team, prepare(&loading, file));

    if (status == 0)
        status = compare_files(&loading);
    if (status == 0 && loading.saved.header.has_ids && loading.given.owners)
        status = find_owners_by_id(&loading);
    if (status == 0)
        status = table_create(&loading.team, 0, name, &loading.rows, true, options, table);
    else
        table_blame(name, status);
    saved_close(&loading.saved);
    array_file_close(&loading.array);
    scratch_free(&loading.unconverted);
    free(loading.ids);
    free(loading.owners);
    return status;
}
