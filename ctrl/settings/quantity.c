#include "ctrl/settings/quantity.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ctrl/settings/spelling.h"

#define KILO UINT64_C(1000)
#define MEGA (1000 * KILO)
#define GIGA (1000 * MEGA)

/* Each list starts with the units that are printed, from the largest down to 1. */
struct unit {
    const char *name;
    uint64_t scale;
};

static const struct unit no_units[] = {{"", 1}, {0}};

static const struct unit duration_units[] = {
    {"h", 3600 * SECOND}, {"min", 60 * SECOND}, {"s", SECOND},
    {"ms", MILLISECOND},  {"us", MICROSECOND},  {"ns", 1},
    {"", SECOND},         {"m", 60 * SECOND},   {"sec", SECOND},
    {"µs", MICROSECOND},  {"μs", MICROSECOND},  {0},
};

static const struct unit size_units[] = {
    {"TiB", 1024 * GIB}, {"GiB", GIB}, {"MiB", MIB}, {"KiB", KIB}, {"B", 1},
    {"TB", 1024 * GIB},  {"GB", GIB},  {"MB", MIB},  {"KB", KIB},  {"", 1},
    {"T", 1024 * GIB},   {"G", GIB},   {"M", MIB},   {"K", KIB},   {0},
};

static const struct unit rate_units[] = {
    {"Tbit", 1000 * GIGA}, {"Gbit", GIGA}, {"Mbit", MEGA}, {"Kbit", KILO}, {"bit", 1}, {"", 1},
    {"T", 1000 * GIGA},    {"G", GIGA},    {"M", MEGA},    {"K", KILO},    {0},
};

static const struct unit *units_of(enum setting_kind kind)
{
    switch (kind) {
    case SETTING_DURATION:
        return duration_units;
    case SETTING_SIZE:
        return size_units;
    case SETTING_RATE:
        return rate_units;
    default:
        return no_units;
    }
}

const char *quantity_units(enum setting_kind kind)
{
    switch (kind) {
    case SETTING_DURATION:
        return ", in ns, us, ms, s, min or h (a bare number is seconds)";
    case SETTING_SIZE:
        return ", in B, KiB, MiB or GiB";
    case SETTING_RATE:
        return ", in Kbit, Mbit or Gbit";
    default:
        return "";
    }
}

/* The "e6" of "2e6", or else 0. */
static long read_exponent(const char **text)
{
    const char *digits = *text + 1;
    char *end;
    long exponent;

    if (spelling_lower(**text) != 'e')
        return 0;
    digits += *digits == '-' || *digits == '+';
    if (*digits < '0' || *digits > '9')
        return 0;
    exponent = strtol(*text + 1, &end, 10);
    *text = end;
    return exponent;
}

/* Not strtod(), whose decimal point follows the application's locale. Null if there is no digit. */
static const char *read_decimal(const char *text, double *number)
{
    double scale = *text == '-' ? -1 : 1;
    bool in_fraction = false;
    bool has_digit = false;

    text += *text == '-' || *text == '+';
    for (*number = 0; (*text >= '0' && *text <= '9') || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
            continue;
        }
        has_digit = true;
        *number = *number * 10 + (*text - '0');
        scale *= in_fraction ? 10 : 1;
    }
    *number = *number * pow(10, (double)read_exponent(&text)) / scale;
    return has_digit && isfinite(*number) ? text : NULL;
}

/* How much of a rate's unit says only "per second". A capital B would be bytes, and is left. */
static size_t per_second_length(const char *unit, size_t length)
{
    if (length >= 5 && spelling_distance(unit + length - 5, "bit/s", 5) == 0)
        return 2;
    if (length >= 3 && (!strcmp(unit + length - 3, "b/s") || !strcmp(unit + length - 3, "bps")))
        return 3;
    return 0;
}

static bool names_unit(const char *text, size_t length, const char *name)
{
    size_t same = 0;

    while (same < length && name[same] && spelling_lower(text[same]) == spelling_lower(name[same]))
        same++;
    return same == length && !name[same];
}

bool quantity_read(enum setting_kind kind, const char *text, double *number)
{
    const char *suffix = read_decimal(text, number);
    size_t length;

    if (!suffix)
        return false;
    length = spelling_trim(&suffix, strlen(suffix));
    if (kind == SETTING_RATE)
        length -= per_second_length(suffix, length);
    for (const struct unit *unit = units_of(kind); unit->name; unit++) {
        if (names_unit(suffix, length, unit->name)) {
            *number *= (double)unit->scale;
            return true;
        }
    }
    return false;
}

const char *quantity_format(enum setting_kind kind, int64_t number, char text[QUANTITY_TEXT_MAX])
{
    const struct unit *unit = units_of(kind);

    while (number % (int64_t)unit->scale != 0)
        unit++;
    snprintf(text, QUANTITY_TEXT_MAX, "%" PRId64 "%s", number / (int64_t)unit->scale,
             number != 0 ? unit->name : "");
    return text;
}
