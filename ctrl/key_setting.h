/* For the adapters, which must not fall back to a transport that sends in the clear. */
#ifndef CTRL_KEY_SETTING_H
#define CTRL_KEY_SETTING_H

#include <gpunet/control.h>
#include <stdbool.h>
#include <stdlib.h>

/* Whether a key is asked for. A config file that cannot be read may name one. */
static inline bool key_is_wanted(void)
{
    char path[GPUNET_SETTING_MAX];

    return getenv("GPUNET_KEY_FILE") || gpunet_setting_get("key_file", path, sizeof(path)) < 0 ||
           path[0];
}

#endif
