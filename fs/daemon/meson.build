daemon_sources = files(
  'advice.c',
  'conversation.c',
  'daemon.c',
  'hosting.c',
  'log.c',
  'mountpoint.c',
  'server.c',
  'status.c',
  'waiters.c',
)
daemon_dependencies = [events]
daemon = declare_dependency(
  link_with: static_library(
    'daemon',
    daemon_sources,
    include_directories: top,
    dependencies: daemon_dependencies,
  ),
  include_directories: top,
  dependencies: daemon_dependencies,
)
