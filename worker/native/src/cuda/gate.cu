// Batch norm, the gate, dropout and pooling: one pass over the source forward, and two backward. See ../gate.rs.

constexpr int TAPS = 9;

struct Weights {
  float *norm_weight, *norm_bias, *weight, *bias;
};

struct Args {
  const void* source;
  const float *convolution_weight, *convolution_bias;
  float *running_mean, *running_var;
  Weights weights, grads;
  const u16* mask;
  double *sums, *grad_sums;
  void *pooled, *rest;
  float* grad_convolution_weight;
  double count;
  u32 rows, mask_row_stride;
  float keep_scale, momentum, eps;
};

// Padding channels have zero weights, so they stay zero.
DEVICE float of_channel(const float* values, int channel) { return channel < CHANNELS ? values[channel] : 0.0f; }

DEVICE float gate_weight(const Args& args, int out, int in) {
  return out < CHANNELS && in < CHANNELS ? args.weights.weight[out * CHANNELS + in] : 0.0f;
}

// The batch norm of one channel: output = source * scale + shift.
struct Norm {
  float mean, variance, inverse_deviation, scale, shift;

  Norm() = default;

  DEVICE Norm(const Args& args, int channel) {
    if (args.sums) {
      const double share = 1.0 / args.count, exact_mean = args.sums[channel] * share;
      mean = exact_mean;
      variance = fmaxf(args.sums[WIDTH + channel] * share - exact_mean * exact_mean, 0.0f);
    } else {
      mean = of_channel(args.running_mean, channel) - of_channel(args.convolution_bias, channel);
      variance = of_channel(args.running_var, channel);
    }
    inverse_deviation = rsqrtf(variance + args.eps);
    scale = of_channel(args.weights.norm_weight, channel) * inverse_deviation;
    shift = of_channel(args.weights.norm_bias, channel) - mean * scale;
  }
};

// The source's gradient is of_grad * (the gradient of the norm's output) + of_source * source + constant.
struct NormBackward {
  float of_grad, of_source, constant;

  NormBackward() = default;

  DEVICE NormBackward(const Args& args, int channel) {
    const Norm norm(args, channel);
    of_grad = norm.scale;
    of_source = -norm.scale * norm.inverse_deviation * float(args.grad_sums[WIDTH + channel] / args.count);
    constant = -norm.scale * float(args.grad_sums[channel] / args.count) - of_source * norm.mean;
  }
};

// What memory holds of a tile of the source: its values, or else the patches of the input around its positions. A patch
// takes the place of a warp's channels, tap (time, mel) standing at 4 * time + mel.
struct Stored {
#if RECOMPUTED
  float taps[2][3];

  DEVICE void load(const Args& args, const Position& at, int half) {
    const int time = at.time + lane_quad() - 1;
    const bool inside = at.exists && lane_quad() < 3 && time >= 0 && time < TIME;
    const float* centre = (const float*)args.source + int(at.index()) + (lane_quad() - 1) * MEL;
    taps[half][0] = inside && at.mel > 0 ? __ldg(centre - 1) : 0.0f;
    taps[half][1] = inside ? __ldg(centre) : 0.0f;
    taps[half][2] = inside && at.mel < MEL - 1 ? __ldg(centre + 1) : 0.0f;
  }

  DEVICE uint4 patches() const {
    return {pack(taps[0][0], taps[0][1]), pack(taps[1][0], taps[1][1]), pack(taps[0][2], 0), pack(taps[1][2], 0)};
  }

  DEVICE Tile values(uint4 filter) const {
    Tile tile;
    tile.add_product(patches(), filter);
    return tile;
  }
#else
  uint2 rows[2];

  DEVICE void load(const Args& args, const Position& at, int half) {
    rows[half] = at.exists ? __ldg(at.in_source(args.source)) : uint2{};
  }

  DEVICE Tile values(uint4) const {
    Tile tile;
    EACH_HALF(half) tile.set_row(half, rows[half]);
    return tile;
  }
#endif
};

