base_sources = files(
  'clock.c',
  'gzip.c',
  'lineage.c',
  'quote.c',
  'text.c',
)
base_dependencies = [gio, deflate]
base = declare_dependency(
  link_with: static_library(
    'base',
    base_sources,
    include_directories: top,
    dependencies: base_dependencies,
  ),
  include_directories: top,
  dependencies: base_dependencies,
)
