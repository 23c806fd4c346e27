cache_sources = files(
  'backlog.c',
  'cache.c',
  'change.c',
  'content.c',
  'disk.c',
  'draft.c',
  'edit.c',
  'fold.c',
  'hidden.c',
  'inodes.c',
  'journal.c',
  'layer.c',
  'merge.c',
  'open_file.c',
  'ranges.c',
  'restore.c',
  'salvage.c',
  'slots.c',
  'spill.c',
  'tree.c',
  'verdict.c',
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
