#include "importer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "progress.h"

#define PROGRESS_ROWS 256

static int no_memory(const struct importer *importer)
{
    return error_set(-ENOMEM, "out of memory for %" PRIu32 " nodes", importer->features.rows);
}

static int read_nodes(struct importer *importer)
{
    const struct import_request *request = importer->request;
    struct features *features = &importer->features;
    int result = features_open(features, request->features, &request->feature_options);

    if (result == 0 && features->rows == 0)
        result = error_set(-EINVAL, "%s has no rows", features->content.name);
    if (result == 0 && request->node_ids)
        result = features_read_ids(features, request->node_ids);
    nodes_begin(&importer->nodes, features->content.name, features->rows,
                features->has_ids ? &features->ids.ids : NULL, request->first_id);
    importer->store.width = features->width;
    importer->store.undirected = request->undirected;
    return result;
}

/*
 * NetworkX keeps a matrix, features and ids in the order in which it met the nodes, while a table
 * may have been sorted since. Matrix Market spells out its numbers, so they are taken for ids.
 */
static int order_matrix(struct importer *importer)
{
    const struct import_request *request = importer->request;
    bool is_spelled = importer->reader.first_position == 1 && !request->node_ids;

    importer->nodes.matrix_by_id = request->matrix_by_id != CHOICE_NO;
    if (request->matrix_by_id != CHOICE_AUTO || !importer->nodes.are_shuffled || is_spelled)
        return 0;
    return error_set(-EINVAL,
                     "the matrix could be in the order of the ids, or in that of the rows of %s: "
                     "add --matrix-by-id yes, or --matrix-by-id no",
                     importer->nodes.features_file);
}

static int add_edge(struct edge_reader *reader, const struct edge_end ends[2])
{
    struct importer *importer = container_of(reader, struct importer, reader);
    uint32_t keys[2];

    importer->by_position = ends[0].kind == END_POSITION;
    if (importer->by_position && reader->edges == 0 && order_matrix(importer) < 0)
        return -EINVAL;
    for (int i = 0; i < 2; i++) {
        if (nodes_key(&importer->nodes, &ends[i], reader->file, reader->unit, reader->place,
                      &keys[i]) == 0)
            continue;
        if (!importer->request->drop_unknown)
            return error_set(-EINVAL, "%s; --drop-unknown leaves such edges out", error_text());
        importer->unknown_edges++;
        return 0;
    }
    return adjacency_add(&importer->adjacency, keys[0], keys[1]);
}

static int read_edges(struct importer *importer)
{
    importer->reader = (struct edge_reader){
        .header = importer->request->edge_header,
        .layout = importer->request->edge_layout,
        .nodes = importer->nodes.rows,
        .ids = importer->nodes.ids,
        .add = add_edge,
    };
    return edges_read(&importer->reader, importer->request->edges);
}

static int find_keys(struct importer *importer, const struct names *names, uint32_t **keys)
{
    *keys = calloc(names->count + (size_t)1, sizeof(**keys));
    if (!*keys)
        return no_memory(importer);
    if (names->from_mask && names->mask_length != importer->nodes.rows)
        return error_set(-EINVAL, "%s is a mask of %" PRIu64 " for %" PRIu32 " nodes", names->file,
                         names->mask_length, importer->nodes.rows);
    for (uint32_t i = 0; i < names->count; i++) {
        const struct edge_end end = {END_TEXT, .text = names_at(names, i)};

        (*keys)[i] = (uint32_t)names->places[i];
        if (!names->from_mask && nodes_key(&importer->nodes, &end, names->file, names->unit,
                                           names->places[i], &(*keys)[i]) < 0)
            return names_fail(names, i, "%s", error_text());
    }
    return 0;
}

