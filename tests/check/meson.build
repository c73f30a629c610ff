# tests/interop/test_check.py runs it, and looks for each caller's name and line in the findings.
executable('mistakes', 'mistakes.c', 'findings.c', 'timing.c', dependencies: standalone,
  c_args: ['-g1', '-fno-optimize-sibling-calls'],
)
