// The twins of `cpu/frozen.rs`, in bfloat16. In an image a thread takes eight channels, and a block one output line.

struct Image {
  const void* input;
  const float* weight;
  const float* bias;
  uint4* output;
  u32 rows, height, width, channels, pool;
};

struct Tokens {
  float4* sum;
  const uint2* branch;
  const float4* weight;
  const float4* bias;
  uint2* output;
  u32 count, width;
  float epsilon;
};

DEVICE float relu(float value) { return value < 0.0f ? 0.0f : value; }

DEVICE uint4 pack_eight(const float* v) {
  return uint4{pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])};
}

extern "C" __global__ void __launch_bounds__(THREADS) stem(const Image args) {
  const int height = args.height, width = args.width, groups = args.channels / 8;
  const int group = threadIdx.x % groups, y = blockIdx.x % height;
  float weight[9][8], bias[8];
  UNROLL for (int lane = 0; lane < 8; ++lane) {
    bias[lane] = args.bias[8 * group + lane];
    UNROLL for (int tap = 0; tap < 9; ++tap) weight[tap][lane] = args.weight[tap * args.channels + 8 * group + lane];
  }
  const u64 line = u64(blockIdx.x) * width;
  const float* input = static_cast<const float*>(args.input) + line;
  for (int x = threadIdx.x / groups; x < width; x += THREADS / groups) {
    float sum[8];
    UNROLL for (int lane = 0; lane < 8; ++lane) sum[lane] = bias[lane];
    UNROLL for (int tap = 0; tap < 9; ++tap) {
      const int dy = tap / 3 - 1, dx = tap % 3 - 1;
      const bool inside = y + dy >= 0 && y + dy < height && x + dx >= 0 && x + dx < width;
      const float value = inside ? __ldg(input + (dy * width + x + dx)) : 0.0f;
      UNROLL for (int lane = 0; lane < 8; ++lane) sum[lane] = fmaf(value, weight[tap][lane], sum[lane]);
    }
    UNROLL for (int lane = 0; lane < 8; ++lane) sum[lane] = relu(sum[lane]);
    args.output[(line + x) * groups + group] = pack_eight(sum);
  }
}

template <u32 POOL>
DEVICE void rectify_line(const Image& args) {
  const u32 groups = args.channels / 8, lines = args.height / POOL, line_len = args.width / POOL * groups;
  const u64 top = (u64(blockIdx.x / lines) * args.height + blockIdx.x % lines * POOL) * args.width;
  const uint4* input = static_cast<const uint4*>(args.input) + top * groups;
  for (u32 index = threadIdx.x; index < line_len; index += THREADS) {
    const u32 x = index / groups, group = index % groups;
    const float4* biases = reinterpret_cast<const float4*>(args.bias) + 2 * group;
    const float4 low = __ldg(biases), high = __ldg(biases + 1);
    const float bias[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    float sum[8] = {};
    UNROLL for (u32 place = 0; place < POOL * POOL; ++place) {
      const uint4 stored = __ldg(input + (place / POOL * args.width + x * POOL + place % POOL) * groups + group);
      const u32 pairs[4] = {stored.x, stored.y, stored.z, stored.w};
      UNROLL for (int lane = 0; lane < 8; ++lane) {
        const float value = lane % 2 ? high_of(pairs[lane / 2]) : low_of(pairs[lane / 2]);
        sum[lane] += relu(value + bias[lane]) * (1.0f / (POOL * POOL));
      }
    }
    args.output[u64(blockIdx.x) * line_len + index] = pack_eight(sum);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) rectify(const Image args) {
  if (args.pool == 1) {
    rectify_line<1>(args);
  } else {
    rectify_line<2>(args);
  }
}

DEVICE float sum_over_warp(float value) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffffu, value, distance);
  return value;
}

// A warp holds a token in registers, in up to eight parts of 128 values.
extern "C" __global__ void __launch_bounds__(THREADS) add_and_norm(const Tokens args) {
  const u32 token = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32, parts = args.width / 128;
  if (token >= args.count) return;
  const u64 start = u64(token) * (args.width / 4) + lane;
  float4 values[8];
  float total = 0.0f, squares = 0.0f;
  UNROLL for (u32 part = 0; part < 8; ++part) if (part < parts) {
    const float4 old = args.sum[start + 32 * part];
    const uint2 more = __ldg(args.branch + start + 32 * part);
    const float4 v{old.x + low_of(more.x), old.y + high_of(more.x), old.z + low_of(more.y), old.w + high_of(more.y)};
    values[part] = v;
    total += v.x + v.y + v.z + v.w;
  }
  const float mean = sum_over_warp(total) / args.width;
  UNROLL for (u32 part = 0; part < 8; ++part) if (part < parts) {
    float4& v = values[part];
    args.sum[start + 32 * part] = v;
    v = float4{v.x - mean, v.y - mean, v.z - mean, v.w - mean};
    squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
  }
  const float scale = rsqrtf(sum_over_warp(squares) / args.width + args.epsilon);
  UNROLL for (u32 part = 0; part < 8; ++part) if (part < parts) {
    const float4 v = values[part], w = __ldg(args.weight + lane + 32 * part), b = __ldg(args.bias + lane + 32 * part);
    args.output[start + 32 * part] = uint2{pack(fmaf(v.x * scale, w.x, b.x), fmaf(v.y * scale, w.y, b.y)),
                                           pack(fmaf(v.z * scale, w.z, b.z), fmaf(v.w * scale, w.w, b.w))};
  }
}
