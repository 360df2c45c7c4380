// All the frames of a GRU layer in one launch. See ../recurrence.rs.
//
// A block takes four rows in one direction, and keeps that direction's weights in registers, 16 units to a warp. A lane
// owns two adjacent units of one row. A frame's time is latency, not work, so half of each product's columns go unused
// in exchange for twice the blocks.

constexpr int THREADS = 2 * PADDED;
// Units are multiplied 32 at a time: a lane reads 8 adjacent ones.
constexpr int GROUPS = PADDED / 32;
// Memory takes longer to answer than a frame takes to compute.
constexpr int AHEAD = 4;

struct Args {
  const float *weight, *input_bias, *hidden_bias;
  bf16 *projected, *output, *previous;
  uint4* gates;
  bf16* grad_hidden;
  float *grad_input_bias, *grad_hidden_bias;
  u32 rows, frames;
};

#define EACH_GATE(gate) UNROLL for (int gate = 0; gate < 3; ++gate)
#define EACH_UNIT(unit) UNROLL for (int unit = 0; unit < 2; ++unit)

DEVICE float unpack(u32 pair, int unit) { return unit ? high_of(pair) : low_of(pair); }

// The saved gates are float16, whose 11 bits keep 1 - gate meaningful.
DEVICE u32 pack_half(const float (&values)[2]) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(values[1]), "f"(values[0]));
  return pair;
}

DEVICE float unpack_half(u32 pair, int unit) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(pair >> 16 * unit)));
  return value;
}

// What a lane owns, and where that is in each tensor at the direction's step `step`.
struct Lane {
  const Args& args;
  const int direction = blockIdx.y, block_row = threadIdx.x % 4, unit = threadIdx.x / 4 * 2;
  const u32 row = 4 * blockIdx.x + block_row;
  const bool real = row < args.rows && unit < HIDDEN;

  DEVICE u64 frame(int step) const { return u64(row) * args.frames + (direction ? args.frames - 1 - step : step); }
  DEVICE u64 directed_frame(int step) const { return u64(direction) * args.rows * args.frames + frame(step); }

  DEVICE u32& projected(int step, int gate) const { return pair(args.projected, (frame(step) * 2 + direction) * 3 + gate); }
  DEVICE u32& output(int step) const { return pair(args.output, frame(step) * 2 + direction); }
  DEVICE u32& previous(int step) const { return pair(args.previous, directed_frame(step)); }
  DEVICE u32& grad_hidden(int step, int gate) const { return pair(args.grad_hidden, directed_frame(step) * 3 + gate); }
  DEVICE uint4& gates(int step) const {
    return args.gates[(u64(direction * gridDim.x + blockIdx.x) * args.frames + step) * THREADS + threadIdx.x];
  }
  DEVICE int bias_index(int gate, int which) const { return (direction * 3 + gate) * HIDDEN + unit + which; }

  DEVICE float weight(int gate, int out, int in) const {
    return out < HIDDEN && in < HIDDEN ? args.weight[((direction * 3 + gate) * HIDDEN + out) * HIDDEN + in] : 0.0f;
  }

 private:
  DEVICE u32& pair(bf16* start, u64 vector) const { return *(u32*)(start + vector * HIDDEN + unit); }
};

// A vector for each of the block's rows, in shared memory.
struct alignas(16) Vectors {
  // The extra room puts neighbouring rows in different banks.
  u32 pairs[4][PADDED / 2 + 16];

  DEVICE u32& of(const Lane& lane) { return pairs[lane.block_row][lane.unit / 2]; }
};

// A warp's 16 rows of a square matrix.
struct Rows {
  uint4 parts[2 * GROUPS];

  template <typename Entry>
  DEVICE void load(const Lane& lane, Entry entry) {
    UNROLL for (int part = 0; part < 2 * GROUPS; ++part) {
      const int k = part / 2 * 32 + lane.block_row * 8 + part % 2 * 4, m = lane.unit;
      parts[part] = {pack(entry(m, k), entry(m, k + 1)), pack(entry(m + 1, k), entry(m + 1, k + 1)),
                     pack(entry(m, k + 2), entry(m, k + 3)), pack(entry(m + 1, k + 2), entry(m + 1, k + 3))};
    }
  }

  // The lane's two units of the product with its row's vector.
  DEVICE void multiply(const Vectors& vectors, float (&product)[2]) const {
    float even[4] = {}, odd[4] = {};
    UNROLL for (int group = 0; group < GROUPS; ++group) {
      const uint4 values = ((const uint4*)vectors.pairs[threadIdx.x % 32 / 8])[4 * group + threadIdx.x % 4];
      mma(even, parts[2 * group], values.x, values.y);
      mma(odd, parts[2 * group + 1], values.z, values.w);
    }
    EACH_UNIT(unit) product[unit] = even[2 * unit] + odd[2 * unit];
  }
};

