/* SPDX-License-Identifier: MIT */
/* Links neither library, as NCCL does not: it loads them, and looks each function up. */
#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>

#define plain(library, function) ((typeof(function) *)dlsym(library, #function))
#define versioned(library, function) ((typeof(function) *)dlvsym(library, #function, "IBVERBS_1.1"))

int main(void)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW), *mlx5 = dlopen("libmlx5.so.1", RTLD_NOW);
	struct mlx5dv_context attributes = { 0 };
	struct ibv_context *context;
	struct ibv_device **list;
	struct ibv_pd *pd;

	if (!verbs || !mlx5)
		return 1;
	list = plain(verbs, ibv_get_device_list)(NULL);
	if (!list || !*list || !plain(mlx5, mlx5dv_is_supported)(*list))
		return 2;
	context = versioned(verbs, ibv_open_device)(*list);
	if (!context || plain(mlx5, mlx5dv_query_device)(context, &attributes))
		return 3;
	pd = versioned(verbs, ibv_alloc_pd)(context);
	if (!pd || plain(verbs, ibv_dealloc_pd)(pd))
		return 4;
	puts(plain(verbs, ibv_get_device_name)(*list));
	plain(verbs, ibv_free_device_list)(list);
	return plain(verbs, ibv_close_device)(context) || dlclose(mlx5) || dlclose(verbs);
}