static int read_lists(struct importer *importer)
{
    const struct import_request *request = importer->request;
    struct nodes *nodes = &importer->nodes;
    int result = 0;

    if (request->hold_out)
        result = names_read(&importer->hold_out, request->hold_out, nodes->ids);
    if (result == 0)
        result = names_recognise_mask(&importer->hold_out, nodes->rows);
    if (result == 0 && request->labels)
        result = labels_read(&importer->labels, request->labels, nodes->rows, nodes->ids);
    if (result == 0)
        result = find_keys(importer, &importer->hold_out, &importer->hold_out_keys);
    if (result == 0)
        result = find_keys(importer, &importer->labels.ids, &importer->label_keys);
    return result < 0 ? result
                      : nodes_settle(nodes, importer->by_position ? importer->reader.first_position
                                                                  : NODES_FIRST_ID_UNKNOWN);
}

static int number_nodes(struct importer *importer)
{
    struct nodes *nodes = &importer->nodes;
    bool *held_out = calloc(nodes->rows, sizeof(*held_out));

    if (!held_out)
        return no_memory(importer);
    for (uint32_t i = 0; i < importer->hold_out.count; i++) {
        uint32_t key = importer->hold_out_keys[i];

        held_out[importer->hold_out.from_mask ? key : nodes_row(nodes, key)] = true;
    }

    int result = nodes_number(nodes, held_out, &importer->store);

    free(held_out);
    return result;
}

static int number_labels(struct importer *importer)
{
    const struct nodes *nodes = &importer->nodes;
    const struct names *values =
        importer->request->labels ? &importer->labels.values : &importer->features.labels;
    int32_t *classes = calloc(values->count + (size_t)1, sizeof(*classes));

    importer->store.labels = importer->classes = calloc(nodes->rows, sizeof(*classes));

    int result =
        classes && importer->classes ? labels_classify(values, classes) : no_memory(importer);

    if (result == 0 && labels_find_twins(values, classes, importer->twins))
        importer->labels_with_twins = values;
    for (uint32_t node = 0; result == 0 && node < nodes->rows; node++)
        importer->classes[node] = STORE_NO_LABEL;
    for (uint32_t i = 0; result == 0 && i < values->count; i++) {
        uint32_t row = importer->labels.has_ids ? nodes_row(nodes, importer->label_keys[i]) : i;

        importer->classes[nodes->number_of_row[row]] = classes[i];
    }
    free(classes);
    return result;
}

static int number_edges(struct importer *importer)
{
    const uint32_t *numbers = importer->nodes.number_of_row;
    uint32_t shift = importer->by_position ? 0 : 0 - nodes_row(&importer->nodes, 0);

    for (size_t i = 0; i < importer->adjacency.count; i++) {
        struct edge *edge = &importer->adjacency.edges[i];

        *edge = (struct edge){numbers[edge->source - shift], numbers[edge->target - shift]};
    }
    return adjacency_build(&importer->adjacency, &importer->store);
}

int importer_read(struct importer *importer, const struct import_request *request)
{
    *importer = (struct importer){.request = request};

    int result = read_nodes(importer);

    if (result == 0)
        result = read_edges(importer);
    if (result == 0)
        result = read_lists(importer);
    if (result == 0)
        result = number_nodes(importer);
    if (result == 0 && (request->labels || importer->features.has_labels))
        result = number_labels(importer);
    return result < 0 ? result : number_edges(importer);
}

int importer_read_row(void *context, uint32_t node, float *row)
{
    struct importer *importer = context;

    if (node % PROGRESS_ROWS == 0) {
        progress_begin("writing features");
        progress_show(node, importer->nodes.rows);
    }
    return features_read(&importer->features, importer->nodes.row_of_number[node], row);
}

void importer_free(struct importer *importer)
{
    adjacency_free(&importer->adjacency);
    nodes_free(&importer->nodes);
    labels_free(&importer->labels);
    names_free(&importer->hold_out);
    features_close(&importer->features);
    free(importer->label_keys);
    free(importer->hold_out_keys);
    free(importer->classes);
}
