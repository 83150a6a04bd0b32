// What CUDA gives a kernel, for g++. See emulator.py.
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
enum Wait { DONE, WARP, BLOCK };
enum Fault { NONE, DIVERGED, MISALIGNED, SHARED_OVERRUN };
const size_t MOST_SHARED = 256 << 10, STACK = 128 << 10;
struct Thread { jmp_buf place; Wait wait; int line; };
static Thread threads[1024];
static jmp_buf scheduler;
static unsigned started;
static int fault;
static void** arguments;
static void run_kernel();

static void pause(Wait wait, int line) {
  Thread& self = threads[threadIdx.x];
  self.wait = wait, self.line = line;
  if (!_setjmp(self.place)) _longjmp(scheduler, 1);
}

static __attribute__((noinline)) void resume(unsigned t) {
  threadIdx.x = t;
  if (!_setjmp(scheduler)) _longjmp(threads[t].place, 1);
}

static __attribute__((noinline)) void start(unsigned t) {
  static char stacks[1024][STACK];
  static ucontext_t context;
  threadIdx.x = t;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[t], context.uc_stack.ss_size = STACK - t % 64 * 320;
  makecontext(&context, [] { for (;;) pause(DONE, 0), run_kernel(); }, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

static bool together(unsigned a, unsigned b) {
  return threads[a].wait == threads[b].wait && threads[a].line == threads[b].line;
}

// Each warp runs alone to the block's next barrier, and each thread to the warp's next one.
static void run_block() {
  do {
    for (unsigned first = 0; first < blockDim.x; first += 32) {
      do {
        for (unsigned t = first; t < first + 32 && t < blockDim.x; t++) {
          resume(t);
          if (!together(t, first)) { fault = DIVERGED; return; }
        }
      } while (threads[first].wait == WARP);
      if (!together(first, 0)) { fault = DIVERGED; return; }
    }
  } while (threads[0].wait == BLOCK);
}

template <class V> V exchange(V value, unsigned lane) {
  static V offered[32];
  offered[threadIdx.x % 32] = value, pause(WARP, -1);
  value = offered[lane % 32], pause(WARP, -2);
  return value;
}

inline void aligned(const void* address) { if ((size_t)address % 16) fault = MISALIGNED; }
}  // namespace emulator

#define __syncthreads() emulator::pause(emulator::BLOCK, __LINE__)
#define __syncwarp() emulator::pause(emulator::WARP, __LINE__)
inline bool __any_sync(unsigned, bool vote) {
  static bool votes[32];
  votes[threadIdx.x % 32] = vote, emulator::pause(emulator::WARP, -3);
  for (bool other : votes) vote |= other;
  return emulator::pause(emulator::WARP, -4), vote;
}
template <class V> V __shfl_xor_sync(unsigned, V value, int mask) { return emulator::exchange(value, threadIdx.x ^ mask); }

// A vector is copied in one access, which must be aligned.
#define VECTOR(name, type, ...)                                                      \
  struct name {                                                                      \
    type __VA_ARGS__;                                                                \
    name() {}                                                                        \
    name(const name& from) { emulator::aligned(&from), __builtin_memcpy(this, &from, 16); } \
    void operator=(const name& from) { emulator::aligned(this), __builtin_memcpy(this, &from, 16); } \
  };
VECTOR(float4, float, x, y, z, w)
VECTOR(double2, double, x, y)

#define MATH(name)                                                         \
  inline float name##f(float a) { return __builtin_##name##f(a); }         \
  inline double name(double a) { return __builtin_##name(a); }
MATH(sqrt)
MATH(fabs)
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __saturatef(float a) { return a > 1 ? 1 : a > 0 ? a : 0; }
inline double atomicAdd(double* to, double a) { const double old = *to; *to += a; return old; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int __float_as_int(float a) { return __builtin_bit_cast(int, a); }
inline float __int_as_float(int a) { return __builtin_bit_cast(float, a); }
inline long long __double_as_longlong(double a) { return __builtin_bit_cast(long long, a); }
inline double __longlong_as_double(long long a) { return __builtin_bit_cast(double, a); }

// The special-function instructions, no more accurate than PTX promises: they take subnormal
// numbers for 0, miss the last bit of a float, and give 20 bits of a double.
inline float coarse(float a) { return fabsf(a) < 0x1p-126f ? 0 * a : __int_as_float(__float_as_int(a) & ~1); }
inline double coarse(double a) { return fabs(a) < 0x1p-1022 ? 0 * a : __longlong_as_double(__double_as_longlong(a) >> 32 << 32); }
template <class V> V estimate(const char* instruction, V a) {
  a = sizeof a == 8 || coarse(a) == 0 ? coarse(a) : a;
  return coarse(V(instruction[0] == 's' ? sqrt(a) : instruction[1] == 'c' ? 1 / a : 1 / sqrt(a)));
}
#define ESTIMATE(instruction, kind, to, from) to = estimate(instruction, from)

__align__(16) unsigned char shared_memory[emulator::MOST_SHARED];

extern "C" int launch(unsigned* grid, unsigned block, size_t shared_bytes, void** given) {
  using namespace emulator;
  const size_t margin = 4096;
  gridDim = {grid[0], grid[1], grid[2]}, blockDim = {block, 1, 1}, arguments = given, fault = NONE;
  while (started < block) start(started++);
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        __builtin_memset(shared_memory, 0xff, shared_bytes + margin);
        run_block();
        for (size_t i = 0; i < margin; i++)
          if (shared_memory[shared_bytes + i] != 0xff) fault = SHARED_OVERRUN;
        if (fault) return started = 0, fault;
      }
  return NONE;
}