DEVICE uint4 convolution_filter(const Args& args) {
  if (!RECOMPUTED) return {};
  return right_operand([&](int tap, int out) {
    out += 16 * warp();
    return tap / 4 < 3 && tap % 4 < 3 && out < CHANNELS ? args.convolution_weight[out * TAPS + tap / 4 * 3 + tap % 4] : 0.0f;
  });
}

struct Chunk {
  Stored source[CHUNK];
  u16 keep[CHUNK][2];
  uint2 grad[CHUNK][2];

  DEVICE bool keeps(int member, int half, int column) const {
    return (keep[member][half] >> 4 * lane_quad()) & (1 << column);
  }
};

enum class Grad { none, of_output, of_norm };

// A loader for `for_each_chunk`. The compiler drops the loads of whatever the kernel does not use.
template <Grad GRAD>
DEVICE auto loader(const Args& args) {
  return [&args](u32 tile, int first) {
    Chunk chunk;
    UNROLL for (int member = 0; member < CHUNK; ++member) EACH_HALF(half) {
      const Position at(tile, half, first + member, args.rows);
      chunk.source[member].load(args, at, half);
      const u16* keep = args.mask + u64(at.clip) * args.mask_row_stride + u32(at.time * MEL + at.mel) * WARPS + warp();
      chunk.keep[member][half] = args.mask && at.pooled ? *keep : 0xffff;
      uint2& grad = chunk.grad[member][half];
      if (GRAD == Grad::of_output) grad = member ? chunk.grad[0][half] : at.pooled ? *at.in_output(args.pooled) : uint2{};
      if (GRAD == Grad::of_norm) grad = at.exists ? *at.in_source(args.rest) : uint2{};
    }
    return chunk;
  };
}

// This warp's share of the norm and of the gate's linear map.
struct Slice {
  Norm norms[4];
  float bias[4];
  uint4 filter, weights[WARPS];

  DEVICE Slice(const Args& args) : filter(convolution_filter(args)) {
    EACH_COLUMN(column) {
      norms[column] = Norm(args, lane_channel() + column);
      bias[column] = of_channel(args.weights.bias, lane_channel() + column);
    }
    UNROLL for (int other = 0; other < WARPS; ++other) {
      weights[other] = right_operand([&](int in, int out) { return gate_weight(args, 16 * warp() + out, 16 * other + in); });
    }
  }

  DEVICE Tile normalised(Tile source) const {
    EACH_VALUE(half, column) source(half, column) = fmaf(source(half, column), norms[column].scale, norms[column].shift);
    return source;
  }

  DEVICE Tile biases() const {
    Tile tile;
    EACH_VALUE(half, column) tile(half, column) = bias[column];
    return tile;
  }
};

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define EACH_MEMBER(member) UNROLL for (int member = 0; member < CHUNK; ++member)

KERNEL statistics(const Args args) {
  const uint4 filter = convolution_filter(args);
  Tile sums;
  for_each_chunk(args.rows, loader<Grad::none>(args), [&](u32, int, const Chunk& chunk) {
    EACH_MEMBER(member) {
      Tile source = chunk.source[member].values(filter);
      EACH_VALUE(half, column) {
        sums(0, column) += source(half, column);
        sums(1, column) += source(half, column) * source(half, column);
      }
    }
  });
  sum_over_block(sums);
  if (team() == 0) atomicAdd(args.sums + reported_half() * WIDTH + reported_channel(), double(reported(sums, reported_half())));
}

