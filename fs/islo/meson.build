islo_sources = files(
  'command.c',
  'frame.c',
  'gzip.c',
  'link.c',
  'litter.c',
  'process.c',
  'quote.c',
  'sandboxes.c',
  'session.c',
  'text.c',
  'transfer.c',
)
islo_dependencies = [gio, cjson]
islo = declare_dependency(
  link_with: static_library(
    'islo',
    islo_sources,
    scripts,
    include_directories: top,
    dependencies: islo_dependencies,
  ),
  include_directories: top,
  dependencies: islo_dependencies,
)
