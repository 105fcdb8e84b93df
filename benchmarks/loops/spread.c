/* Shares the items of an ISPC loop between threads, in pieces that are whole vectors. */
typedef void Loop(int start, int stop, int n, void **arrays);

void spread(Loop *loop, int count, int n, void **arrays, int threads) {
    int piece = (count / (16 * threads) / 32 + 1) * 32;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int start = 0; start < count; start += piece)
        loop(start, count - start < piece ? count : start + piece, n, arrays);
}
