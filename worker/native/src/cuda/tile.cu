// How the kernels in gate.cu divide a block's activations, and the arithmetic on the pieces.
//
// A tile is 16 positions, one from each of 16 pooling windows, so pooling never leaves a lane. A team of WARPS warps
// shares a tile, 16 channels to a warp. The matrix units do not mind the order of channels, so a lane holds four that
// are adjacent in memory, at two positions, both going into a product and coming out of it.

constexpr int WIDTH = 16 * WARPS;
constexpr int THREADS = 32 * WARPS * TEAMS;
constexpr int WINDOW = POOL_TIME * POOL_MEL;
// The tiles that are loaded and computed together.
constexpr int CHUNK = WINDOW % 2 == 0 ? 2 : 1;
constexpr int OUT_TIME = TIME / POOL_TIME, OUT_MEL = MEL / POOL_MEL;
// The windows that cover every position: pooling drops the remainder, but the batch norm counts it.
constexpr int COVER_TIME = (TIME + POOL_TIME - 1) / POOL_TIME, COVER_MEL = (MEL + POOL_MEL - 1) / POOL_MEL;

DEVICE int lane() { return threadIdx.x % 32; }
DEVICE int lane_row() { return lane() / 4; }
DEVICE int lane_quad() { return lane() % 4; }
DEVICE int warp() { return threadIdx.x / 32 % WARPS; }
DEVICE int team() { return threadIdx.x / (32 * WARPS); }
// The first of this lane's four channels.
DEVICE int lane_channel() { return 16 * warp() + 4 * lane_quad(); }
// Which of a warp's channels stands at a row or column of a product.
DEVICE int channel_at(int index) { return 4 * (index % 8 / 2) + 2 * (index / 8) + index % 2; }

// A lane's share of a 16 x 16 matrix.
struct Tile {
  float values[8] = {};

  // `half` picks row g or g + 8, and `column` one of the lane's four.
  DEVICE float& operator()(int half, int column) { return values[column / 2 * 4 + half * 2 + column % 2]; }

  DEVICE uint4 packed() const {
    const float* v = values;
    return {pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])};
  }

  DEVICE void add_product(uint4 left, uint4 right) {
    mma(values, left, right.x, right.y);
    mma(values + 4, left, right.z, right.w);
  }

  DEVICE void set_row(int half, uint2 row) {
    (*this)(half, 0) = low_of(row.x), (*this)(half, 1) = high_of(row.x);
    (*this)(half, 2) = low_of(row.y), (*this)(half, 3) = high_of(row.y);
  }

  DEVICE uint2 row(int half) {
    return {pack((*this)(half, 0), (*this)(half, 1)), pack((*this)(half, 2), (*this)(half, 3))};
  }
};

#define EACH_COLUMN(column) UNROLL for (int column = 0; column < 4; ++column)
#define EACH_HALF(half) UNROLL for (int half = 0; half < 2; ++half)
#define EACH_VALUE(half, column) EACH_HALF(half) EACH_COLUMN(column)

// The right operand whose entry at row k and column n is `entry(k, n)`, both counted in a warp's channels.
template <typename Entry>
DEVICE uint4 right_operand(Entry entry) {
  const int k = 4 * lane_quad(), n = channel_at(lane_row());
  return {pack(entry(k, n), entry(k + 1, n)), pack(entry(k + 2, n), entry(k + 3, n)),
          pack(entry(k, n + 2), entry(k + 1, n + 2)), pack(entry(k + 2, n + 2), entry(k + 3, n + 2))};
}

