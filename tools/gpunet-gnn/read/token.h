/* One field of a text file, and what it says. */
#ifndef GNN_READ_TOKEN_H
#define GNN_READ_TOKEN_H

#include "gnn/ids.h"

struct token {
    const char *text; /* not terminated */
    size_t length;
};

/* The arguments for "%.*s". */
#define TOKEN_SHOWN(token) (int)min_u64((token).length, 60), (token).text

/* The answer to a question about a file, which an option may give. */
enum choice {
    CHOICE_AUTO,
    CHOICE_YES,
    CHOICE_NO,
};

static inline bool token_integer(struct token token, int64_t *value)
{
    return ids_parse_number(token.text, token.length, value);
}

/* Takes a decimal comma too, and "true" and "false". The value may be infinite or NaN. */
bool token_real(struct token token, double *value);

/* Whether it is a number whose thousands `mark` could separate: "1,234" or "-12,345,678.9". */
bool token_has_thousands(struct token token, char mark);

bool token_is_number(struct token token);
bool token_equals(struct token token, struct token other);

/* Whether it is one of a null-terminated list, apart from case, spaces and punctuation. */
bool token_is_any(struct token token, const char *const *words);

/* Whether it is how people head a column of ids, or one of labels. */
bool token_names_ids(struct token token);
bool token_names_labels(struct token token);

#endif
