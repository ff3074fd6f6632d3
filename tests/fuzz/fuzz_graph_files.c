/*
 * Any bytes as one of the files of an import. The first byte chooses which, and the second the
 * options. Checksums would keep a mutated .npz from its parser, so the bytes may instead be
 * members, each a line with its name and then its content, that are zipped here.
 */
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "fuzz.h"
#include "importer.h"
#include "progress.h"

#define MEMBER_END "\xfe\xfe"
#define ROWS_READ_MAX 64
#define WIDTH_READ_MAX 4096

enum role {
    EDGES,
    FEATURES,
    LABELS,
    HOLD_OUT,
    NODE_IDS,
    ROLES
};

const char *__asan_default_options(void);

/* A sparse matrix may announce any size. */
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

static void write_all(int fd, const void *bytes, size_t length)
{
    fuzz_require(write(fd, bytes, length) == (ssize_t)length);
}

static void add_member(zip_t *zip, const uint8_t *start, const uint8_t *end)
{
    const uint8_t *line_end = memchr(start, '\n', (size_t)(end - start));
    char name[64];

    if (!line_end)
        return;
    snprintf(name, sizeof(name), "%.*s.npy", (int)min_u64((size_t)(line_end - start), 32), start);

    zip_source_t *source = zip_source_buffer(zip, line_end + 1, (size_t)(end - line_end - 1), 0);
    zip_int64_t index = zip_file_add(zip, name, source, ZIP_FL_ENC_CP437);

    if (index < 0)
        zip_source_free(source);
    else
        zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0);
}

static void write_zipped(int fd, const void *members, size_t size)
{
    const uint8_t *data = members;
    zip_source_t *archive = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *zip = zip_open_from_source(archive, ZIP_TRUNCATE, NULL);
    char piece[4096];

    fuzz_require(zip);
    zip_source_keep(archive);
    for (const uint8_t *end; (end = memmem(data, size, MEMBER_END, 2));) {
        add_member(zip, data, end);
        size -= (size_t)(end + 2 - data);
        data = end + 2;
    }
    if (zip_close(zip) < 0)
        zip_discard(zip);
    if (zip_source_open(archive) == 0) {
        for (zip_int64_t got; (got = zip_source_read(archive, piece, sizeof(piece))) > 0;)
            write_all(fd, piece, (size_t)got);
        zip_source_close(archive);
    }
    zip_source_free(archive);
}

static void check_lists(const struct store *store)
{
    for (uint32_t list = 0; list < store_list_count(store); list++) {
        struct store_list nodes = store_sources(store, list);
        bool any = list >= store->nodes && list < store->ids.count;

        for (uint32_t i = 0; i < nodes.count; i++) {
            fuzz_require(nodes.nodes[i] < (any ? store->ids.count : store->nodes));
            fuzz_require(nodes.nodes[i] != list && (i == 0 || nodes.nodes[i - 1] < nodes.nodes[i]));
        }
    }
}

static void import(const struct import_request *request)
{
    static float row[WIDTH_READ_MAX];
    struct importer importer;

    if (importer_read(&importer, request) == 0) {
        const struct store *store = &importer.store;

        check_lists(store);
        for (uint32_t i = 0;
             store->width <= WIDTH_READ_MAX && i < min_u64(store->ids.count, ROWS_READ_MAX); i++)
            importer_read_row(&importer, i, row);
    }
    progress_end();
    importer_free(&importer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const features[] = {"0.5\n1.5\n2.5\n3.5\n4.5\n5.5\n",
                                           "a,1.5\nb,2.5\nc,3.5\nd,4.5\ne,5.5\nf,6.5\n"};
    char paths[ROLES][32];
    int fds[ROLES];

    if (size < 2)
        return 0;

    enum role role = (data[0] & 0xf) % ROLES;
    const char *fixed = features[data[0] >> 4 & 1];

    for (enum role i = 0; i < ROLES; i++) {
        fds[i] = memfd_create("input", 0);
        snprintf(paths[i], sizeof(paths[i]), "/proc/self/fd/%d", fds[i]);
    }
    if (role != EDGES)
        write_all(fds[EDGES], "#", 1);
    if (role != FEATURES)
        write_all(fds[FEATURES], fixed, strlen(fixed));
    (data[0] & 0x20 ? write_zipped : write_all)(fds[role], data + 2, size - 2);
    import(&(struct import_request){
        .edges = paths[EDGES],
        .features = paths[FEATURES],
        .labels = role == LABELS ? paths[role] : NULL,
        .hold_out = role == HOLD_OUT ? paths[role] : NULL,
        .node_ids = role == NODE_IDS ? paths[role] : NULL,
        .undirected = data[0] & 0x40,
        .drop_unknown = data[0] & 0x80,
        .first_id = data[1] & 0x80 ? data[1] >> 6 & 1 : NODES_FIRST_ID_UNKNOWN,
        .edge_header = (data[1] & 3) % 3,
        .edge_layout = data[1] >> 2 & 3,
        .feature_options = {(data[1] & 3) % 3, (data[1] >> 2 & 3) % 3, (data[1] >> 4 & 3) % 3,
                            data[0] >> 4 & 3},
    });
    for (enum role i = 0; i < ROLES; i++)
        close(fds[i]);
    return 0;
}
