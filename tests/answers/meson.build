# These link with the system's libraries alone, so that one binary runs on either stack.
executable('answers', 'main.c', 'memory.c', 'queries.c', 'queues.c', 'states.c', 'work.c',
  dependencies: [standalone, mlx5],
)
executable('tour', 'tour.c', dependencies: standalone)
