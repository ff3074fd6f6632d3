/* gpunet-gnn query */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "answers.h"
#include "base/clock.h"
#include "choices.h"
#include "commands.h"
#include "common/report.h"
#include "launch.h"
#include "read/features.h"
#include "requests.h"

#define NO_FIRST_ID UINT64_MAX
#define NUMBER_TEXT_MAX 24

struct question {
    const char *address;
    const char *feature_file;
    const char *edge_file;
    const char *id_file;
    const char *out;
    uint64_t first_id;
    uint64_t timeout_ns;
    struct features_options feature_options;
    struct method_arguments method;

    struct features features;
    struct edge_reader reader;
    struct request request;
    struct reals logits;
};

static struct token number_token(int64_t number, char text[NUMBER_TEXT_MAX])
{
    return (struct token){text, (size_t)snprintf(text, NUMBER_TEXT_MAX, "%" PRId64, number)};
}

static int count_ids(struct question *question)
{
    struct names *ids = &question->features.ids;
    char text[NUMBER_TEXT_MAX];
    int result = 0;

    if (question->first_id == NO_FIRST_ID && question->edge_file)
        return error_set(-EINVAL,
                         "%s has no ids by which the edges could name its rows: give them with "
                         "--node-ids FILE, or count them from --first-id N",
                         question->features.content.name);
    if (question->first_id == NO_FIRST_ID)
        question->first_id = 0;
    names_free(ids);
    names_begin(ids, question->features.content.name, "row");
    for (uint32_t row = 0; row < question->features.rows && result == 0; row++)
        result = names_add(ids, number_token((int64_t)(question->first_id + row), text), row);
    return result < 0 ? result : names_index(ids);
}

static int read_ids(struct question *question)
{
    if (question->id_file)
        return features_read_ids(&question->features, question->id_file);
    return question->features.has_ids && question->first_id == NO_FIRST_ID ? 0
                                                                           : count_ids(question);
}

static int add_edge(struct edge_reader *reader, const struct edge_end ends[2])
{
    struct question *question = container_of(reader, struct question, reader);
    char texts[2][NUMBER_TEXT_MAX];
    struct token ids[2];
    uint32_t rows[2];

    if (ends[0].kind == END_POSITION)
        return error_set(-EINVAL, "a query's edges are pairs of ids, and this is a matrix");
    for (int i = 0; i < 2; i++) {
        ids[i] = ends[i].kind == END_TEXT ? ends[i].text : number_token(ends[i].number, texts[i]);
        rows[i] = ids_find_text(&question->features.ids.ids, ids[i].text, ids[i].length);
    }
    if (rows[0] == IDS_NONE && rows[1] == IDS_NONE)
        return error_set(-EINVAL, "neither %.*s nor %.*s is one of the new nodes",
                         TOKEN_SHOWN(ids[0]), TOKEN_SHOWN(ids[1]));
    if (rows[0] == IDS_NONE)
        return request_add_named_edge(&question->request,
                                      (struct gpunet_gnn_edge){rows[1], GPUNET_GNN_FROM_STORED, 0},
                                      ids[0]);
    if (rows[1] == IDS_NONE)
        return request_add_named_edge(
            &question->request, (struct gpunet_gnn_edge){rows[0], GPUNET_GNN_TO_STORED, 0}, ids[1]);
    return request_add_edge(&question->request,
                            (struct gpunet_gnn_edge){rows[1], GPUNET_GNN_FROM_NEW, rows[0]});
}

static int read_files(struct question *question)
{
    struct features *features = &question->features;
    struct reals *values = &question->request.features;
    int result = features_open(features, question->feature_file, &question->feature_options);

    if (result == 0)
        result = read_ids(question);
    if (result == 0)
        result = vector_reset(values, (size_t)features->rows * features->width);
    for (uint32_t row = 0; result == 0 && row < features->rows; row++) {
        result = features_read(features, row, values->at + values->count);
        values->count += features->width;
    }
    question->reader.ids = &features->ids.ids;
    question->reader.add = add_edge;
    if (result == 0 && question->edge_file)
        result = edges_read(&question->reader, question->edge_file);
    request_seal(&question->request, features->width);
    return result;
}

static void list_classes(const struct question *question, uint32_t classes)
{
    report_set("classes", json_array());
    for (uint32_t row = 0; row < question->features.rows; row++) {
        struct token id = names_at(&question->features.ids, row);
        uint32_t best = answers_class(question->logits.at + (size_t)row * classes, classes);

        report_line("%.*s\t%" PRIu32, (int)id.length, id.text, best);
        report_append("classes", json_integer(best));
    }
}

/* The first row that an edge between two new nodes names, or UINT32_MAX. */
static uint32_t first_linked_row(const struct gpunet_gnn_batch *batch)
{
    uint64_t row = UINT32_MAX;

    for (uint64_t i = 0; i < batch->edge_count; i++) {
        if (batch->edges[i].kind == GPUNET_GNN_FROM_NEW)
            row = min_u64(row, min_u64(batch->edges[i].node, (uint64_t)batch->edges[i].other));
    }
    return (uint32_t)row;
}

/*
 * New nodes that are numbered like stored ones, as by pandas' index, would take over the edges
 * meant for those. The server takes an id for a neighbour only if it is a stored node's.
 */
