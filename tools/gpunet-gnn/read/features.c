#include "read/features.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "gnn/store.h"
#include "read/sparse.h"

#define RELEASE_BYTES (16 * MIB)

/* A row that is read out of order brings in the pages around it too. */
#define ROW_FOOTPRINT_MIN (4 * KIB)

int features_set_shape(struct features *features, uint64_t rows, uint64_t width)
{
    const char *name = features->content.name;

    if (width == 0)
        return error_set(-EINVAL, "%s holds no features", name);
    if (rows > STORE_NODES_MAX || width > STORE_WIDTH_MAX)
        return error_set(-E2BIG,
                         "%s has %" PRIu64 " rows of %" PRIu64 " features, and the limit "
                         "is %d of %d",
                         name, rows, width, STORE_NODES_MAX, STORE_WIDTH_MAX);
    features->rows = (uint32_t)rows;
    features->width = (uint32_t)width;
    return 0;
}

static int check_finite(const struct features *features, uint32_t row, const float *values)
{
    for (uint32_t i = 0; i < features->width; i++) {
        if (!isfinite(values[i]))
            return error_set(-EINVAL, "%s: row %" PRIu32 ", column %" PRIu32 " is %s",
                             features->content.name, row, i,
                             isnan(values[i]) ? "NaN" : "infinite, or too large for float32");
    }
    return 0;
}

static int read_dense_row(struct features *features, uint32_t row, float *to)
{
    const struct values *dense = &features->dense;

    if (!dense->array.column_major)
        array_convert(&dense->array, values_at(dense, row, 0), features->width, GPUNET_F32, to, 1);
    for (uint32_t i = 0; dense->array.column_major && i < features->width; i++)
        to[i] = (float)array_real(&dense->array, values_at(dense, row, i));
    return check_finite(features, row, to);
}

static int open_dense(struct features *features, const struct arrays *arrays)
{
    static const char *const usual[] = {
        "x", "features", "feat", "feats", "node_feat", "attr_matrix", "X", "node_features", NULL};
    int result = arrays_choose(arrays, usual, &features->dense);

    if (result == 0)
        result = values_expect_numbers(&features->dense);
    features->read_row = read_dense_row;
    return result < 0 ? result
                      : features_set_shape(features, array_rows(&features->dense.array),
                                           array_columns(&features->dense.array));
}

/* Entries at the same place add up, as in SciPy. */
static int read_sparse_row(struct features *features, uint32_t row, float *to)
{
    memset(to, 0, features->width * sizeof(*to));
    for (uint64_t i = row ? features->row_ends[row - 1] : 0; i < features->row_ends[row]; i++)
        to[features->entries[i].column] += features->entries[i].value;
    return check_finite(features, row, to);
}

static int count_entry(void *context, uint64_t row, uint64_t column UNUSED, double value UNUSED)
{
    ((struct features *)context)->row_ends[row + 1]++;
    return 0;
}

static int place_entry(void *context, uint64_t row, uint64_t column, double value)
{
    struct features *features = context;

    features->entries[features->row_ends[row]++] =
        (struct feature_entry){(uint32_t)column, (float)value};
    return 0;
}

static int group_by_row(struct features *features, const struct sparse *matrix)
{
    features->row_ends = calloc(matrix->rows + 1, sizeof(*features->row_ends));
    features->entries = calloc(matrix->entries + 1, sizeof(*features->entries));
    if (!features->row_ends || !features->entries)
        return error_set(-ENOMEM, "out of memory for the features in %s", features->content.name);

    int result = sparse_visit(matrix, count_entry, features);

    for (uint64_t row = 0; row < matrix->rows; row++)
        features->row_ends[row + 1] += features->row_ends[row];
    return result < 0 ? result : sparse_visit(matrix, place_entry, features);
}

static int open_sparse(struct features *features, const struct arrays *arrays, const char *prefix)
{
    struct sparse matrix;
    int result = sparse_read(arrays, prefix, true, &matrix);

    if (result == 0)
        result = features_set_shape(features, matrix.rows, matrix.columns);
    if (result == 0)
        result = group_by_row(features, &matrix);
    features->read_row = read_sparse_row;
    sparse_free(&matrix);
    return result;
}

/*
 * Reads the first of two members that has an entry for each row, and returns whether there is one.
 * One of another shape is not what its name suggests, and is left alone.
 */
static int read_companion(const struct features *features, const struct arrays *arrays,
                          const char *const members[2], struct names *names)
{
    for (int i = 0; i < 2; i++) {
        struct values values = {0};

        if (!arrays_has(arrays, members[i]))
            continue;

        int result = arrays_read(arrays, members[i], &values);
        bool fits = result == 0 && values.array.dimensions > 0 &&
                    array_rows(&values.array) == features->rows &&
                    names_from_values(names, &values) == 0 && names->count == features->rows;

        if (!fits)
            names_free(names);
        values_free(&values);
        if (result < 0 || fits)
            return result < 0 ? result : 1;
    }
    return 0;
}

/* Labels are optional, but without their ids the rows would go to the wrong nodes. */
static int read_companions(struct features *features, const struct arrays *arrays)
{
    static const char *const labels[] = {"labels", "y"};
    static const char *const ids[] = {"ids", "node_ids"};

    features->has_labels = read_companion(features, arrays, labels, &features->labels) > 0;

    int result = read_companion(features, arrays, ids, &features->ids);

    features->has_ids = result > 0;
    return result > 0 ? names_index(&features->ids) : result;
}

static int open_arrays(struct features *features)
{
    static const char *const usual[] = {"attr", "x", "features", "feat", NULL};
    struct arrays arrays;
    int result = arrays_open(&arrays, &features->content);
    const char *prefix = result == 0 ? sparse_find(&arrays, usual) : NULL;

    if (result == 0)
        result = prefix ? open_sparse(features, &arrays, prefix) : open_dense(features, &arrays);
    if (result == 0)
        result = read_companions(features, &arrays);
    arrays_close(&arrays);
    return result;
}

int features_open(struct features *features, const char *file,
                  const struct features_options *options)
{
    *features = (struct features){0};

    int result = content_open(&features->content, file);

    if (result < 0)
        return result;
    return arrays_recognise(&features->content) ? open_arrays(features)
                                                : features_open_text(features, options);
}

int features_read(struct features *features, uint32_t row, float *to)
{
    features->unreleased += max_u64(features->width * sizeof(*to), ROW_FOOTPRINT_MIN);
    if (features->unreleased > RELEASE_BYTES) {
        features->unreleased = 0;
        content_release(&features->content);
        content_release(&features->dense.member);
    }
    return features->read_row(features, row, to);
}

void features_close(struct features *features)
{
    records_close(&features->records);
    free(features->places);
    free(features->row_ends);
    free(features->entries);
    values_free(&features->dense);
    names_free(&features->ids);
    names_free(&features->labels);
    content_close(&features->content);
}

int features_read_ids(struct features *features, const char *file)
{
    names_free(&features->ids);

    int result = names_read(&features->ids, file, NULL);

    if (result == 0 && features->ids.count != features->rows)
        return error_set(-EINVAL, "%s has %" PRIu32 " ids, and %s has %" PRIu32 " rows",
                         features->ids.file, features->ids.count, features->content.name,
                         features->rows);
    features->has_ids = true;
    return result < 0 ? result : names_index(&features->ids);
}
