#include "read/token.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define NUMBER_TEXT_MAX 400
#define WORD_MAX 32
#define UNICODE_MINUS "\xe2\x88\x92"

bool token_real(struct token token, double *value)
{
    char text[NUMBER_TEXT_MAX];
    char *start = text;
    char *end;

    if (token.length == 1 && isdigit((unsigned char)*token.text)) {
        *value = *token.text - '0';
        return true;
    }
    if (token.length == 0 || token.length >= sizeof(text))
        return false;
    memcpy(text, token.text, token.length);
    text[token.length] = '\0';
    if (strncmp(text, UNICODE_MINUS, 3) == 0) {
        start += 2;
        *start = '-';
    }
    end = strchr(start, ',');
    if (end && end > start && end[1])
        *end = '.';
    *value = strtod(start, &end);
    if (end == text + token.length)
        return !strpbrk(start, "xX");
    *value = strcasecmp(text, "true") == 0;
    return *value != 0 || strcasecmp(text, "false") == 0;
}

static size_t count_digits(struct token token, size_t from)
{
    size_t at = from;

    while (at < token.length && isdigit((unsigned char)token.text[at]))
        at++;
    return at - from;
}

bool token_has_thousands(struct token token, char mark)
{
    size_t start = token.length && (*token.text == '-' || *token.text == '+');
    size_t leading = count_digits(token, start);
    size_t at = start + leading;

    if (leading == 0 || leading > 3 || token.text[start] == '0')
        return false;
    while (at < token.length && token.text[at] == mark && count_digits(token, at + 1) == 3)
        at += 4;
    if (at == start + leading)
        return false;
    if (at < token.length && token.text[at] == (mark == ',' ? '.' : ','))
        at += 1 + count_digits(token, at + 1);
    return at == token.length;
}

bool token_is_number(struct token token)
{
    double value;

    return token_real(token, &value);
}

bool token_equals(struct token token, struct token other)
{
    return token.length == other.length && memcmp(token.text, other.text, token.length) == 0;
}

bool token_is_any(struct token token, const char *const *words)
{
    char word[WORD_MAX];
    size_t length = 0;

    for (size_t i = 0; i < token.length && length < sizeof(word) - 1; i++) {
        unsigned char letter = (unsigned char)token.text[i];

        if (isalnum(letter) || letter > 127)
            word[length++] = (char)tolower(letter);
    }
    word[length] = '\0';
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words;
}

bool token_names_ids(struct token token)
{
    static const char *const words[] = {
        "",    "id",   "ids", "node",   "nodes",    "nodeid",   "nodeids", "nid",     "index",
        "idx", "name", "key", "vertex", "vertexid", "unnamed0", "query",   "queries", NULL};
    const char *end = token.text + token.length;

    return token_is_any(token, words) ||
           (token.length > 3 &&
            (strncasecmp(end - 3, "_id", 3) == 0 || strncasecmp(end - 3, " id", 3) == 0 ||
             memcmp(end - 2, "Id", 2) == 0));
}

bool token_names_labels(struct token token)
{
    static const char *const words[] = {"label",      "labels",  "class",   "classes",
                                        "classlabel", "classid", "labelid", "target",
                                        "category",   "subject", NULL};

    return token_is_any(token, words);
}