static int refuse_stored_ids(const struct question *question, struct gpunet_gnn_client *client,
                             uint32_t layers, int timeout_ms)
{
    struct gpunet_gnn_batch probe = question->request.batch;
    uint32_t row = first_linked_row(&probe);
    uint32_t ones[GPUNET_GNN_LAYERS_MAX];
    const struct gpunet_gnn_method method = {.size = sizeof(method),
                                             .mode = GPUNET_GNN_MODE_SAMPLE,
                                             .fanouts = ones,
                                             .fanout_count = layers};

    if (row == UINT32_MAX)
        return 0;

    const struct names *ids = &question->features.ids;
    char *name = strndup(names_at(ids, row).text, names_at(ids, row).length);

    for (size_t i = 0; i < ARRAY_LENGTH(ones); i++)
        ones[i] = 1;
    probe.count = probe.edge_count = probe.name_count = 1;
    probe.edges = &(struct gpunet_gnn_edge){0, GPUNET_GNN_FROM_STORED, 0};
    probe.names = (const char *const *)&name;

    /* Any other failure recurs in the query itself. */
    int result =
        gpunet_gnn_client_query(client, &probe, &method, timeout_ms, question->logits.at, NULL);

    free(name);
    return result < 0
               ? 0
               : names_fail(ids, row,
                            "the new node %.*s has a stored node's id, so an edge could mean "
                            "either: give the new nodes ids of their own with --node-ids FILE or "
                            "--first-id N",
                            TOKEN_SHOWN(names_at(ids, row)));
}

static int ask(struct question *question, struct gpunet_gnn_client *client)
{
    const struct gpunet_gnn_batch *batch = &question->request.batch;
    struct gpunet_gnn_info info = {.size = sizeof(info)};
    struct gpunet_gnn_report report = {.size = sizeof(report)};
    uint64_t limit_ms = (question->timeout_ns + MILLISECOND - 1) / MILLISECOND;
    int timeout_ms = limit_ms ? (int)min_u64(limit_ms, INT32_MAX) : GPUNET_FOREVER;

    gpunet_gnn_client_get_info(client, &info);

    int result = vector_reset(&question->logits, batch->count * info.classes);

    if (result == 0)
        result = refuse_stored_ids(question, client, info.layers, timeout_ms);

    uint64_t start_ns = clock_now_ns();

    if (result == 0)
        result = checked(gpunet_gnn_client_query(client, batch, &question->method.method,
                                                 timeout_ms, question->logits.at, &report));
    if (result < 0)
        return result;
    if (!question->out) {
        list_classes(question, info.classes);
        return 0;
    }

    uint64_t elapsed_ns = clock_now_ns() - start_ns;

    result = answers_write(question->out, question->logits.at, info.classes, NULL, batch->count);
    if (result == 0)
        answers_describe(&report, batch->count, elapsed_ns);
    return result;
}

static int parse(struct question *question, int argc, char **argv)
{
    struct reader_arguments given = {0};
    const struct option_spec options[] = {
        {"features", 0, OPTION_TEXT, &question->feature_file, "FILE",
         .help = "a row for each new node"},
        {"edges", 0, OPTION_TEXT, &question->edge_file, "FILE",
         .help = "pairs of ids, each with a new node in it (none)"},
        {"node-ids", 0, OPTION_TEXT, &question->id_file, "IDS_FILE",
         .help = "the new nodes' ids, if the features have none"},
        {"first-id", 0, OPTION_COUNT, &question->first_id, "N", "or count them from this one", 0,
         INT64_MAX - UINT32_MAX},
        {"out", 'o', OPTION_TEXT, &question->out, "LOGITS.npy",
         .help = "without it, each node's id and class are printed"},
        METHOD_OPTIONS(&question->method),
        {"timeout", 0, OPTION_DURATION, &question->timeout_ns, "SECONDS",
         .help = "for the answer (none; a dead server is noticed regardless)"},
        READER_OPTIONS(&given),
    };
    const struct usage usage = {
        .description =
            "Asks a server about new nodes. The files have the forms that `import` reads.",
        .options = options,
        .option_count = ARRAY_LENGTH(options),
        .operand_name = "HOST:PORT",
        .operand = &question->address,
    };
    int result = options_parse(&usage, argc, argv);

    if (result == 0 && !question->feature_file)
        return error_set(-EINVAL, "--features FILE is missing: see `gpunet-gnn query --help`");
    if (result == 0)
        result = parse_reader_arguments(&given, &question->reader.header, &question->reader.layout,
                                        &question->feature_options);
    return result < 0 ? result : method_parse(&question->method);
}

int command_query(int argc, char **argv)
{
    struct question question = {.first_id = NO_FIRST_ID};
    struct gpunet_gnn_client *client = NULL;
    int result = parse(&question, argc, argv);

    if (result == 0 && question.out)
        result = answers_check_output(question.out);
    if (result < 0)
        return result;
    result = read_files(&question);
    if (result == 0)
        result = checked(gpunet_gnn_client_connect(question.address, NULL, &client));
    if (result == 0)
        result = ask(&question, client);
    gpunet_gnn_client_close(client);
    features_close(&question.features);
    request_free(&question.request);
    free(question.logits.at);
    return result;
}
