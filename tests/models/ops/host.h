// The subset of CUDA that g++ needs to compile the kernels and run their threads sequentially.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>
using std::max, std::min;
#define __global__
#define __device__
#define __forceinline__ inline

struct Dimension {
    unsigned x;
};
static Dimension blockIdx, blockDim, threadIdx;

inline void atomicAdd(float* target, float value) { *target += value; }

inline unsigned __float_as_uint(float value) {
    unsigned bits;
    std::memcpy(&bits, &value, 4);
    return bits;
}

inline float __uint_as_float(unsigned bits) {
    float value;
    std::memcpy(&value, &bits, 4);
    return value;
}

// `values` holds the kernel's arguments, each padded to 8 bytes.
template <typename... Arguments>
void run_kernel(void (*kernel)(long long, Arguments...), unsigned block_count, unsigned block_size, long long* values) {
    blockDim.x = block_size;
    for (blockIdx.x = 0; blockIdx.x < block_count; blockIdx.x++)
        for (threadIdx.x = 0; threadIdx.x < block_size; threadIdx.x++) {
            long long* next_value = values + 1;
            std::apply([&](auto... arguments) { kernel(values[0], arguments...); },
                       std::tuple<Arguments...>{*reinterpret_cast<Arguments*>(next_value++)...});
        }
}
