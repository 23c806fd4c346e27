carrier_sources = files(
  'call.c',
  'cli.c',
  'command.c',
  'exchange.c',
  'frame.c',
  'head_start.c',
  'lane.c',
  'lane_reader.c',
  'library.c',
  'link.c',
  'litter.c',
  'process.c',
  'queue.c',
  'relay.c',
  'sandboxes.c',
  'session.c',
  'ssh.c',
  'standing.c',
  'stream.c',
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
