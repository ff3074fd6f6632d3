/* The options that settle an ambiguous file. A null text leaves the choice open. */
#ifndef GNN_CHOICES_H
#define GNN_CHOICES_H

#include "read/edges.h"
#include "read/features.h"

struct reader_arguments {
    const char *edge_header;
    const char *edge_layout;
    const char *feature_header;
    const char *id_column;
    const char *label_column;
    const char *thousands;
};

/* clang-format off */
#define READER_OPTIONS(given)                                                                      \
    {"edge-header", 0, OPTION_TEXT, &(given)->edge_header, "yes|no",                               \
     .help = "whether the edges start with a header"},                                             \
    {"edge-layout", 0, OPTION_TEXT, &(given)->edge_layout, "HOW",                                  \
     .help = "an edge in each of the rows or columns, or a matrix"},                               \
    {"feature-header", 0, OPTION_TEXT, &(given)->feature_header, "yes|no",                         \
     .help = "whether the features start with a header"},                                          \
    {"id-column", 0, OPTION_TEXT, &(given)->id_column, "yes|no",                                   \
     .help = "whether their first column holds ids"},                                              \
    {"label-column", 0, OPTION_TEXT, &(given)->label_column, "yes|no",                             \
     .help = "whether their last column holds labels"},                                            \
    {"thousands", 0, OPTION_TEXT, &(given)->thousands, "MARK",                                     \
     .help = "what separates thousands in them: comma, point or none"}
/* clang-format on */

int parse_choice(const char *option, const char *text, enum choice *choice);
int parse_reader_arguments(const struct reader_arguments *given, enum choice *edge_header,
                           enum edge_layout *edge_layout, struct features_options *features);

#endif
