/*
 * The codecs of the collectives, for use on their own. The conventions of gpunet.h apply.
 *
 * Encoded data is the same from every CPU and GPU, and has no header: whoever decodes it must name
 * the same codec, type and count. It has no checksum either, but decoding damaged data never
 * touches memory outside the buffers. Buffers must not overlap.
 *
 * It is a form for the wire, not for keeping: only the same version of gpunet is sure to decode it.
 */
#ifndef GPUNET_CODEC_H
#define GPUNET_CODEC_H

#include <gpunet/gpunet.h>
#include <gpunet/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct gpunet_codec;

/*
 * `name` is "none", "lossless", "bf16", "fp16", "int8", "int6", "int4", "zfp:RATE" or "abs:BOUND".
 * Fails with -EINVAL if it is none of them, or if the codec does not take the type.
 */
int gpunet_codec_create(const char *name, enum gpunet_type type, struct gpunet_codec **codec);

/* After an encoding on a stream it may wait for the GPU, as cudaFree() does. */
void gpunet_codec_destroy(struct gpunet_codec *codec);

/* The name in its standard spelling. The codec owns it. */
const char *gpunet_codec_name(const struct gpunet_codec *codec);

/* The capacity that encoding `count` elements needs. Only lossless and abs may use less. */
size_t gpunet_codec_bound(const struct gpunet_codec *codec, size_t count);

/*
 * Encodes host memory in this thread, and stores the encoded size in *length, which may be null.
 * Fails with -EMSGSIZE if `capacity` is below gpunet_codec_bound(). Threads may share the codec.
 */
int gpunet_codec_encode(const struct gpunet_codec *codec, const void *values, size_t count,
                        void *encoded, size_t capacity, size_t *length);

/* `length` is the encoded size or more. -EBADMSG if the data is too short or visibly damaged. */
int gpunet_codec_decode(const struct gpunet_codec *codec, const void *encoded, size_t length,
                        void *values, size_t count);

/*
 * The same, ordered on `stream`, a CUstream or cudaStream_t, without blocking the host. All
 * pointers, `length` too, are to device, managed or pinned memory, and `encoded` is a multiple of
 * 16. Encodings with one codec must be on one GPU and must not run at the same time.
 */
int gpunet_codec_encode_on_stream(struct gpunet_codec *codec, const void *values, size_t count,
                                  void *encoded, size_t capacity, uint64_t *length, void *stream);

/* The call cannot report damage that only the GPU sees: those elements become NaN. */
int gpunet_codec_decode_on_stream(const struct gpunet_codec *codec, const void *encoded,
                                  size_t length, void *values, size_t count, void *stream);

#ifdef __cplusplus
}
#endif

#endif