// Calls `compute(turn, load(turn))` for turn = 0, 1, …, loading AHEAD turns early.
template <typename Load, typename Compute>
DEVICE void for_each_turn(int turns, Load load, Compute compute) {
  decltype(load(0)) queue[AHEAD];
  UNROLL for (int slot = 0; slot < AHEAD; ++slot) queue[slot] = load(min(slot, turns - 1));
  for (int start = 0; start < turns; start += AHEAD) {
    UNROLL for (int slot = 0; slot < AHEAD; ++slot) {
      if (start + slot >= turns) return;
      compute(start + slot, queue[slot]);
      queue[slot] = load(min(start + slot + AHEAD, turns - 1));
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) forward(const Args args) {
  const Lane lane{args};
  Rows weights[3];
  float input_bias[3][2], hidden_bias[3][2], state[2] = {};
  EACH_GATE(gate) {
    weights[gate].load(lane, [&](int out, int in) { return lane.weight(gate, out, in); });
    EACH_UNIT(unit) {
      input_bias[gate][unit] = lane.real ? args.input_bias[lane.bias_index(gate, unit)] : 0.0f;
      hidden_bias[gate][unit] = lane.real ? args.hidden_bias[lane.bias_index(gate, unit)] : 0.0f;
    }
  }
  // One is read while the other is written, so a frame needs one barrier.
  __shared__ Vectors states[2];
  states[0].of(lane) = 0;

  struct Projected {
    u32 gates[3];
  };
  const auto load = [&](int step) {
    Projected projected;
    EACH_GATE(gate) projected.gates[gate] = lane.real ? lane.projected(step, gate) : 0;
    return projected;
  };
  for_each_turn(args.frames, load, [&](int step, const Projected& projected) {
    const u32 previous = pack(state[0], state[1]);
    float input[3][2], hidden[3][2], reset[2], update[2], candidate[2];
    __syncthreads();
    EACH_GATE(gate) {
      weights[gate].multiply(states[step % 2], hidden[gate]);
      EACH_UNIT(unit) {
        input[gate][unit] = unpack(projected.gates[gate], unit) + input_bias[gate][unit];
        hidden[gate][unit] += hidden_bias[gate][unit];
      }
    }
    EACH_UNIT(unit) {
      reset[unit] = sigmoid(input[0][unit] + hidden[0][unit]);
      update[unit] = sigmoid(input[1][unit] + hidden[1][unit]);
      candidate[unit] = fast_tanh(input[2][unit] + reset[unit] * hidden[2][unit]);
      state[unit] = candidate[unit] + update[unit] * (state[unit] - candidate[unit]);
    }
    const u32 packed = states[(step + 1) % 2].of(lane) = pack(state[0], state[1]);
    if (lane.real) lane.output(step) = packed;
    if (lane.real && args.gates) {
      lane.previous(step) = previous;
      lane.gates(step) = {pack_half(reset), pack_half(update), pack_half(candidate), pack_half(hidden[2])};
    }
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) backward(const Args args) {
  const Lane lane{args};
  Rows weights[3];
  EACH_GATE(gate) weights[gate].load(lane, [&](int in, int out) { return lane.weight(gate, out, in); });
  __shared__ Vectors grads[2][3];
  // Of the reset and update gates, and of the candidate's input and hidden terms.
  float totals[4][2] = {}, grad_state[2] = {};

  struct Saved {
    uint4 gates;
    u32 previous, grad_output;
  };
  const auto load = [&](int turn) {
    const int step = args.frames - 1 - turn;
    return lane.real ? Saved{lane.gates(step), lane.previous(step), lane.output(step)} : Saved{};
  };
  for_each_turn(args.frames, load, [&](int turn, const Saved& saved) {
    float grad[4][2];
    EACH_UNIT(unit) {
      const float reset = unpack_half(saved.gates.x, unit), update = unpack_half(saved.gates.y, unit);
      const float candidate = unpack_half(saved.gates.z, unit), hidden = unpack_half(saved.gates.w, unit);
      const float total = grad_state[unit] + unpack(saved.grad_output, unit);
      grad[2][unit] = total * ((1.0f - update) * (1.0f - candidate * candidate));
      grad[1][unit] = total * ((unpack(saved.previous, unit) - candidate) * update * (1.0f - update));
      grad[0][unit] = grad[2][unit] * (hidden * reset * (1.0f - reset));
      grad[3][unit] = grad[2][unit] * reset;
      grad_state[unit] = total * update;
    }
    u32 packed[4];
    UNROLL for (int term = 0; term < 4; ++term) packed[term] = pack(grad[term][0], grad[term][1]);
    EACH_GATE(gate) grads[turn % 2][gate].of(lane) = packed[gate + gate / 2];
    __syncthreads();
    EACH_GATE(gate) {
      float product[2];
      weights[gate].multiply(grads[turn % 2][gate], product);
      EACH_UNIT(unit) grad_state[unit] += product[unit];
    }
    UNROLL for (int term = 0; term < 4; ++term) EACH_UNIT(unit) totals[term][unit] += grad[term][unit];
    const int step = args.frames - 1 - turn;
    if (lane.real) EACH_GATE(gate) lane.projected(step, gate) = packed[gate], lane.grad_hidden(step, gate) = packed[gate + gate / 2];
  });

  if (!lane.real) return;
  EACH_GATE(gate) EACH_UNIT(unit) {
    atomicAdd(args.grad_input_bias + lane.bias_index(gate, unit), totals[gate][unit]);
    atomicAdd(args.grad_hidden_bias + lane.bias_index(gate, unit), totals[gate + gate / 2][unit]);
  }
}
