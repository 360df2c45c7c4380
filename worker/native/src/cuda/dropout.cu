// The twin of `Key::at` and `fill_row` in Rust, which must give the same bits.

struct Args {
  const u64* key;
  u64* bits;
  u64 site;
  u32 first_row, rows, words, keep;
};

DEVICE u64 key_at(u64 key, u64 counter) {
  u64 z = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

extern "C" __global__ void draw(const Args args) {
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= args.words) return;
  const u64 row = key_at(key_at(*args.key, args.site), args.first_row + blockIdx.y);
  u64 bits = 0;
  for (int place = __ffs(args.keep) - 1; place < PLACES; ++place) {
    const u64 fair = key_at(row, u64(index) * PLACES + place);
    bits = args.keep >> place & 1 ? bits | fair : bits & fair;
  }
  args.bits[u64(blockIdx.y) * args.words + index] = bits;
}
