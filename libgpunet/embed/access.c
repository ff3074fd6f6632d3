/* The public calls on rows: checks them, and runs them here, on another thread, or with a GPU. */
#include "embed/access.h"

#include <errno.h>

#include "coll/request.h"
#include "embed/gpu/gpu.h"
#include "embed/memory.h"
#include "socket/options.h"

#define KNOWN_FLAGS (GPUNET_ACCESS_ON_STREAM | GPUNET_ACCESS_HOST)

struct background {
    struct work work;
    struct gpunet_table *table;
    struct access access;
    struct gpunet_request *request;
};

int access_run(struct gpunet_table *table, const struct access *access)
{
    int status = table_check_alive(table);

    if (status || access->rows_bytes == 0)
        return status;
    if (access->kind == ACCESS_FETCH)
        return fetch_rows(table, access->ids, access->count, access->rows, FETCH_FOR_CALLER);
    if (access->kind == ACCESS_POOL)
        return pool_rows(table, access);
    return update_rows(table, access->ids, access->count, access->rows, access->update);
}

static void run_in_background(struct work *work)
{
    struct background *call = container_of(work, struct background, work);

    request_end(call->request,
                table_blame(call->table->name, access_run(call->table, &call->access)));
    gpunet_request_free(call->request);
    free(call);
}

static int start_in_background(struct gpunet_table *table, const struct access *access,
                               struct gpunet_request **request)
{
    struct gpunet_request *made = NULL;
    struct background *call;
    int status = memory_allocate(&call, 1, sizeof(*call), "a call");

    if (status == 0)
        status = request_create(&made);
    if (status == 0) {
        *call =
            (struct background){{.run = run_in_background}, table, *access, request_share(made)};
        status = runners_queue(&table->runners, &call->work);
        if (status)
            gpunet_request_free(made);
    }
    if (status) {
        gpunet_request_free(made);
        free(call);
        return status;
    }
    *request = made;
    return 0;
}

static int check(const struct access *access, const struct gpunet_access_options *options)
{
    if (options->flags & ~(uint32_t)KNOWN_FLAGS)
        return error_set(-EINVAL, "the options have unknown flags");
    if (options->flags == KNOWN_FLAGS)
        return error_set(-EINVAL, "GPUNET_ACCESS_HOST does not go with GPUNET_ACCESS_ON_STREAM");
    if (options->stream && !(options->flags & GPUNET_ACCESS_ON_STREAM))
        return error_set(-EINVAL, "a stream is given without GPUNET_ACCESS_ON_STREAM");
    if (access->count > ACCESS_IDS_MAX || access->bags > ACCESS_IDS_MAX)
        return error_set(-E2BIG, "a call takes at most %d ids or bags", ACCESS_IDS_MAX);
    if ((access->count && !access->ids) || (access->rows_bytes && !access->rows) ||
        (access->bags && !access->offsets))
        return error_set(-EINVAL, "a buffer is a null pointer");
    if (((uintptr_t)access->ids | (uintptr_t)access->offsets) % sizeof(int64_t))
        return error_set(-EINVAL, "ids and offsets must be aligned to 8 bytes");
    return 0;
}

static int submit(struct gpunet_table *table, const struct access *access,
                  const struct gpunet_access_options *given)
{
    struct gpunet_access_options options;
    int status = OPTIONS_COPY_RESERVED(&options, given, "gpunet_access_options");

    if (status == 0)
        status = check(access, &options);
    if (status)
        return table_blame(table->name, status);
    if (access->rows_bytes && !(options.flags & GPUNET_ACCESS_HOST) &&
        (options.flags & GPUNET_ACCESS_ON_STREAM || gpu_is_involved(access)))
        return gpu_submit(table, access, &options);
    return table_blame(table->name, options.request
                                        ? start_in_background(table, access, options.request)
                                        : access_run(table, access));
}

static int refuse_null_table(void)
{
    return error_set(-EINVAL, "the table is a null pointer");
}

int gpunet_table_fetch(struct gpunet_table *table, const int64_t *ids, size_t count, void *rows,
                       const struct gpunet_access_options *options)
{
    struct access access = {.kind = ACCESS_FETCH, .ids = ids, .count = count, .rows = rows};

    if (!table)
        return refuse_null_table();
    access.rows_bytes = count * table->row_bytes;
    return submit(table, &access, options);
}

int gpunet_table_fetch_pooled(struct gpunet_table *table, const int64_t *ids, size_t count,
                              const int64_t *offsets, size_t bags, enum gpunet_reduction reduction,
                              float *pooled, const struct gpunet_access_options *options)
{
    struct access access = {ACCESS_POOL, ids, count, pooled, 0, offsets, bags, reduction, 0};

    if (!table)
        return refuse_null_table();
    if (reduction != GPUNET_SUM && reduction != GPUNET_AVERAGE)
        return table_blame(table->name, error_set(-EINVAL, "rows are pooled by sum or average"));
    if (count && !bags)
        return table_blame(table->name, error_set(-EINVAL, "there are ids but no bags"));
    access.rows_bytes = bags * table->width * sizeof(float);
    return submit(table, &access, options);
}

int gpunet_table_update(struct gpunet_table *table, const int64_t *ids, size_t count,
                        const void *rows, enum gpunet_update update,
                        const struct gpunet_access_options *options)
{
    struct access access = {ACCESS_UPDATE, ids, count, (void *)rows, .update = update};

    if (!table)
        return refuse_null_table();
    if (table->flags & GPUNET_TABLE_READ_ONLY)
        return table_blame(table->name, error_set(-EROFS, "it is read-only"));
    if (update != GPUNET_UPDATE_SET && update != GPUNET_UPDATE_ADD)
        return table_blame(table->name, error_set(-EINVAL, "an update sets or adds"));
    access.rows_bytes = count * table->row_bytes;
    return submit(table, &access, options);
}
