/* SPDX-License-Identifier: MIT */
/*
 * An ordinary MPI program: an all-reduce and an all-to-all at several sizes, with every element
 * checked. It knows nothing of bareverbs. docs/networking.md shows how to run it.
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* Elements from each rank to each: from what fits in one packet to what goes by RDMA. */
static const int counts[] = { 1, 100, 4000, 131072 };

static int rank, ranks;

static uint64_t element(int from, int to, int index)
{
	return ((uint64_t)from << 48 | (uint64_t)to << 32 | (uint64_t)index) * 0x9e3779b97f4a7c15 +
	       1;
}

static _Noreturn void fail(void)
{
	MPI_Abort(MPI_COMM_WORLD, 1);
	exit(1);
}

static void expect(const char *collective, int index, uint64_t found, uint64_t wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "rank %d: element %d of the %s is %#" PRIx64 ", not %#" PRIx64 "\n", rank,
		index, collective, found, wanted);
	fail();
}

static void all_reduce(uint64_t *out, uint64_t *in, int count)
{
	for (int i = 0; i < count; i++)
		out[i] = element(rank, 0, i);
	MPI_Allreduce(out, in, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += element(from, 0, i);
		expect("all-reduce", i, in[i], sum);
	}
}

static void all_to_all(uint64_t *out, uint64_t *in, int count)
{
	for (int i = 0; i < ranks * count; i++)
		out[i] = element(rank, i / count, i % count);
	MPI_Alltoall(out, count, MPI_UINT64_T, in, count, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * count; i++)
		expect("all-to-all", i, in[i], element(i / count, rank, i % count));
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);

	for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
		const size_t total = (size_t)ranks * counts[i];
		uint64_t *out = calloc(total, sizeof(*out)), *in = calloc(total, sizeof(*in));

		if (!out || !in) {
			perror("calloc");
			fail();
		}
		all_reduce(out, in, counts[i]);
		all_to_all(out, in, counts[i]);
		free(out);
		free(in);
	}

	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("all-reduce and all-to-all are right on %d ranks\n", ranks);
	MPI_Finalize();
	return 0;
}
