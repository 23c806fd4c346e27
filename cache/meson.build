cache_sources = files(
  'backlog.c',
  'cache.c',
  'change.c',
  'content.c',
  'disk.c',
  'draft.c',
  'edit.c',
  'fold.c',
  'journal.c',
  'layer.c',
  'merge.c',
  'ranges.c',
  'restore.c',
  'salvage.c',
  'slots.c',
  'tree.c',
)
cache_dependencies = [gio, sqlite]
cache = declare_dependency(
  link_with: static_library(
    'cache',
    cache_sources,
    include_directories: top,
    dependencies: cache_dependencies,
  ),
  include_directories: top,
  dependencies: cache_dependencies,
)
