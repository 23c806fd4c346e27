carrier_sources = files(
  'command.c',
  'frame.c',
  'link.c',
  'litter.c',
  'process.c',
  'sandboxes.c',
  'session.c',
  'transfer.c',
)
carrier_dependencies = [base, cjson]
carrier = declare_dependency(
  link_with: static_library(
    'carrier',
    carrier_sources,
    scripts,
    include_directories: top,
    dependencies: carrier_dependencies,
  ),
  include_directories: top,
  dependencies: carrier_dependencies,
)
