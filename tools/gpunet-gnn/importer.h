/* Makes a graph store from a user's files. */
#ifndef GNN_IMPORTER_H
#define GNN_IMPORTER_H

#include "adjacency.h"
#include "nodes.h"
#include "read/features.h"
#include "read/labels.h"

struct import_request {
    const char *edges;
    const char *features;
    const char *labels; /* these three may be null */
    const char *hold_out;
    const char *node_ids;
    bool undirected;
    bool drop_unknown;
    uint64_t first_id;
    enum choice matrix_by_id;
    enum choice edge_header;
    enum edge_layout edge_layout;
    struct features_options feature_options;
};

struct importer {
    struct store store;
    struct features features;
    struct nodes nodes;
    struct edge_reader reader;
    struct adjacency adjacency;
    uint64_t unknown_edges; /* that were left out */

    const struct import_request *request;
    bool by_position; /* the edges came from a matrix */
    struct labels labels;
    struct names hold_out;
    uint32_t *label_keys;
    uint32_t *hold_out_keys;
    int32_t *classes;
    const struct names *labels_with_twins; /* or null; `twins` are places in it */
    uint32_t twins[2];
};

/* Reads all but the features' values into `store`. Free the importer after a failure too. */
int importer_read(struct importer *importer, const struct import_request *request);

/* A store_row_reader whose context is the importer. */
int importer_read_row(void *context, uint32_t node, float *row);

void importer_free(struct importer *importer);

#endif
