// Conversion between a frame's integer planes and premultiplied RGBA.
// `mvfi_cli/media/frames/color/converter.py` describes the arithmetic.
// `samples` holds the planes consecutively, without row padding. `affine` is a row-major 4x4 matrix.

#if DEPTH > 8
typedef unsigned short Sample;
#else
typedef unsigned char Sample;
#endif
constexpr int BLOCK_WIDTH = 1 << SHIFT_X;
constexpr int BLOCK_HEIGHT = 1 << SHIFT_Y;
constexpr float MAX_SAMPLE = (1 << DEPTH) - 1;
constexpr float MIN_ALPHA = 1e-6f;

struct PlaneLayout {
    int chroma_width, chroma_height, offsets[4];
    DEVICE_INLINE PlaneLayout(int width, int height)
        : chroma_width((width + BLOCK_WIDTH - 1) >> SHIFT_X), chroma_height((height + BLOCK_HEIGHT - 1) >> SHIFT_Y) {
        UNROLLED_FOR(i, 4) offsets[i] = i ? width * height + (i - 1) * chroma_width * chroma_height : 0;
    }
};

// A pixel's chroma sample along one axis, and the weight of that sample's central difference. `step` is 0 at a border.
struct ChromaPosition {
    int index, step;
    float slope_weight;
    DEVICE_INLINE ChromaPosition(int pixel, int block_size, int sample_count)
        : index(pixel / block_size), step(index > 0 && index < sample_count - 1),
          slope_weight(((pixel % block_size + 0.5f) / block_size - 0.5f) / 2) {}
};

DEVICE_INLINE float upsample_chroma(const Sample* plane, int width, ChromaPosition y, ChromaPosition x) {
    float values[3];  // left, center and right, upsampled vertically
    UNROLLED_FOR(i, 3) {
        const Sample* center = plane + y.index * width + x.index + (i - 1) * x.step;
        values[i] = *center + y.slope_weight * (center[y.step * width] - center[-y.step * width]);
    }
    return values[1] + x.slope_weight * (values[2] - values[0]);
}

DEVICE_INLINE float apply_row(const float* row, const float* vector) {
    return row[0] * vector[0] + row[1] * vector[1] + row[2] * vector[2];
}

DEVICE_INLINE Sample quantize_sample(float value) { return (Sample)fminf(fmaxf(value + 0.5f, 0.f), MAX_SAMPLE); }

DEVICE_INLINE float get_weight(ChannelVector rgba) { return PLANE_COUNT == 4 ? fmaxf(rgba.values[3], MIN_ALPHA) : 1; }

KERNEL convert_planes_to_pixels(long long thread_count, TENSOR(const Sample, samples), TENSOR(const float, affine),
                                TENSOR(float, pixels)) {
    INIT_THREAD_INDEX(thread_count)
    PixelIndex pixel(thread, pixels_height, pixels_width);
    PlaneLayout layout(pixels_width, pixels_height);
    ChromaPosition y(pixel.y, BLOCK_HEIGHT, layout.chroma_height);
    ChromaPosition x(pixel.x, BLOCK_WIDTH, layout.chroma_width);
    float components[3] = {(float)samples[thread]};
    for (int i = 1; i < 3 && PLANE_COUNT > 1; i++)
        components[i] = upsample_chroma(samples + layout.offsets[i], layout.chroma_width, y, x);
    ChannelVector rgba;
    rgba.values[3] = PLANE_COUNT == 4 ? samples[layout.offsets[3] + thread] / MAX_SAMPLE : 1;
    UNROLLED_FOR(i, 3) rgba.values[i] = (apply_row(affine + 4 * i, components) + affine[4 * i + 3]) * rgba.values[3];
    reinterpret_cast<ChannelVector*>(pixels)[thread] = rgba;
}

KERNEL convert_pixels_to_planes(long long thread_count, TENSOR(Sample, samples), TENSOR(const float, affine),
                                TENSOR(const float, pixels)) {
    INIT_THREAD_INDEX(thread_count)
    PixelIndex pixel(thread, pixels_height, pixels_width);
    PlaneLayout layout(pixels_width, pixels_height);
    ChannelVector rgba = load_vector(pixels, thread);
    samples[thread] = quantize_sample(apply_row(affine, rgba.values) / get_weight(rgba) + affine[3]);
    if (PLANE_COUNT == 4) samples[layout.offsets[3] + thread] = quantize_sample(rgba.values[3] * MAX_SAMPLE);
    if (PLANE_COUNT == 1 || pixel.x % BLOCK_WIDTH || pixel.y % BLOCK_HEIGHT) return;
    ChannelVector sum = {};
    float weight_sum = 0;
    for (int i = 0; i < min(BLOCK_HEIGHT, pixels_height - pixel.y); i++)
        for (int j = 0; j < min(BLOCK_WIDTH, pixels_width - pixel.x); j++) {
            rgba = load_vector(pixels, thread + i * pixels_width + j);
            sum = sum + rgba;
            weight_sum += get_weight(rgba);
        }
    int index = pixel.y / BLOCK_HEIGHT * layout.chroma_width + pixel.x / BLOCK_WIDTH;
    for (int i = 1; i < 3; i++)
        samples[layout.offsets[i] + index] =
            quantize_sample(apply_row(affine + 4 * i, sum.values) / weight_sum + affine[4 * i + 3]);
}
