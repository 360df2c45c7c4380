// Window, FFT, magnitude and mel bands of one frame at a time, in shared memory. See mels.rs.
//
// The real frame is transformed as half as many complex values, by Stockham's radix-4 passes and, if that leaves a
// factor of two, one radix-2 pass. A thread keeps its twiddles for all the frames that its block takes.

constexpr int POINTS = N_FFT / 2, THREADS = POINTS / 4;

__device__ constexpr int log4(int value) { return value < 4 ? 0 : 1 + log4(value / 4); }
constexpr int PASSES = log4(POINTS);

struct Args {
  const float *waveforms, *window;
  const int2* spans;
  const float* weights;
  float* mels;
  u32 rows, samples, frames, hop, bands;
};

DEVICE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
DEVICE float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
DEVICE float2 operator*(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
DEVICE float2 times_minus_i(float2 a) { return {a.y, -a.x}; }

// exp(-2 pi i step / steps)
DEVICE float2 twiddle(int step, int steps) {
  float2 unit;
  sincospif(-2.0f * step / steps, &unit.y, &unit.x);
  return unit;
}

// The gaps spread the early passes' strided writes over the banks.
struct Points {
  float2 values[POINTS + POINTS / 16];

  DEVICE float2& operator[](int index) { return values[index + index / 16]; }
};

#define EACH_QUARTER(quarter) UNROLL for (int quarter = 0; quarter < 4; ++quarter)

extern "C" __global__ void __launch_bounds__(THREADS) mels(const Args args) {
  __shared__ Points buffers[2];
  __shared__ float magnitudes[POINTS + 1];
  const int thread = threadIdx.x, samples = args.samples;
  float2 window[4], turns[PASSES], halving_turns[2], real_turns[2];
  EACH_QUARTER(quarter) window[quarter] = ((const float2*)args.window)[thread + quarter * THREADS];
  UNROLL for (int pass = 0; pass < PASSES; ++pass) turns[pass] = twiddle(thread % (1 << 2 * pass), 4 << 2 * pass);
  UNROLL for (int half = 0; half < 2; ++half) {
    halving_turns[half] = twiddle(thread + half * THREADS, POINTS);
    real_turns[half] = twiddle(thread + half * THREADS + 1, N_FFT);
  }

  for (u32 frame = blockIdx.x; frame < args.rows * args.frames; frame += gridDim.x) {
    const float* waveform = args.waveforms + u64(frame / args.frames) * samples;
    const int start = int(frame % args.frames * args.hop) - POINTS;
    const auto sample = [&](int at) { return __ldg(waveform + min(abs(at), 2 * (samples - 1) - at)); };
    float2 v[4];
    EACH_QUARTER(quarter) {
      const int at = start + 2 * (thread + quarter * THREADS);
      v[quarter] = {sample(at) * window[quarter].x, sample(at + 1) * window[quarter].y};
    }

    UNROLL for (int pass = 0; pass < PASSES; ++pass) {
      if (pass > 0) {
        const float2 once = turns[pass], twice = once * once;
        EACH_QUARTER(quarter) v[quarter] = buffers[(pass - 1) % 2][thread + quarter * THREADS];
        v[1] = v[1] * once, v[2] = v[2] * twice, v[3] = v[3] * (once * twice);
      }
      const float2 even = v[0] + v[2], odd = v[0] - v[2], other_even = v[1] + v[3], other_odd = times_minus_i(v[1] - v[3]);
      v[0] = even + other_even, v[1] = odd + other_odd, v[2] = even - other_even, v[3] = odd - other_odd;
      const int stride = 1 << 2 * pass, first = thread / stride * 4 * stride + thread % stride;
      EACH_QUARTER(quarter) buffers[pass % 2][first + quarter * stride] = v[quarter];
      __syncthreads();
    }
    Points& spectrum = buffers[(PASSES - 1) % 2];
    if (1 << 2 * PASSES < POINTS) {
      UNROLL for (int half = 0; half < 2; ++half) {
        const int low = thread + half * THREADS, high = low + POINTS / 2;
        const float2 first = spectrum[low], second = spectrum[high] * halving_turns[half];
        spectrum[low] = first + second, spectrum[high] = first - second;
      }
      __syncthreads();
    }

    // Bins k and POINTS - k of the real frame follow from the same two complex values.
    const auto unpack = [&](int bin, float2 turn) {
      const float2 here = spectrum[bin], mirror = spectrum[(POINTS - bin) % POINTS], conjugate = {mirror.x, -mirror.y};
      const float2 even = here + conjugate, odd = times_minus_i(here - conjugate) * turn, sum = even + odd, difference = even - odd;
      magnitudes[bin] = 0.5f * sqrtf(sum.x * sum.x + sum.y * sum.y);
      magnitudes[POINTS - bin] = 0.5f * sqrtf(difference.x * difference.x + difference.y * difference.y);
    };
    UNROLL for (int half = 0; half < 2; ++half) unpack(thread + half * THREADS + 1, real_turns[half]);
    if (thread == 0) unpack(0, {1.0f, 0.0f});
    __syncthreads();

    for (u32 band = thread; band < args.bands; band += THREADS) {
      const int2 span = __ldg(args.spans + band);
      float sum = 0.0f;
      _Pragma("unroll 4") for (int bin = 0; bin < span.y; ++bin) sum += magnitudes[span.x + bin] * __ldg(args.weights + bin * args.bands + band);
      args.mels[u64(frame) * args.bands + band] = sum;
    }
  }
}
