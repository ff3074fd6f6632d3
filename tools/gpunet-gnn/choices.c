#include "choices.h"

#include <errno.h>
#include <strings.h>

#include "base/error.h"

/* The first word stands for a null text. */
static int find_word(const char *text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!text || strcasecmp(text, words[i]) == 0)
            return (int)i;
    }
    return -1;
}

int parse_choice(const char *option, const char *text, enum choice *choice)
{
    static const char *const words[] = {"auto", "yes", "no"};
    int index = find_word(text, words, ARRAY_LENGTH(words));

    if (index < 0)
        return error_set(-EINVAL, "--%s \"%s\" is not valid: expected yes or no", option, text);
    *choice = (enum choice)index;
    return 0;
}

static int parse_edge_layout(const char *text, enum edge_layout *layout)
{
    static const char *const words[] = {"auto", "rows", "columns", "matrix"};
    int index = find_word(text, words, ARRAY_LENGTH(words));

    if (index < 0)
        return error_set(
            -EINVAL, "--edge-layout \"%s\" is not valid: expected rows, columns or matrix", text);
    *layout = (enum edge_layout)index;
    return 0;
}

static int parse_thousands(const char *text, enum thousands *thousands)
{
    static const char *const words[] = {"auto", "none", "comma", "point"};
    int index = find_word(text, words, ARRAY_LENGTH(words));

    if (index < 0)
        return error_set(-EINVAL, "--thousands \"%s\" is not valid: expected comma, point or none",
                         text);
    *thousands = (enum thousands)index;
    return 0;
}

int parse_reader_arguments(const struct reader_arguments *given, enum choice *edge_header,
                           enum edge_layout *edge_layout, struct features_options *features)
{
    if (parse_choice("edge-header", given->edge_header, edge_header) < 0 ||
        parse_edge_layout(given->edge_layout, edge_layout) < 0 ||
        parse_choice("feature-header", given->feature_header, &features->header) < 0 ||
        parse_choice("id-column", given->id_column, &features->id_column) < 0 ||
        parse_choice("label-column", given->label_column, &features->label_column) < 0 ||
        parse_thousands(given->thousands, &features->thousands) < 0)
        return -EINVAL;
    return 0;
}
