/* gpunet-gnn import */
#include <errno.h>
#include <inttypes.h>

#include "choices.h"
#include "commands.h"
#include "common/options.h"
#include "common/report.h"
#include "importer.h"
#include "progress.h"

struct arguments {
    struct import_request request;
    const char *out;
    const char *matrix_by_id;
    struct reader_arguments readers;
};

static int check_arguments(struct arguments *given)
{
    struct import_request *request = &given->request;
    const char *missing = !request->edges      ? "--edges FILE"
                          : !request->features ? "--features FILE"
                          : !given->out        ? "--out DIR"
                                               : NULL;

    if (missing)
        return error_set(-EINVAL, "%s is missing: see `gpunet-gnn import --help`", missing);
    if (parse_choice("--matrix-by-id", given->matrix_by_id, &request->matrix_by_id) < 0)
        return -EINVAL;
    return parse_reader_arguments(&given->readers, &request->edge_header, &request->edge_layout,
                                  &request->feature_options);
}

static int parse(struct arguments *given, int argc, char **argv)
{
    struct import_request *request = &given->request;
    const struct option_spec options[] = {
        {"edges", 0, OPTION_TEXT, &request->edges, "FILE",
         .help = "text, Matrix Market, .npy or .npz"},
        {"features", 0, OPTION_TEXT, &request->features, "FILE",
         .help = "a row for each node: text, .npy or .npz"},
        {"labels", 0, OPTION_TEXT, &request->labels, "FILE",
         .help = "a class for each node, for `tune`"},
        {"undirected", 0, OPTION_FLAG, &request->undirected, .help = "each edge goes both ways"},
        {"hold-out", 0, OPTION_TEXT, &request->hold_out, "IDS_FILE",
         .help = "nodes to keep as requests, outside the graph"},
        {"out", 'o', OPTION_TEXT, &given->out, "DIR", .help = "where to write the store"},
        {"node-ids", 0, OPTION_TEXT, &request->node_ids, "IDS_FILE",
         .help = "the id of each row of features"},
        {"first-id", 0, OPTION_COUNT, &request->first_id, "0|1",
         "the id of the first row, if rows have no ids", 0, 1},
        {"drop-unknown", 0, OPTION_FLAG, &request->drop_unknown,
         .help = "leave out edges of nodes with no features"},
        {"matrix-by-id", 0, OPTION_TEXT, &given->matrix_by_id, "yes|no",
         .help = "whether a matrix follows the ids, not the features' rows"},
        READER_OPTIONS(&given->readers),
    };
    const struct usage usage = {
        .description =
            "Makes a graph store. Any file may be gzipped, and FILE.npz:MEMBER picks an array.\n"
            "The options from --node-ids on are needed only where a message asks for them.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
    };
    int result = options_parse(&usage, argc, argv);

    return result < 0 ? result : check_arguments(given);
}

static void report_left_out(const struct importer *importer)
{
    const struct store *store = &importer->store;
    uint64_t kept = store->offsets[store_list_count(store)] >> store->undirected;
    uint64_t self_loops = importer->adjacency.self_loops;
    uint64_t repeats = importer->adjacency.count - self_loops - kept;

    report_set("repeated_edges", json_integer((json_int_t)repeats));
    report_set("self_loops", json_integer((json_int_t)self_loops));
    report_set("unknown_edges", json_integer((json_int_t)importer->unknown_edges));
    if (repeats || self_loops)
        report_line("  left out: %" PRIu64 " repeated edges and %" PRIu64 " self-loops", repeats,
                    self_loops);
    if (importer->unknown_edges)
        report_line("  left out: %" PRIu64 " edges of unknown nodes", importer->unknown_edges);
    report_set("stored_zeros", json_integer((json_int_t)importer->reader.zeros));
    if (importer->reader.zeros)
        report_line("  left out: %" PRIu64 " entries of the matrix that are 0",
                    importer->reader.zeros);
    if (importer->reader.has_weights)
        report_line("  edge weights and further columns are not used");
}

static bool has_a_label(const struct importer *importer)
{
    for (uint32_t node = 0; node < importer->nodes.rows; node++) {
        if (importer->classes[node] != STORE_NO_LABEL)
            return true;
    }
    return false;
}

/* What may be meant, and more often is a slip. */
static void report_oddities(const struct importer *importer)
{
    const struct import_request *request = importer->request;
    const struct names *labels = importer->labels_with_twins;

    if (request->hold_out && importer->store.held_out == 0)
        report_notice("%s names no node, so none is held out", request->hold_out);
    if (request->labels && !has_a_label(importer))
        report_notice("%s gives no node a label", request->labels);
    if (labels)
        report_notice("%s %s %" PRIu64 ": the label \"%.*s\" is another class than \"%.*s\"",
                      labels->file, labels->unit, labels->places[importer->twins[1]],
                      TOKEN_SHOWN(names_at(labels, importer->twins[1])),
                      TOKEN_SHOWN(names_at(labels, importer->twins[0])));
}

static void report_doubt(const struct edge_reader *reader)
{
    if (reader->doubtful_line)
        report_notice("%s line %" PRIu64 " is read as an edge from 0 to 1: if it is the header "
                      "that pandas gives to unnamed columns, add --edge-header yes",
                      reader->file, reader->doubtful_line);
}

int command_import(int argc, char **argv)
{
    struct arguments given = {.request.first_id = NODES_FIRST_ID_UNKNOWN};
    struct importer importer;
    int result = parse(&given, argc, argv);

    if (result < 0)
        return result;
    result = importer_read(&importer, &given.request);
    if (result == 0)
        result = store_write(&importer.store, given.out, importer_read_row, &importer);
    progress_end();
    report_doubt(&importer.reader);
    if (result == 0) {
        describe_store(&importer.store, given.out);
        report_left_out(&importer);
        report_oddities(&importer);
    }
    importer_free(&importer);
    return result;
}
