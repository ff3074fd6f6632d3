/* Numbers with units: "1.5ms", "4MiB", "10Gbit", "2e6". Settings and the tools' options share them.
 */
#ifndef CTRL_SETTINGS_QUANTITY_H
#define CTRL_SETTINGS_QUANTITY_H

#include "ctrl/settings/table.h"

#define QUANTITY_TEXT_MAX 32

/* In the kind's smallest unit, unrounded. False if the text is no such quantity. */
bool quantity_read(enum setting_kind kind, const char *text, double *number);

/* In the largest unit that divides it. Returns `text`. */
const char *quantity_format(enum setting_kind kind, int64_t number, char text[QUANTITY_TEXT_MAX]);

/* For an error: ", in ns, us, ...". */
const char *quantity_units(enum setting_kind kind);

#endif