DEVICE u32 transposed_8x8(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// A packed tile as the right operand of a sum over its positions.
DEVICE uint4 as_right(uint4 tile) {
  return {transposed_8x8(tile.x), transposed_8x8(tile.y), transposed_8x8(tile.z), transposed_8x8(tile.w)};
}

// A packed tile as the left operand of a sum over its positions.
DEVICE uint4 as_left(uint4 tile) {
  const uint4 right = as_right(tile);
  return {right.x, right.z, right.y, right.w};
}

// One of a tile's positions.
struct Position {
  u32 clip;
  int time, mel;
  bool exists;  // within the source
  bool pooled;  // within a whole pooling window

  DEVICE Position(u32 tile, int half, int in_window, u32 rows) {
    const u32 window = 16 * tile + 8 * half + lane_row();
    const int window_time = window / COVER_MEL % COVER_TIME, window_mel = window % COVER_MEL;
    clip = window / (COVER_MEL * COVER_TIME);
    time = window_time * POOL_TIME + in_window / POOL_MEL;
    mel = window_mel * POOL_MEL + in_window % POOL_MEL;
    exists = clip < rows && (OUT_TIME == COVER_TIME || time < TIME) && (OUT_MEL == COVER_MEL || mel < MEL);
    pooled = clip < rows && (OUT_TIME == COVER_TIME || window_time < OUT_TIME) &&
             (OUT_MEL == COVER_MEL || window_mel < OUT_MEL);
    output = (clip * OUT_TIME + window_time) * OUT_MEL + window_mel;
  }

  DEVICE u32 index() const { return (clip * TIME + time) * MEL + mel; }

  // Where this lane's channels are in a bfloat16 tensor of the source's shape, or of the output's.
  DEVICE uint2* in_source(const void* start) const { return lane_of(start, index()); }
  DEVICE uint2* in_output(const void* start) const { return lane_of(start, output); }

 private:
  u32 output;

  static DEVICE uint2* lane_of(const void* start, u32 index) {
    return (uint2*)start + u64(index) * (WIDTH / 4) + lane_channel() / 4;
  }
};

// Calls `compute(tile, first, load(tile, first))` for each of this team's chunks, `first` being the chunk's place in the
// pooling window. The next chunk is loaded while this one is computed. All of a block's teams loop equally often.
template <typename Load, typename Compute>
DEVICE void for_each_chunk(u32 rows, Load load, Compute compute) {
  const u32 tiles = (rows * COVER_TIME * COVER_MEL + 15) / 16, stride = gridDim.x * TEAMS;
  auto next = load(blockIdx.x * TEAMS + team(), 0);
  for (u32 start = blockIdx.x * TEAMS; start < tiles; start += stride) {
    const u32 tile = start + team();
    _Pragma("unroll 2") for (int first = 0; first < WINDOW; first += CHUNK) {
      const auto loaded = next;
      next = first + CHUNK < WINDOW ? load(tile, first + CHUNK) : load(tile + stride, 0);
      compute(tile, first, loaded);
    }
  }
}

// Lets each warp of a team read what the same lane of the others holds.
template <int COUNT>
struct Exchange {
  uint4 own[COUNT];

  DEVICE void publish() {
    if constexpr (WARPS > 1) {
      __syncthreads();
      UNROLL for (int item = 0; item < COUNT; ++item) slot(item, warp()) = own[item];
      __syncthreads();
    }
  }

  DEVICE uint4 from(int other_warp, int item) { return WARPS > 1 ? slot(item, other_warp) : own[item]; }

 private:
  static DEVICE uint4& slot(int item, int of_warp) {
    __shared__ uint4 slots[WARPS > 1 ? COUNT : 1][TEAMS][WARPS][32];
    return slots[item][team()][of_warp][lane()];
  }
};

// Leaves in team 0 the sum over the block's teams, so that far fewer atomic additions meet at one address.
DEVICE void sum_over_teams(Tile& tile) {
  if constexpr (TEAMS > 1) {
    __shared__ float shares[8][THREADS];
    __syncthreads();
    UNROLL for (int i = 0; i < 8; ++i) shares[i][threadIdx.x] = tile.values[i];
    __syncthreads();
    if (team() == 0) {
      for (int other = 1; other < TEAMS; ++other) {
        UNROLL for (int i = 0; i < 8; ++i) tile.values[i] += shares[i][threadIdx.x + other * 32 * WARPS];
      }
    }
  }
}

// For a tile whose halves are two running sums by channel: totals them over the block, into every lane of team 0.
DEVICE void sum_over_block(Tile& sums) {
  for (int distance = 4; distance < 32; distance *= 2) {
    UNROLL for (int i = 0; i < 8; ++i) sums.values[i] += __shfl_xor_sync(~0u, sums.values[i], distance);
  }
  sum_over_teams(sums);
}

// The lanes share out those totals, one each. Atomic additions to one cache line queue up, so one instruction with
// adjacent addresses is several times faster than one for each column.
DEVICE int reported_half() { return lane_row() / 4; }
DEVICE int reported_channel() { return lane_channel() + lane_row() % 4; }

DEVICE float reported(Tile& sums, int wanted_half) {
  float total = 0.0f;
  EACH_VALUE(half, column) if (half == wanted_half && column == lane_row() % 4) total = sums(half, column);
  return total;
}

