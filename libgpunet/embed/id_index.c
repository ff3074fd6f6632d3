#include "embed/id_index.h"

#include <errno.h>
#include <inttypes.h>

#include "base/error.h"
#include "embed/memory.h"

int id_refuse_repeat(int64_t id)
{
    return error_set(-EEXIST, "id %" PRId64 " is given to more than one row", id);
}

int id_index_build(struct id_index *index)
{
    int status;

    if (index->count >= UINT32_MAX)
        return error_set(-E2BIG, "one rank cannot index %zu ids: the limit is 2^32 - 2",
                         index->count);
    index->bucket_count = 2 * index->count + 1;
    status =
        memory_allocate(&index->buckets, index->bucket_count, sizeof(uint32_t), "an index of ids");
    for (size_t i = 0; i < index->count && status == 0; i++) {
        uint32_t *bucket;

        id_index_look_ahead(index, index->ids, i, index->count);
        bucket = id_index_probe(index, index->ids[i]);
        if (*bucket)
            return id_refuse_repeat(index->ids[i]);
        *bucket = (uint32_t)i + 1;
    }
    return status;
}

void id_index_free(struct id_index *index)
{
    free(index->ids);
    free(index->buckets);
    *index = (struct id_index){0};
}

size_t id_index_bytes(const struct id_index *index)
{
    return index->count * sizeof(int64_t) + index->bucket_count * sizeof(uint32_t);
}
