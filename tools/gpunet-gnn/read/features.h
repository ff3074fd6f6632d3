/* A file of features, a row for each node, from which rows are read in any order as float32. */
#ifndef GNN_READ_FEATURES_H
#define GNN_READ_FEATURES_H

#include "read/names.h"
#include "read/records.h"

enum thousands {
    THOUSANDS_AUTO,
    THOUSANDS_NONE,
    THOUSANDS_COMMA,
    THOUSANDS_POINT,
};

/* What the user said about a text file. */
struct features_options {
    enum choice header;
    enum choice id_column;
    enum choice label_column;
    enum thousands thousands;
};

struct features {
    struct content content;
    uint32_t rows;
    uint32_t width;
    bool has_ids;
    bool has_labels;
    struct names ids;    /* a name for each row, indexed */
    struct names labels; /* the same, from a label column or the member "labels" */

    int (*read_row)(struct features *features, uint32_t row, float *to);
    uint64_t unreleased;

    struct values dense;

    uint64_t *row_ends; /* of a sparse matrix */
    struct feature_entry {
        uint32_t column;
        float value;
    } * entries;

    struct records records;
    size_t id_at; /* fields of a line, or SIZE_MAX */
    size_t label_at;
    bool has_index;  /* the first field is neither an id nor a feature */
    bool has_points; /* in the rows read so far */
    bool has_commas;
    struct records_place *places; /* of each row of text */
};

/* Close it after a failure too. */
int features_open(struct features *features, const char *file,
                  const struct features_options *options);
void features_close(struct features *features);

/* Replaces the ids with those in a file, which has one for each row. */
int features_read_ids(struct features *features, const char *file);

/* Fails, naming the place, on a value that is missing, is no number or is not finite. */
int features_read(struct features *features, uint32_t row, float *to);

/* For features_open(): the same for text, and a check of either's size. */
int features_open_text(struct features *features, const struct features_options *options);
int features_set_shape(struct features *features, uint64_t rows, uint64_t width);

#endif
