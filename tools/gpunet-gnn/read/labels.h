/* The class of each node, from a file of labels or from the names in a label column. */
#ifndef GNN_READ_LABELS_H
#define GNN_READ_LABELS_H

#include "read/names.h"

struct labels {
    struct names values; /* a label for each row of features or, with `has_ids`, for each id */
    struct names ids;
    bool has_ids;
};

/* There are `rows` nodes, with the ids `known` if not null. Free the labels after a failure too. */
int labels_read(struct labels *labels, const char *file, uint32_t rows, const struct ids *known);
void labels_free(struct labels *labels);

/*
 * Stores the class of each value. Whole numbers are their own classes, and words are numbered in
 * sorted order. An empty or negative label, NaN, "NA" and "?" mean STORE_NO_LABEL.
 */
int labels_classify(const struct names *values, int32_t *classes);

/* Finds two labels of different classes that differ only in case or in a full stop. */
bool labels_find_twins(const struct names *values, const int32_t *classes, uint32_t twins[2]);

#endif
