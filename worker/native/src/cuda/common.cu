// Put before every kernel's source. NVRTC has no headers, so the few instructions that need them are written out.

using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using bf16 = u16;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// Two bfloat16 values in one register, `low` first in memory.
DEVICE u32 pack(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE float low_of(u32 pair) { return __uint_as_float(pair << 16); }

DEVICE float high_of(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

// Good to 11 bits, where bfloat16 has 8.
DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float sigmoid(float x) { return fmaf(fast_tanh(0.5f * x), 0.5f, 0.5f); }

// sum (16 x 8) += a (16 x 16) * b (16 x 8), on the matrix units. With g = lane / 4 and t = lane % 4, a lane holds
//   a: columns 2t, 2t + 1 of rows g (x) and g + 8 (y), then columns 2t + 8, 2t + 9 of the same rows (z, w);
//   b: column g, rows 2t, 2t + 1 (b0) and 2t + 8, 2t + 9 (b1);
//   sum: columns 2t, 2t + 1 of row g, then of row g + 8.
DEVICE void mma(float* sum, uint4 a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

