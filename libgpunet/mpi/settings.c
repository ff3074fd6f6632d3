#include "mpi/settings.h"

#include <gpunet/codec.h>
#include <gpunet/control.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "ctrl/key_setting.h"
#include "ctrl/settings.h"

#define TIMEOUT_S_DEFAULT 20

struct mpi_settings settings = {.timeout_s = TIMEOUT_S_DEFAULT, .codec = "none"};

static bool is_valid(int result)
{
    if (result < 0)
        snprintf(settings.problem, sizeof(settings.problem), "%s", gpunet_last_error());
    return result == 0;
}

/* The program cannot ask whether gpunet is in use, so unlike libgpunet this warns by default. */
static void read_log_level(void)
{
    char word[SETTINGS_TEXT_MAX];
    int64_t level = LOG_WARN;

    if (settings_lookup("log", word) > ORIGIN_DEFAULT)
        gpunet_setting_get_number("log", &level);
    log_set_level((enum log_level)level);
}

/* With a key, falling back to the MPI library would send in the clear. */
static void read_mode(void)
{
    int64_t choice;

    if (is_valid(gpunet_setting_get_number("mpi", &choice)))
        settings.mode = (enum mode)choice;
    if (settings.mode == MODE_AUTO && key_is_wanted())
        settings.mode = MODE_REQUIRE;
}

static void read_timeout(void)
{
    int64_t ns;

    if (is_valid(gpunet_setting_get_number("mpi_timeout", &ns)))
        settings.timeout_s = (unsigned)(((uint64_t)ns + SECOND - 1) / SECOND);
}

static void read_codec(void)
{
    static const enum gpunet_type types[] = {GPUNET_F16, GPUNET_F64, GPUNET_F32};
    char word[GPUNET_SETTING_MAX];

    if (!is_valid(gpunet_setting_get("codec", word, sizeof(word))) || !word[0])
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(types); i++) {
        struct gpunet_codec *codec;

        if (gpunet_codec_create(word, types[i], &codec) < 0)
            continue;
        snprintf(settings.codec, sizeof(settings.codec), "%s", gpunet_codec_name(codec));
        settings.codec_types |= 1U << types[i];
        gpunet_codec_destroy(codec);
    }
    if (settings.codec_types)
        return;
    snprintf(settings.problem, sizeof(settings.problem), "GPUNET_CODEC=%s is not valid: %s", word,
             strcasestr(word, "+ef") ? "MPI has nowhere to keep error feedback, so leave out +ef"
                                     : gpunet_last_error());
}

void settings_read(void)
{
    read_log_level();
    read_mode();
    read_timeout();
    read_codec();
}

const char *settings_codec_for(enum gpunet_type type, enum gpunet_reduction reduction)
{
    return reduction == GPUNET_SUM && settings.codec_types >> type & 1 ? settings.codec : NULL;
}