KERNEL apply(const Args args) {
  if (args.sums && blockIdx.x == 0 && threadIdx.x < CHANNELS) {
    const int channel = threadIdx.x;
    const Norm norm(args, channel);
    const float unbiased = norm.variance * float(args.count / fmax(args.count - 1.0, 1.0));
    args.running_mean[channel] += args.momentum * (norm.mean + args.convolution_bias[channel] - args.running_mean[channel]);
    args.running_var[channel] += args.momentum * (unbiased - args.running_var[channel]);
  }
  const Slice slice(args);
  Tile pooled;
  for_each_chunk(args.rows, loader<Grad::none>(args), [&](u32 tile, int first, const Chunk& chunk) {
    Tile normalised[CHUNK];
    Exchange<CHUNK> exchange;
    EACH_MEMBER(member) {
      normalised[member] = slice.normalised(chunk.source[member].values(slice.filter));
      exchange.own[member] = normalised[member].packed();
    }
    exchange.publish();
    EACH_MEMBER(member) {
      Tile linear = slice.biases();
      UNROLL for (int other = 0; other < WARPS; ++other) linear.add_product(exchange.from(other, member), slice.weights[other]);
      EACH_VALUE(half, column) {
        const float opening = sigmoid(normalised[member](half, column));
        if (chunk.keeps(member, half, column)) pooled(half, column) += linear(half, column) * opening;
      }
    }
    if (first + CHUNK == WINDOW) {
      EACH_VALUE(half, column) pooled(half, column) *= args.keep_scale / WINDOW;
      EACH_HALF(half) {
        const Position at(tile, half, 0, args.rows);
        if (at.pooled) *at.in_output(args.pooled) = pooled.row(half);
      }
      pooled = {};
    }
  });
}

// Adds a tile of (this warp's outputs) x (the inputs of `other_warp`) to the gradient of the gate's weight.
DEVICE void add_weight_grad(const Args& args, Tile grad, int other_warp) {
  sum_over_teams(grad);
  EACH_HALF(half) {
    const int out = 16 * warp() + channel_at(lane_row() + 8 * half), in = 16 * other_warp + 4 * lane_quad();
    if (team() > 0 || out >= CHANNELS || in >= CHANNELS) continue;
    float* row = args.grads.weight + out * CHANNELS + in;
#if __CUDA_ARCH__ >= 900 && CHANNELS % 4 == 0
    if (u64(row) % 16 == 0) {
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(row), "f"(grad(half, 0)), "f"(grad(half, 1)),
                   "f"(grad(half, 2)), "f"(grad(half, 3)));
      continue;
    }
#endif
    EACH_COLUMN(column) if (in + column < CHANNELS) atomicAdd(row + column, grad(half, column));
  }
}

// Adds a tile of taps x (this warp's channels) to the float64 sums at `sums`, which have `width` columns.
DEVICE void add_tap_sums(double* sums, int width, Tile tile) {
  sum_over_teams(tile);
  EACH_VALUE(half, column) {
    const int tap = channel_at(lane_row() + 8 * half), channel = lane_channel() + column;
    if (team() == 0 && tap / 4 < 3 && tap % 4 < 3 && channel < width) {
      atomicAdd(sums + (tap / 4 * 3 + tap % 4) * width + channel, double(tile(half, column)));
    }
  }
}

