// CUDA kernels for `ops/resize.py`.

KERNEL upsample_tensor(long long thread_count, TENSOR(const float, tensor), TENSOR(float, output), int scale, int top,
                       int left) {
    INIT_THREAD_INDEX(thread_count)
    PixelIndex pixel(thread / GROUP_COUNT, output_height, output_width);
    auto view = NHWC_VIEW(const float, tensor, CHANNELS);
    auto sampler = make_upsampler(view, pixel.batch, top + pixel.y, left + pixel.x, scale);
    reinterpret_cast<ChannelVector*>(output)[thread] = sampler.sample_vector(thread % GROUP_COUNT);
}

KERNEL compute_upsample_gradient(long long thread_count, TENSOR(const float, grad_output), TENSOR(float, grad_tensor),
                                 int scale, int top, int left) {
    INIT_THREAD_INDEX(thread_count)
    PixelIndex pixel(thread / GROUP_COUNT, grad_output_height, grad_output_width);
    auto view = NHWC_VIEW(float, grad_tensor, CHANNELS);
    auto sampler = make_upsampler(view, pixel.batch, top + pixel.y, left + pixel.x, scale);
    sampler.splat_vector(thread % GROUP_COUNT, reinterpret_cast<const ChannelVector*>(grad_output)[thread]);
}

KERNEL downsample_tensor(long long thread_count, TENSOR(const float, tensor), TENSOR(float, output), int scale) {
    INIT_THREAD_INDEX(thread_count)
    PixelIndex block(thread / GROUP_COUNT, output_height, output_width);
    auto view = NHWC_VIEW(const float, tensor, CHANNELS);
    int block_height = min(scale, tensor_height - block.y * scale);
    int block_width = min(scale, tensor_width - block.x * scale);
    ChannelVector sum = {};
    for (int i = 0; i < block_height; i++)
        for (int j = 0; j < block_width; j++) {
            const float* source = view.get_pixel(block.batch, block.y * scale + i, block.x * scale + j);
            sum = sum + load_vector(source, thread % GROUP_COUNT);
        }
    reinterpret_cast<ChannelVector*>(output)[thread] = sum * (1.f / (block_height * block_width));
}
