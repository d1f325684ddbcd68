// Scalars, vectors, matrices and arrays.
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef unsigned long size_t;
typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;

#define STANDIN_INTEGERS(X) X(char) X(uchar) X(short) X(ushort) X(int) X(uint) X(long) X(ulong)
#define STANDIN_FLOATS(X) X(half) X(float)
#define STANDIN_EACH(N) for (int k = 0; k < N; k++)

namespace standin {
template <class T> struct shape { typedef T scalar; enum { size = 1 }; };
template <class T> struct exactly { typedef T type; };
template <class T, int N> using vector = T __attribute__((ext_vector_type(N)));

// Clang has no vectors of bool. Its vector comparisons give integers, which these refuse.
template <int N> struct flags;
template <> struct flags<2> { bool x, y; bool& operator[](int k) { return (&x)[k]; } bool operator[](int k) const { return (&x)[k]; } };
template <> struct flags<3> { bool x, y, z; bool& operator[](int k) { return (&x)[k]; } bool operator[](int k) const { return (&x)[k]; } };
template <> struct flags<4> { bool x, y, z, w; bool& operator[](int k) { return (&x)[k]; } bool operator[](int k) const { return (&x)[k]; } };
template <int N> struct shape<flags<N>> { typedef bool scalar; enum { size = N }; };
template <int N> flags<N> operator!(flags<N> a) { STANDIN_EACH(N) a[k] = !a[k]; return a; }
#define STANDIN_LOGIC(op) template <int N> flags<N> operator op(flags<N> a, flags<N> b) { STANDIN_EACH(N) a[k] = a[k] op b[k]; return a; }
STANDIN_LOGIC(&&) STANDIN_LOGIC(||) STANDIN_LOGIC(==) STANDIN_LOGIC(!=) STANDIN_LOGIC(&) STANDIN_LOGIC(|) STANDIN_LOGIC(^)

template <class T, int N> struct packed {
    T part[N];
    packed() = default;
    packed(vector<T, N> v) { STANDIN_EACH(N) part[k] = v[k]; }
    operator vector<T, N>() const { vector<T, N> v; STANDIN_EACH(N) v[k] = part[k]; return v; }
    T& operator[](int k) { return part[k]; }
    T operator[](int k) const { return part[k]; }
};
template <class T, int N> struct shape<packed<T, N>> { typedef T scalar; enum { size = N }; };
}

typedef standin::flags<2> bool2;
typedef standin::flags<3> bool3;
typedef standin::flags<4> bool4;
#define STANDIN_VECTOR(T, N) \
    typedef T T##N __attribute__((ext_vector_type(N))); \
    typedef standin::packed<T, N> packed_##T##N; \
    template <> struct standin::shape<T##N> { typedef T scalar; enum { size = N }; };
#define STANDIN_VECTORS(T) STANDIN_VECTOR(T, 2) STANDIN_VECTOR(T, 3) STANDIN_VECTOR(T, 4)
STANDIN_INTEGERS(STANDIN_VECTORS) STANDIN_FLOATS(STANDIN_VECTORS)

namespace standin {
template <class V, class A> void append(thread V& v, thread int& at, A part) {
    typedef typename shape<V>::scalar T;
    if constexpr (shape<A>::size == 1) v[at++] = T(part);
    else STANDIN_EACH(shape<A>::size) v[at++] = T(part[k]);
}

template <class V, class... A> V make(A... parts) {
    constexpr int given = (0 + ... + shape<A>::size);
    static_assert(given <= 1 || given == shape<V>::size, "wrong number of components");
    V v = {};
    if constexpr (given > 0) for (int at = 0; at < shape<V>::size;) (append(v, at, parts), ...);
    return v;
}
}

template <class T, class F> T as_type(F from) {
    static_assert(sizeof(T) == sizeof(F), "as_type needs types of one size");
    return __builtin_bit_cast(T, from);
}

namespace metal {
template <class T, size_t N> struct array {
    T elements[N];
    T& operator[](size_t k) { return elements[k]; }
    const T& operator[](size_t k) const { return elements[k]; }
};

// C columns of R rows.
template <class T, int C, int R> struct matrix {
    typedef standin::vector<T, R> Column;
    typedef standin::vector<T, C> Row;
    Column columns[C];

    matrix() = default;
    explicit matrix(T diagonal) { STANDIN_EACH(C) for (int r = 0; r < R; r++) columns[k][r] = k == r ? diagonal : 0; }
    template <class U> explicit matrix(matrix<U, C, R> m) { STANDIN_EACH(C) columns[k] = standin::make<Column>(m[k]); }
    template <class A, class B, class... Rest> matrix(A a, B b, Rest... rest) {
        if constexpr (standin::shape<A>::size == 1) {
            static_assert(sizeof...(rest) + 2 == C * R, "wrong number of components");
            T parts[] = {T(a), T(b), T(rest)...};
            STANDIN_EACH(C * R) columns[k / R][k % R] = parts[k];
        } else {
            static_assert(sizeof...(rest) + 2 == C, "wrong number of columns");
            Column parts[] = {a, b, rest...};
            STANDIN_EACH(C) columns[k] = parts[k];
        }
    }
    Column& operator[](int k) { return columns[k]; }
    const Column& operator[](int k) const { return columns[k]; }

    friend matrix operator+(matrix a, matrix b) { STANDIN_EACH(C) a[k] += b[k]; return a; }
    friend matrix operator-(matrix a, matrix b) { STANDIN_EACH(C) a[k] -= b[k]; return a; }
    friend matrix operator*(matrix a, T s) { STANDIN_EACH(C) a[k] *= s; return a; }
    friend matrix operator*(T s, matrix a) { return a * s; }
    friend Column operator*(matrix a, Row v) { Column sum = a[0] * v[0]; STANDIN_EACH(C - 1) sum += a[k + 1] * v[k + 1]; return sum; }
    friend Row operator*(Column v, matrix a) { Row sum = 0; STANDIN_EACH(C) for (int r = 0; r < R; r++) sum[k] += v[r] * a[k][r]; return sum; }
    template <int K> matrix<T, K, R> operator*(matrix<T, K, C> b) const { matrix<T, K, R> p; STANDIN_EACH(K) p[k] = *this * b[k]; return p; }
    template <class B> void operator+=(B b) { *this = *this + b; }
    template <class B> void operator-=(B b) { *this = *this - b; }
    template <class B> void operator*=(B b) { *this = *this * b; }
};
#define STANDIN_COLUMNS(T, C) typedef matrix<T, C, 2> T##C##x2; typedef matrix<T, C, 3> T##C##x3; typedef matrix<T, C, 4> T##C##x4;
#define STANDIN_MATRICES(T) STANDIN_COLUMNS(T, 2) STANDIN_COLUMNS(T, 3) STANDIN_COLUMNS(T, 4)
STANDIN_FLOATS(STANDIN_MATRICES)
}