KERNEL backward(const Args args) {
  const Slice slice(args);
  uint4 transposed_weights[WARPS];
  UNROLL for (int other = 0; other < WARPS; ++other) {
    transposed_weights[other] = right_operand([&](int out, int in) { return gate_weight(args, 16 * other + out, 16 * warp() + in); });
  }
  Tile grad_weight[WARPS], grad_bias, norm_sums, taps_by_grad, taps_by_source, taps_alone;

  for_each_chunk(args.rows, loader<Grad::of_output>(args), [&](u32 tile, int first, const Chunk& chunk) {
    // `through_opening` lacks only the linear map's value to be the gradient that reaches the norm through the sigmoid.
    Tile through_opening[CHUNK];
    Exchange<2 * CHUNK> exchange;
    EACH_MEMBER(member) {
      Tile normalised = slice.normalised(chunk.source[member].values(slice.filter)), grad_linear;
      EACH_HALF(half) grad_linear.set_row(half, chunk.grad[member][half]);
      EACH_VALUE(half, column) {
        const float opening = sigmoid(normalised(half, column));
        float& grad = grad_linear(half, column);
        grad = chunk.keeps(member, half, column) ? grad * (args.keep_scale / WINDOW) * opening : 0.0f;
        through_opening[member](half, column) = grad - grad * opening;
        grad_bias(0, column) += grad;
      }
      exchange.own[member] = normalised.packed();
      exchange.own[CHUNK + member] = grad_linear.packed();
    }
    exchange.publish();
    EACH_MEMBER(member) {
      Tile linear = slice.biases(), grad_norm, source = chunk.source[member].values(slice.filter);
      const uint4 own_grad = as_left(exchange.own[CHUNK + member]);
      UNROLL for (int other = 0; other < WARPS; ++other) {
        const uint4 normalised = exchange.from(other, member);
        linear.add_product(normalised, slice.weights[other]);
        grad_norm.add_product(exchange.from(other, CHUNK + member), transposed_weights[other]);
        grad_weight[other].add_product(own_grad, as_right(normalised));
      }
      EACH_VALUE(half, column) {
        const float grad = grad_norm(half, column) += through_opening[member](half, column) * linear(half, column);
        norm_sums(0, column) += grad;
        norm_sums(1, column) += grad * source(half, column);
      }
#if RECOMPUTED
      const uint4 patches = as_left(chunk.source[member].patches());
      const u32 ones = pack(1.0f, 1.0f);
      taps_by_grad.add_product(patches, as_right(grad_norm.packed()));
      taps_by_source.add_product(patches, as_right(source.packed()));
      mma(taps_alone.values, patches, ones, ones);
#else
      EACH_HALF(half) {
        const Position at(tile, half, first + member, args.rows);
        if (at.exists) *at.in_source(args.rest) = grad_norm.row(half);
      }
#endif
    }
  });

  UNROLL for (int other = 0; other < WARPS; ++other) add_weight_grad(args, grad_weight[other], other);
  if (RECOMPUTED) {
    add_tap_sums((double*)args.rest, WIDTH, taps_by_grad);
    add_tap_sums((double*)args.rest + TAPS * WIDTH, WIDTH, taps_by_source);
    add_tap_sums((double*)args.rest + 2 * TAPS * WIDTH, 1, taps_alone);
  }
  sum_over_block(grad_bias);
  sum_over_block(norm_sums);
  const int channel = reported_channel(), half = reported_half();
  if (team() > 0 || channel >= CHANNELS) return;
  const Norm norm(args, channel);
  const float alone = reported(norm_sums, 0);
  const float sum = half ? (reported(norm_sums, 1) - norm.mean * alone) * norm.inverse_deviation : alone;
  atomicAdd(args.grad_sums + half * WIDTH + channel, double(sum));
  atomicAdd((half ? args.grads.norm_weight : args.grads.norm_bias) + channel, sum);
  if (!half) atomicAdd(args.grads.bias + channel, reported(grad_bias, 0));
}

KERNEL finish(const Args args) {
#if RECOMPUTED
  const double* sums = (const double*)args.rest;
  for (int index = threadIdx.x; index < CHANNELS * TAPS; index += THREADS) {
    const int channel = index / TAPS, tap = index % TAPS;
    const NormBackward norm(args, channel);
    args.grad_convolution_weight[index] = norm.of_grad * sums[tap * WIDTH + channel] +
                                          norm.of_source * sums[(TAPS + tap) * WIDTH + channel] +
                                          norm.constant * sums[2 * TAPS * WIDTH + tap];
  }
#else
  NormBackward norms[4];
  EACH_COLUMN(column) norms[column] = NormBackward(args, lane_channel() + column);
  for_each_chunk(args.rows, loader<Grad::of_norm>(args), [&](u32 tile, int first, const Chunk& chunk) {
    EACH_MEMBER(member) {
      Tile source = chunk.source[member].values({}), grad;
      EACH_HALF(half) {
        grad.set_row(half, chunk.grad[member][half]);
        EACH_COLUMN(column) {
          const NormBackward& norm = norms[column];
          grad(half, column) = norm.of_grad * grad(half, column) + norm.of_source * source(half, column) + norm.constant;
        }
        const Position at(tile, half, first + member, args.rows);
        if (at.exists) *at.in_source(args.rest) = grad.row(half);
      }
    }
  });
#endif
}
