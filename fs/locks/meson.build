locks_sources = files(
  'claim.c',
  'locks.c',
  'renewal.c',
  'table.c',
)
locks = declare_dependency(
  link_with: static_library('locks', locks_sources, include_directories: top, dependencies: push),
  include_directories: top,
  dependencies: push,
)
