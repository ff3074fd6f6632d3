#include "choices.h"

#include <errno.h>

#include "common/options.h"

int parse_choice(const char *option, const char *text, enum choice *choice)
{
    static const char *const words[] = {"auto", "yes", "no"};
    int index = options_choose(option, text, words, ARRAY_LENGTH(words));

    *choice = (enum choice)index;
    return index < 0 ? index : 0;
}

int parse_reader_arguments(const struct reader_arguments *given, enum choice *edge_header,
                           enum edge_layout *edge_layout, struct features_options *features)
{
    static const char *const layouts[] = {"auto", "rows", "columns", "matrix"};
    static const char *const marks[] = {"auto", "none", "comma", "point"};
    int layout =
        options_choose("--edge-layout", given->edge_layout, layouts, ARRAY_LENGTH(layouts));
    int mark = options_choose("--thousands", given->thousands, marks, ARRAY_LENGTH(marks));

    if (layout < 0 || mark < 0 ||
        parse_choice("--edge-header", given->edge_header, edge_header) < 0 ||
        parse_choice("--feature-header", given->feature_header, &features->header) < 0 ||
        parse_choice("--id-column", given->id_column, &features->id_column) < 0 ||
        parse_choice("--label-column", given->label_column, &features->label_column) < 0)
        return -EINVAL;
    *edge_layout = (enum edge_layout)layout;
    features->thousands = (enum thousands)mark;
    return 0;
}
