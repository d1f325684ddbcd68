// Atomics, barriers and SIMD-group functions. Threads take turns (scheduler.c), so an atomic is a plain update.
extern "C" void standin_barrier(int line);
// Waits for the lanes that are at the same line, and returns their mask, with their values in `values`.
extern "C" uint standin_exchange(int line, ulong value, thread ulong* values);
extern "C" uint standin_lane();

namespace metal {
enum memory_order { memory_order_relaxed };
enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
inline void threadgroup_barrier(mem_flags, int line = __builtin_LINE()) { standin_barrier(line); }

struct atomic_int { int standin_value; };
struct atomic_uint { uint standin_value; };
#define STANDIN_FETCH(SPACE, T, name, result) \
    inline T name(volatile SPACE atomic_##T* cell, T x, memory_order) { T old = cell->standin_value; cell->standin_value = result; return old; }
#define STANDIN_ATOMICS(SPACE, T) \
    inline T atomic_load_explicit(const volatile SPACE atomic_##T* cell, memory_order) { return cell->standin_value; } \
    inline void atomic_store_explicit(volatile SPACE atomic_##T* cell, T x, memory_order) { cell->standin_value = x; } \
    inline bool atomic_compare_exchange_weak_explicit(volatile SPACE atomic_##T* cell, thread T* expected, T x, memory_order, memory_order) { \
        if (cell->standin_value != *expected) return *expected = cell->standin_value, false; \
        return cell->standin_value = x, true; \
    } \
    STANDIN_FETCH(SPACE, T, atomic_exchange_explicit, x) \
    STANDIN_FETCH(SPACE, T, atomic_fetch_add_explicit, T(uint(old) + uint(x))) STANDIN_FETCH(SPACE, T, atomic_fetch_sub_explicit, T(uint(old) - uint(x))) \
    STANDIN_FETCH(SPACE, T, atomic_fetch_min_explicit, min(old, x)) STANDIN_FETCH(SPACE, T, atomic_fetch_max_explicit, max(old, x)) \
    STANDIN_FETCH(SPACE, T, atomic_fetch_and_explicit, old & x) STANDIN_FETCH(SPACE, T, atomic_fetch_or_explicit, old | x) \
    STANDIN_FETCH(SPACE, T, atomic_fetch_xor_explicit, old ^ x)
STANDIN_ATOMICS(device, int) STANDIN_ATOMICS(device, uint) STANDIN_ATOMICS(threadgroup, int) STANDIN_ATOMICS(threadgroup, uint)
}

namespace standin {
// One value from each active lane.
template <class T> struct Lanes {
    static_assert(sizeof(typename shape<T>::scalar) <= 4, "SIMD-group functions take no 64-bit types");
    enum { words = (sizeof(T) + 7) / 8 };
    ulong bits[words][32];
    uint active;

    static Lanes gather(T x, int line) {
        Lanes lanes;
        ulong mine[words] = {};
        *(thread T*)mine = x;
        STANDIN_EACH(words) lanes.active = standin_exchange(line, mine[k], lanes.bits[k]);
        return lanes;
    }
    // An inactive lane's value is undefined: give something conspicuous.
    T operator[](uint lane) const {
        ulong theirs[words];
        STANDIN_EACH(words) theirs[k] = lane < 32 && active >> lane & 1 ? bits[k][lane] : 0x7fc0dead7fc0deadul;
        return *(thread T*)theirs;
    }
};
}

namespace metal {
#define STANDIN_SIMD(...) (__VA_ARGS__, int line = __builtin_LINE())
#define STANDIN_SHUFFLE(name, source) \
    template <class T> T name STANDIN_SIMD(T x, ushort by) { uint lane = standin_lane(); return standin::Lanes<T>::gather(x, line)[source]; }
STANDIN_SHUFFLE(simd_shuffle, by) STANDIN_SHUFFLE(simd_broadcast, by) STANDIN_SHUFFLE(simd_shuffle_xor, lane ^ by)
STANDIN_SHUFFLE(simd_shuffle_up, lane < by ? lane : lane - by) STANDIN_SHUFFLE(simd_shuffle_down, lane + by > 31 ? lane : lane + by)

#define STANDIN_FOLD(name, start, stop, result) \
    template <class T> T name STANDIN_SIMD(T x) { \
        auto lanes = standin::Lanes<T>::gather(x, line); \
        T sum = start; \
        STANDIN_EACH(stop) if (lanes.active >> k & 1) sum = result; \
        return sum; \
    }
STANDIN_FOLD(simd_sum, 0, 32, sum + lanes[k]) STANDIN_FOLD(simd_product, 1, 32, sum * lanes[k])
STANDIN_FOLD(simd_min, x, 32, min(sum, lanes[k])) STANDIN_FOLD(simd_max, x, 32, max(sum, lanes[k]))
STANDIN_FOLD(simd_and, x, 32, sum & lanes[k]) STANDIN_FOLD(simd_or, x, 32, sum | lanes[k]) STANDIN_FOLD(simd_xor, 0, 32, sum ^ lanes[k])
STANDIN_FOLD(simd_prefix_exclusive_sum, 0, standin_lane(), sum + lanes[k])
STANDIN_FOLD(simd_prefix_inclusive_sum, 0, standin_lane() + 1, sum + lanes[k])
STANDIN_FOLD(simd_broadcast_first, x, __builtin_ctz(lanes.active) + 1, lanes[k])

struct simd_vote {
    typedef ulong vote_t;
    vote_t standin_bits;
    explicit operator vote_t() const { return standin_bits; }
};
inline simd_vote simd_ballot STANDIN_SIMD(bool x) { return {simd_or(uint(x) << standin_lane(), line)}; }
inline simd_vote simd_active_threads_mask(int line = __builtin_LINE()) { return simd_ballot(true, line); }
inline bool simd_any STANDIN_SIMD(bool x) { return simd_or(uint(x), line); }
inline bool simd_all STANDIN_SIMD(bool x) { return simd_and(uint(x), line); }
inline bool simd_is_first(int line = __builtin_LINE()) { return simd_broadcast_first(standin_lane(), line) == standin_lane(); }
inline void simdgroup_barrier STANDIN_SIMD(mem_flags) { simd_any(true, line); }
}
