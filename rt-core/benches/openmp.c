/* The OpenMP side of peers.rs. Prints nanoseconds for each region or barrier. */

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each thread leaves a result on a line of its own, as each tilefeed worker does. */
struct result {
    _Alignas(128) volatile long value;
};

static long regions(int threads, long count, struct result *results) {
    long sum = 0;
    for (long round = 0; round < count; round++) {
#pragma omp parallel num_threads(threads)
        results[omp_get_thread_num()].value = round + omp_get_thread_num();
    }
    for (int thread = 0; thread < threads; thread++) {
        sum += results[thread].value;
    }
    return sum;
}

static void barriers(int threads, long count) {
#pragma omp parallel num_threads(threads)
    for (long round = 0; round < count; round++) {
#pragma omp barrier
    }
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: %s region|barrier THREADS COUNT\n", argv[0]);
        return 2;
    }
    int threads = atoi(argv[2]);
    long count = atol(argv[3]);
    struct result *results = aligned_alloc(sizeof *results, threads * sizeof *results);
    if (results == NULL) {
        return 1;
    }
    memset(results, 0, threads * sizeof *results);

    /* The warm-up also shows that the runtime gave us every thread that we asked for. */
    long warm_up = count / 10 + 2;
    if (regions(threads, warm_up, results) != threads * (warm_up - 1) + threads * (threads - 1L) / 2) {
        fprintf(stderr, "OpenMP ran fewer than %d threads\n", threads);
        return 1;
    }

    double start = omp_get_wtime();
    if (strcmp(argv[1], "region") == 0) {
        regions(threads, count, results);
    } else {
        barriers(threads, count);
    }
    printf("%f\n", (omp_get_wtime() - start) * 1e9 / count);
    return 0;
}
